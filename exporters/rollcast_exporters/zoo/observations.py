"""Working out the way from a game's observation to the one that the policy was built for."""

import re
from math import prod

from rollcast.errors import InvalidInputError
from rollcast.policy.pipeline import InputPipeline, Pipeline
from rollcast.policy.spaces import Box, Dict, LeafSpace, Space, leaves
from rollcast.policy.transforms import FrameStack, Reshape, TimeFeature, Transform, Transpose
from rollcast_client.types import OBSERVATION
from rollcast_exporters.context import Context
from rollcast_exporters.presets import ATARI_SCREEN
from rollcast_exporters.scene import Scene
from rollcast_exporters.zoo.normalization import Statistics
from rollcast_exporters.zoo.wrappers import Wrapping

# Step limits of environments that the zoo trained on and that are rarely installed.
_HORIZONS = {"PandaStack": 100, "Panda|Fetch": 50, "ReacherBullet": 150}
_FOREVER = 2**62


def infer_wrappers(wrapping: Wrapping, scene: Scene, trained: Space, context: Context) -> None:
    """Where no config tells, only the sizes show a time feature or a frame stack."""
    frames, timed = 1, False
    if isinstance(trained, Box) and isinstance(scene.observation_space, Box):
        frame = _shape_after(scene.observation_space, wrapping.steps)
        timed = len(frame) == 1 and trained.shape == (frame[0] + 1,)
        if not timed and prod(trained.shape) % prod(frame) == 0:
            frames = prod(trained.shape) // prod(frame)
    reason = f"the network takes {trained} and the environment emits {scene.observation_space}"
    if timed and context.assume("time_feature", True, reason):
        wrapping.time_feature = {}
    wrapping.frame_stack = context.assume("frame_stack", frames, reason) if frames > 1 else 1


def build_pipeline(
    trained: Space,
    wrapping: Wrapping,
    scene: Scene,
    statistics: dict[str, Statistics],
    context: Context,
) -> tuple[Space, tuple[InputPipeline, ...]]:
    """The space that a game emits, and the steps from it to `trained`."""
    frames = context.setting("frame_stack", wrapping.frame_stack)
    at_hand = leaves(scene.observation_space) if scene.observation_space else {}
    if unknown := statistics.keys() - leaves(trained).keys():
        raise InvalidInputError(f"The saved statistics are another agent's: they cover {unknown}.")
    emitted, inputs = {}, []
    for key, target in leaves(trained).items():
        steps: list[Transform] = [*scene.steps, *wrapping.steps]
        timed = wrapping.time_feature is not None and key == OBSERVATION
        if timed:
            steps.append(TimeFeature(horizon=_horizon(wrapping, scene, context)))
        emitted[key] = at_hand.get(key) or _undo(target, wrapping, frames, timed)
        steps = _finish(emitted[key], steps, target, frames, statistics.get(key), scene)
        inputs.append(InputPipeline(name=key, keys=(key,), steps=tuple(steps)))
    space = Dict(spaces=emitted) if isinstance(trained, Dict) else emitted[OBSERVATION]
    return space, tuple(inputs)


def _finish(
    emitted: LeafSpace,
    steps: list[Transform],
    target: LeafSpace,
    frames: int,
    statistics: Statistics | None,
    scene: Scene,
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
            f"The network takes {target}, but {scene.recipe.id or 'the game'} gives it the shape "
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


def _undo(target: LeafSpace, wrapping: Wrapping, frames: int, timed: bool) -> LeafSpace:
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


def _horizon(wrapping: Wrapping, scene: Scene, context: Context) -> int:
    arguments = wrapping.time_feature or {}
    if arguments.get("test_mode"):
        return _FOREVER  # The feature then stays at 1.
    if scene.max_steps:
        return context.setting("time_horizon", scene.max_steps)
    known = (n for pattern, n in _HORIZONS.items() if re.match(pattern, scene.recipe.id or ""))
    horizon = next(known, int(arguments.get("max_steps", 1000)))
    return context.assume("time_horizon", horizon, "the environment's step limit is not known here")


def _is_channels_first_image(space: LeafSpace) -> bool:
    shape = space.spec.shape
    return space.spec.dtype.name == "uint8" and len(shape) == 3 and shape[0] == min(shape)


def _shape_after(space: LeafSpace, steps: list[Transform]) -> tuple[int, ...]:
    return Pipeline(space, [InputPipeline(steps=tuple(steps))]).outputs[OBSERVATION].shape
