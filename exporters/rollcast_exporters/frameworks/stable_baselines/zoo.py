"""The side files of a training run, wherever the RL Zoo or its model hub copies put them."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Space
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.yaml_file import read_settings
from rollcast_exporters.frameworks.stable_baselines.zoo_wrappers import with_wrapper
from rollcast_exporters.preprocessing.spec import TrainingSetup
from rollcast_exporters.preprocessing.statistics import Normalization

SIDE_FILES = (
    r".*(vec_?normalize|obs_rms|ret_rms|replay_buffer).*\.pkl",
    r"evaluations\.npz|train_eval_metrics\.zip",
)

_SETTINGS_FILES = ("config.yml", "args.yml")
_STATISTICS_FILES = ("vecnormalize.pkl", "vec_normalize.pkl", "obs_rms.pkl")
_SNAPSHOT = re.compile(r"(?P<prefix>.+)_(?P<steps>\d+_steps)")


def claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    """A run's final model, which the zoo names like the folder of its settings."""
    final = [file for file in checkpoints if file.with_suffix("").is_dir()]
    return final[0] if len(final) == 1 else None


def read_zoo_setup(
    context: ExportContext, space: Space, *, used_vec_normalize: bool | None
) -> TrainingSetup:
    """What the side files say of a model that takes `space`. It may have none."""
    checkpoint = context.checkpoint.path
    folders = [*_own_folders(checkpoint), checkpoint.parent]
    config_file, args_file = (
        _first_file(each / name for each in folders) for name in _SETTINGS_FILES
    )
    config, args = (
        read_settings(context.read(path)) if path else {} for path in (config_file, args_file)
    )
    arguments = (config.get("env_kwargs") or {}) | (args.get("env_kwargs") or {})
    arguments.pop("render_mode", None)
    env_id = args.get("env") or ""
    setup = TrainingSetup(
        space,
        recipe=Recipe(id=env_id.replace("NoVel-", "-") or None, arguments=arguments),
        time_input="time_feature",
        normalization=Normalization(
            _statistics_file(checkpoint, folders),
            used=_normalizes(config.get("normalize")) if config_file else used_vec_normalize,
            assumption="no statistics lie beside the checkpoint",
            refusal="VecNormalize's vecnormalize.pkl is missing, as is any obs_rms.pkl",
        ),
        frame_stack=int(config.get("frame_stack") or 1),
        stack_padding="zeros",
    )
    if "NoVel-" in env_id:  # The zoo registers these ids itself.
        setup = with_wrapper(setup, "MaskVelocityWrapper", {}, context)
    for key in ("env_wrapper", "vec_env_wrapper"):
        for name, options in _wrappers(config.get(key) or []):
            setup = with_wrapper(setup, name, options or {}, context)
    return setup


def _normalizes(setting: object) -> bool:
    # The zoo evaluates strings here as Python. Only this one flag matters to us.
    return bool(setting) and not re.search(r"norm_obs\W+False|^False$", str(setting), re.I)


def _wrappers(listed: Any) -> Iterator[tuple[str, Any]]:
    """The dotted name and the arguments of each wrapper, innermost first."""
    for entry in listed if isinstance(listed, list) else [listed]:
        yield from entry.items() if isinstance(entry, dict) else [(entry, {})]


def _statistics_file(checkpoint: Path, folders: list[Path]) -> Path | None:
    own_names = [f"{checkpoint.stem}_{name}" for name in _STATISTICS_FILES]
    if snapshot := _SNAPSHOT.fullmatch(checkpoint.stem):
        own_names.append(f"{snapshot['prefix']}_vecnormalize_{snapshot['steps']}.pkl")
    shared = (folder / name for folder in folders for name in _STATISTICS_FILES)
    return _first_file([*map(checkpoint.with_name, own_names), *shared])


def _own_folders(checkpoint: Path) -> list[Path]:
    """The zoo keeps a run's settings in a folder named like the final model."""
    if checkpoint.with_suffix("").is_dir():
        return [checkpoint.with_suffix("")]
    if checkpoint.stem != "best_model" and not _SNAPSHOT.fullmatch(checkpoint.stem):
        return []
    found = {
        path.parent for name in _SETTINGS_FILES for path in checkpoint.parent.glob(f"*/{name}")
    }
    return list(found) if len(found) == 1 else []


def _first_file(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if path.is_file()), None)
