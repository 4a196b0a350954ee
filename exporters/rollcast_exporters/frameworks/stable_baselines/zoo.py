"""The side files of a training run, wherever the RL Zoo or its model hub copies put them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Space
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.yaml_file import read_settings
from rollcast_exporters.frameworks.stable_baselines.zoo_wrappers import with_wrapper
from rollcast_exporters.preprocessing.spec import TrainingSetup
from rollcast_exporters.preprocessing.statistics import Normalization

_SETTINGS_FILES = ("config.yml", "args.yml")
_STATISTICS_FILES = ("vecnormalize.pkl", "vec_normalize.pkl", "obs_rms.pkl")
_SNAPSHOT = re.compile(r"(?P<prefix>.+)_(?P<steps>\d+_steps)")


def read_zoo_setup(
    context: ExportContext, space: Space, *, used_vec_normalize: bool | None
) -> TrainingSetup:
    """What the side files say of a model that takes `space`. It may have none."""
    run = ZooRun.beside_checkpoint(context)
    env_id = run.arguments.get("env") or None
    setup = TrainingSetup(
        space,
        recipe=Recipe(id=env_id and env_id.replace("NoVel-", "-"), arguments=run.env_arguments),
        time_input="time_feature",
        normalization=Normalization(
            run.statistics,
            used=used_vec_normalize if run.normalizes is None else run.normalizes,
            assumption="no statistics lie beside the checkpoint",
            refusal="VecNormalize's vecnormalize.pkl is missing, as is any obs_rms.pkl",
        ),
        frame_stack=int((run.config or {}).get("frame_stack") or 1),
        stack_padding="zeros",
    )
    if setup.recipe.id != env_id:  # The zoo registers the ids without velocities itself.
        setup = with_wrapper(setup, "MaskVelocityWrapper", {}, context)
    for name, arguments in run.wrappers("env_wrapper") + run.wrappers("vec_env_wrapper"):
        setup = with_wrapper(setup, name, arguments, context)
    return setup


@dataclass(frozen=True)
class ZooRun:
    config: dict[str, Any] | None
    arguments: dict[str, Any]
    statistics: Path | None

    @classmethod
    def beside_checkpoint(cls, context: ExportContext) -> Self:
        checkpoint = context.checkpoint.path
        folders = [*_own_folders(checkpoint), checkpoint.parent]

        def settings(name: str) -> dict[str, Any] | None:
            path = _first_file(folder / name for folder in folders)
            return read_settings(context.read(path)) if path else None

        own_names = [f"{checkpoint.stem}_{name}" for name in _STATISTICS_FILES]
        if snapshot := _SNAPSHOT.fullmatch(checkpoint.stem):
            own_names.append(f"{snapshot['prefix']}_vecnormalize_{snapshot['steps']}.pkl")
        statistics = _first_file(
            [checkpoint.with_name(name) for name in own_names]
            + [folder / name for folder in folders for name in _STATISTICS_FILES]
        )
        return cls(settings("config.yml"), settings("args.yml") or {}, statistics)

    @property
    def env_arguments(self) -> dict[str, Any]:
        given = ((self.config or {}).get("env_kwargs") or {}) | (
            self.arguments.get("env_kwargs") or {}
        )
        return {name: value for name, value in given.items() if name != "render_mode"}

    @property
    def normalizes(self) -> bool | None:
        """Whether observations were normalised; None if no config says."""
        if self.config is None:
            return None
        setting = self.config.get("normalize", False)
        # The zoo evaluates strings here as Python. Only this one flag matters to us.
        return bool(setting) and not re.search(r"norm_obs\W+False|^False$", str(setting), re.I)

    def wrappers(self, key: str) -> list[tuple[str, dict[str, Any]]]:
        """The dotted name and the arguments of each wrapper under `key`, innermost first."""
        listed = (self.config or {}).get(key) or []
        return [
            (name, arguments or {})
            for entry in (listed if isinstance(listed, list) else [listed])
            for name, arguments in (entry if isinstance(entry, dict) else {entry: {}}).items()
        ]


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
