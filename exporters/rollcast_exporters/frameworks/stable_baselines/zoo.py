"""The side files of a training run, wherever the RL Zoo or its model hub copies put them."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Box, Space
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.yaml_file import read_settings
from rollcast_exporters.frameworks.stable_baselines.saved import WEIGHTS_FILE, is_unpacked
from rollcast_exporters.frameworks.stable_baselines.vec_normalize import (
    find_statistics_files,
    is_vec_normalize,
)
from rollcast_exporters.frameworks.stable_baselines.zoo_wrappers import with_wrapper, with_wrappers
from rollcast_exporters.preprocessing.spec import TrainingSetup
from rollcast_exporters.preprocessing.statistics import Normalization

SIDE_FILES = (
    r".*(vec_?normalize|obs_rms|ret_rms|replay_buffer).*\.pkl",
    r"evaluations\.npz|train_eval_metrics\.zip",
    r"data|(policy\.|actor\.|critic\.|ent_coef_)optimizer\.pth|(pytorch_variables|tensors)\.pth",
)

_SETTINGS_FILES = ("config.yml", "args.yml")
_STATISTICS_FILES = ("vecnormalize.pkl", "vec_normalize.pkl", "obs_rms.pkl")
_MAX_OFFERED = 5
_SNAPSHOT = re.compile(r"(?P<prefix>.+)_(?P<steps>\d+_steps)")


def claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    """A run's final model, which the zoo names like the folder of its settings."""
    models = [file for file in checkpoints if not is_vec_normalize(file)]
    final = [file for file in models if file.with_suffix("").is_dir()]
    if not models:
        final = [file for file in folder.glob(f"*/{WEIGHTS_FILE}") if is_unpacked(file)]
    elif not final and models != checkpoints:
        final = models
    return final[0] if len(final) == 1 else None


def read_zoo_setup(
    context: ExportContext, space: Space, *, used_vec_normalize: bool | None, last_seen: Any = None
) -> TrainingSetup:
    """What the side files say of a model that takes `space`. It may have none.

    `last_seen` is the last batch of observations that the model was given in training.
    """
    checkpoint = context.checkpoint.path
    if is_unpacked(checkpoint):  # The side files lie where they would for the zip.
        checkpoint = Path(f"{checkpoint.absolute().parent}.zip")
    folders = [*_own_folders(checkpoint), checkpoint.parent]
    config_file, args_file = (
        _first_file(each / name for each in folders) for name in _SETTINGS_FILES
    )
    config, args = (
        read_settings(context.read(path)) if path else {} for path in (config_file, args_file)
    )
    if config_file and not config:
        context.note(f"{config_file.name} is empty, so the run's wrappers are not known.")
    statistics = _statistics_file(checkpoint, folders)
    used = _used_normalization(config, used_vec_normalize, has_statistics=statistics is not None)
    normalization = Normalization(statistics, used)
    if used is not False and not statistics and "statistics" not in context.overrides:
        normalization = _search_statistics(checkpoint.parent, space, last_seen, used)
    frame_stack = int(config.get("frame_stack") or 1)
    arguments = (config.get("env_kwargs") or {}) | (args.get("env_kwargs") or {})
    arguments.pop("render_mode", None)
    env_id = args.get("env") or ""
    setup = TrainingSetup(
        space,
        recipe=Recipe(id=env_id.replace("NoVel-", "-") or None, arguments=arguments),
        time_input="time_feature",
        time_evidence=time_evidence(space),
        normalization=normalization,
        frame_stack=frame_stack,
        stack_padding="zeros" if frame_stack > 1 else None,
    )
    if "NoVel-" in env_id:  # The zoo registers these ids itself.
        setup = with_wrapper(setup, "MaskVelocityWrapper", {}, context)
    listed = (_wrappers(config.get(key) or []) for key in ("env_wrapper", "vec_env_wrapper"))
    return with_wrappers(setup, chain(*listed), context)


def time_evidence(space: Space) -> str:
    """The reason to take a vector's last element for the time feature; empty if there is none."""
    is_fraction = isinstance(space, Box) and [bound.flat[-1] for bound in space.bounds] == [0, 1]
    return "its last one runs from 0 to 1" if is_fraction else ""


def _used_normalization(
    config: dict[str, Any], shown_by_model: bool | None, *, has_statistics: bool
) -> bool | None:
    """Whether training normalised, or None if unknown.

    A config that is silent on it may be cut short or another tool's, so it overrules nothing.
    """
    # The zoo evaluates strings here as Python. Only this one flag matters to us.
    setting = str(config.get("normalize") or False)
    if setting.lower() != "false":
        return not re.search(r"norm_obs\W+False", setting, re.I)
    if shown_by_model is not None:
        return shown_by_model
    is_denied = "normalize" in config or ("policy" in config and not has_statistics)
    return False if is_denied else None


def _search_statistics(
    folder: Path, space: Space, last_seen: Any, used: bool | None
) -> Normalization:
    """Use the file that is shown to be the model's. Offer others: they may be another run's."""
    offered = []
    for candidate in find_statistics_files(folder, space, last_seen):
        if candidate.is_proven:
            return Normalization(candidate.path, used=True)
        offered.append(candidate.path)
    assumption = "no statistics lie beside the checkpoint"
    refusal = "VecNormalize's vecnormalize.pkl is missing, as is any obs_rms.pkl"
    if shown := sorted(offered[:_MAX_OFFERED]):
        # An assumption is kept in the policy file, which holds no local path.
        names = ", ".join(os.path.relpath(path, folder) for path in shown)
        assumption = f"nothing shows that {names} is this model's; if so, --set statistics=FILE"
        refusal += f" (these fit, but may be another run's: {', '.join(map(str, shown))})"
    return Normalization(None, used, assumption, refusal)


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
    """The folders of a run's settings. The zoo names that folder like the final model."""
    own = [folder for folder in [checkpoint.with_suffix("")] if folder.is_dir()]
    if checkpoint.stem != "best_model" and not _SNAPSHOT.fullmatch(checkpoint.stem):
        return own
    found = {
        path.parent for name in _SETTINGS_FILES for path in checkpoint.parent.glob(f"*/{name}")
    }
    return [*own, *found] if len(found) == 1 else own


def _first_file(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if path.is_file()), None)
