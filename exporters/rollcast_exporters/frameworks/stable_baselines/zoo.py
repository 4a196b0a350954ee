"""The side files of a training run, wherever the RL Zoo or its model hub copies put them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Self

from rollcast.errors import InvalidInputError
from rollcast.policy.pipeline import InputPipeline, Pipeline
from rollcast.policy.recipe import GridView
from rollcast.policy.spaces import Box, Dict, LeafSpace, Space, leaves
from rollcast.policy.transforms import (
    FrameStack,
    Normalize,
    Reshape,
    TimeFeature,
    Transform,
    Transpose,
)
from rollcast_client.files import read_file
from rollcast_client.types import OBSERVATION
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.placeholder import attributes, class_name
from rollcast_exporters.formats.unpickle import unpickle
from rollcast_exporters.formats.yaml_file import read_settings
from rollcast_exporters.frameworks.stable_baselines.zoo_wrappers import WrapperStack
from rollcast_exporters.preprocessing.env import EnvInfo, guess_env_id, is_atari, resolve_env
from rollcast_exporters.preprocessing.infer import ObservationSetup
from rollcast_exporters.preprocessing.presets import ATARI_SCREEN
from rollcast_exporters.preprocessing.statistics import normalizer

_SETTINGS_FILES = ("config.yml", "args.yml")
_STATISTICS_FILES = ("vecnormalize.pkl", "vec_normalize.pkl", "obs_rms.pkl")
_SNAPSHOT = re.compile(r"(?P<prefix>.+)_(?P<steps>\d+_steps)")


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


class Statistics(NamedTuple):
    shape: tuple[int, ...]
    step: Normalize


def find_statistics(
    run: ZooRun, used_vec_normalize: bool | None, context: ExportContext
) -> dict[str, Statistics]:
    """By observation name. Refuses an agent that needs statistics which are not there."""
    named = context.named_file("statistics")
    path = named or run.statistics
    needed = True if named else used_vec_normalize if run.normalizes is None else run.normalizes
    if needed is None and not path:
        needed = context.assume("normalize", False, "no statistics lie beside the checkpoint")
    if not context.setting("normalize", needed is not False):
        return {}
    if not path:
        raise InvalidInputError(
            f"{context.checkpoint} was trained under VecNormalize, but its vecnormalize.pkl is "
            "missing, as is any obs_rms.pkl, and it would play badly without. Put it beside the "
            "checkpoint or give --set statistics=FILE; if only rewards were normalised, "
            "--set normalize=false."
        )
    return _read(context.read(path))


def _read(path: Path) -> dict[str, Statistics]:
    pickled = unpickle(read_file(path), str(path))
    found = attributes(pickled)
    if "mean" in found:  # Stable Baselines 2 saved the running statistics alone.
        return {
            OBSERVATION: Statistics(found["mean"].shape, normalizer(found["mean"], found["var"]))
        }
    if "norm_obs" not in found:
        kind = class_name(pickled) or type(pickled).__name__
        raise InvalidInputError(f"{path} holds a {kind}, not a saved VecNormalize.")
    if not found["norm_obs"]:
        return {}
    running = (
        found["obs_rms"] if isinstance(found["obs_rms"], dict) else {OBSERVATION: found["obs_rms"]}
    )
    return {
        key: Statistics(
            moments["mean"].shape,
            normalizer(
                moments["mean"], moments["var"], epsilon=found["epsilon"], clip=found["clip_obs"]
            ),
        )
        for key in found.get("norm_obs_keys") or running
        for moments in [attributes(running[key])]
    }


# Step limits of environments that the zoo trained on and that are rarely installed.
_HORIZONS = {"PandaStack": 100, "Panda|Fetch": 50, "ReacherBullet": 150}
_FOREVER = 2**62


def infer_wrappers(
    wrapping: WrapperStack, env: EnvInfo, trained: Space, context: ExportContext
) -> None:
    """Where no config tells, only the sizes show a time feature or a frame stack."""
    frames, timed = 1, False
    if isinstance(trained, Box) and isinstance(env.observation_space, Box):
        frame = _shape_after(env.observation_space, wrapping.steps)
        timed = len(frame) == 1 and trained.shape == (frame[0] + 1,)
        if not timed and prod(trained.shape) % prod(frame) == 0:
            frames = prod(trained.shape) // prod(frame)
    reason = f"the network takes {trained} and the environment emits {env.observation_space}"
    if timed and context.assume("time_feature", True, reason):
        wrapping.time_feature = {}
    wrapping.frame_stack = context.assume("frame_stack", frames, reason) if frames > 1 else 1


def build_pipeline(
    trained: Space,
    wrapping: WrapperStack,
    env: EnvInfo,
    statistics: dict[str, Statistics],
    context: ExportContext,
) -> tuple[Space, tuple[InputPipeline, ...]]:
    """The space that a game emits, and the steps from it to `trained`."""
    frames = context.setting("frame_stack", wrapping.frame_stack)
    at_hand = leaves(env.observation_space) if env.observation_space else {}
    if unknown := statistics.keys() - leaves(trained).keys():
        raise InvalidInputError(f"The saved statistics are another agent's: they cover {unknown}.")
    emitted, inputs = {}, []
    for key, target in leaves(trained).items():
        steps: list[Transform] = [*env.steps, *wrapping.steps]
        timed = wrapping.time_feature is not None and key == OBSERVATION
        if timed:
            steps.append(TimeFeature(horizon=_horizon(wrapping, env, context)))
        emitted[key] = at_hand.get(key) or _undo(target, wrapping, frames, timed)
        steps = _finish(emitted[key], steps, target, frames, statistics.get(key), env)
        inputs.append(InputPipeline(name=key, keys=(key,), steps=tuple(steps)))
    space = Dict(spaces=emitted) if isinstance(trained, Dict) else emitted[OBSERVATION]
    return space, tuple(inputs)


def _finish(
    emitted: LeafSpace,
    steps: list[Transform],
    target: LeafSpace,
    frames: int,
    statistics: Statistics | None,
    env: EnvInfo,
) -> list[Transform]:
    """Add what the vectorised wrappers did: normalise, stack, and move channels first."""
    steps, wanted = list(steps), target.spec.shape
    frame = _shape_after(emitted, steps)
    if len(frame) == 3 and frame[2] == 1 and len(wanted) == 2:  # Gray without its channel axis.
        steps.append(Reshape(shape=(frame := frame[:2])))
    if statistics and statistics.shape == frame:
        steps.append(statistics.step)
        statistics = None
    if _is_channels_first_image(target) and frame[:2] == wanted[1:] and frame[1:] != wanted[1:]:
        steps.append(Transpose(axes=(2, 0, 1)))
    if frames > 1:
        steps.append(
            FrameStack(frames=frames, axis="first" if _is_channels_first_image(target) else "last")
        )
    if (found := _shape_after(emitted, steps)) != wanted:
        raise InvalidInputError(
            f"The network takes {target}, but {env.recipe.id or 'the game'} gives it the shape "
            f"{list(found)}. Check --env, or --set frame_stack."
        )
    if statistics:
        if statistics.shape != wanted:
            raise InvalidInputError(
                f"The saved statistics are another agent's: they have shape "
                f"{list(statistics.shape)}, and this network takes {list(wanted)}."
            )
        steps.append(statistics.step)
    return steps


def _undo(target: LeafSpace, wrapping: WrapperStack, frames: int, timed: bool) -> LeafSpace:
    """What the game must emit, where its environment is not here to ask."""
    if wrapping.atari:
        return ATARI_SCREEN
    if not isinstance(target, Box):
        return target
    if _is_channels_first_image(target):
        channels, height, width = target.shape
        image = Box.image(height, width, channels // frames)
        return image.model_copy(update={"either_layout": True})
    if frames == 1 and not timed:
        return target
    width = target.shape[-1] // frames - timed
    low, high = (bound[..., :width] for bound in target.bounds)
    return Box.between(low, high, target.dtype)


def _horizon(wrapping: WrapperStack, env: EnvInfo, context: ExportContext) -> int:
    arguments = wrapping.time_feature or {}
    if arguments.get("test_mode"):
        return _FOREVER  # The feature then stays at 1.
    if env.max_steps:
        return context.setting("time_horizon", env.max_steps)
    known = (n for pattern, n in _HORIZONS.items() if re.match(pattern, env.recipe.id or ""))
    horizon = next(known, int(arguments.get("max_steps", 1000)))
    return context.assume("time_horizon", horizon, "the environment's step limit is not known here")


def _is_channels_first_image(space: LeafSpace) -> bool:
    shape = space.spec.shape
    return space.spec.dtype.name == "uint8" and len(shape) == 3 and shape[0] == min(shape)


def _shape_after(space: LeafSpace, steps: list[Transform]) -> tuple[int, ...]:
    return Pipeline(space, [InputPipeline(steps=tuple(steps))]).outputs[OBSERVATION].shape


_FLAT_GRID_VIEWS: dict[tuple[int, ...], GridView] = {
    (2739,): GridView(view="flat_27"),
    (2835,): GridView(view="flat"),
}


def zoo_surroundings(
    context: ExportContext, trained: Space, *, used_vec_normalize: bool | None
) -> ObservationSetup:
    run = ZooRun.beside_checkpoint(context)
    statistics = find_statistics(run, used_vec_normalize, context)
    wrapping = _wrapping(trained, run, context)
    env = resolve_env(context, wrapping.recipe)
    if wrapping.frame_stack == 1 and wrapping.time_feature is None:
        infer_wrappers(wrapping, env, trained, context)
    return ObservationSetup(env, *build_pipeline(trained, wrapping, env, statistics, context))


def _wrapping(trained: Space, run: ZooRun, context: ExportContext) -> WrapperStack:
    env_id = run.arguments.get("env") or guess_env_id(context)
    wrapping = WrapperStack(env_id, run.env_arguments)
    wrapping.frame_stack = int((run.config or {}).get("frame_stack") or 1)
    for name, arguments in run.wrappers("env_wrapper") + run.wrappers("vec_env_wrapper"):
        wrapping.add(name, arguments, context)
    shape, *others = (leaf.spec.shape for leaf in leaves(trained).values())
    if others or wrapping.steps:
        return wrapping
    if (context.env or env_id or "").startswith(("MiniGrid-", "BabyAI-")):
        wrapping.simulator.append(_FLAT_GRID_VIEWS.get(shape, GridView(view="image")))
    elif len(shape) == 3 and shape[1] in (shape[0], shape[2]) and is_atari(context, env_id):
        reason = "the network takes square frames of an Atari game"
        if context.assume("atari_wrapper", True, reason):
            wrapping.add_atari(screen_size=shape[1])
    return wrapping
