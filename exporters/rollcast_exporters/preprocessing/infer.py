"""The setting of a network whose checkpoint holds little but weights."""

from dataclasses import dataclass
from math import prod
from typing import Literal, cast

from rollcast.envs.backends.gymnasium import is_mujoco
from rollcast.envs.backends.retro import RetroBackend
from rollcast.errors import InvalidInputError
from rollcast.policy.pipeline import InputPipeline
from rollcast.policy.recipe import Recipe, RepeatAction
from rollcast.policy.spaces import Box, Dict, Discrete, Space, leaves
from rollcast.policy.transforms import (
    FrameStack,
    Grayscale,
    Normalize,
    OneHot,
    Reshape,
    Resize,
    Timestep,
    Transform,
    Transpose,
)
from rollcast_client.types import OBSERVATION
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
from rollcast_exporters.preprocessing.env import (
    EnvInfo,
    backend_of,
    guess_atari_id,
    guess_env_id,
    is_atari,
    resolve_env,
)
from rollcast_exporters.preprocessing.presets import ATARI_PRESETS, ATARI_SCREEN
from rollcast_exporters.preprocessing.statistics import given_statistics

Padding = Literal["zeros", "repeat"]

_RETRO_BUTTONS = 12
_RETRO_FRAMES = 40_000


@dataclass(frozen=True)
class ObservationSetup:
    env: EnvInfo
    observation_space: Space
    pipeline: tuple[InputPipeline, ...]


def image_surroundings(
    context: ExportContext,
    *,
    channels: int,
    layout: Literal["first", "last"],
    padding: Padding = "zeros",
    preset: str = "baselines",
    actions: int | None = None,
) -> ObservationSetup:
    """For a network over stacked frames: of an Atari game, unless the environment is another."""
    colour = preset == "tensorpack-colour"
    trained_on = guess_env_id(context) or guess_atari_id(
        context, "-v0" if colour else "NoFrameskip-v4"
    )
    frame_steps: tuple[Transform, ...] = ()
    if isinstance(backend_of(context, trained_on), RetroBackend):
        env, frame_steps = (
            resolve_env(context, _retro_recipe(trained_on, actions)),
            (Grayscale(), Resize(height=84, width=84)),
        )
    elif backend_of(context, trained_on) is None or is_atari(context, trained_on):
        name = context.assume(
            "atari_preset", preset, FRAMEWORK_DEFAULT, choices=list(ATARI_PRESETS)
        )
        rules, frame_steps = ATARI_PRESETS[name]
        env = resolve_env(context, Recipe(id=trained_on, atari=rules))
    else:
        env = resolve_env(context, Recipe(id=trained_on))
    space = env.observation_space or ATARI_SCREEN
    if not isinstance(space, Box) or len(space.shape) != 3:
        raise InvalidInputError(f"The network takes images, but {env.recipe.id} emits {space}.")
    steps = list(frame_steps)
    frames = channels // (
        1 if any(isinstance(step, Grayscale) for step in steps) else space.shape[2]
    )
    if colour:  # Tensorpack stacks along an axis of its own.
        steps.append(Reshape(shape=(84, 84, 3, 1)))
    if layout == "first":
        steps.append(Transpose(axes=(2, 0, 1)))
    if frames > 1:
        steps.append(_stack(context, frames, layout, padding))
    return ObservationSetup(env, space, (InputPipeline(steps=tuple(steps)),))


def vector_surroundings(
    context: ExportContext,
    *,
    width: int,
    statistics: Normalize | None = None,
    normalizes_mujoco: bool = False,
) -> ObservationSetup:
    """For a network over `width` numbers. The environment's size shows how they were made.

    `normalizes_mujoco` is for frameworks that always normalise there, and may not save how.
    """
    env = resolve_env(context, Recipe(id=guess_env_id(context)))
    statistics = given_statistics(context) or statistics
    if normalizes_mujoco and statistics is None:
        _excuse_missing_statistics(context, env)
    space = env.observation_space or Box(shape=(width,))
    steps: list[Transform] = list(env.steps)
    size = sum(prod(leaf.spec.shape) for leaf in leaves(space).values())
    if isinstance(space, Discrete):
        steps.append(OneHot(classes=(size := space.n)))
    elif len(leaves(space)) == 1 and any(
        len(leaf.spec.shape) != 1 for leaf in leaves(space).values()
    ):
        steps.append(Reshape(shape=(size,)))
    reason = f"the network takes {width} numbers and the environment emits {size}"
    frame_width = len(statistics.mean) if statistics else width
    if frame_width == size + 1 and context.assume("timestep", True, reason):
        steps.append(Timestep())
        size += 1
    if width % size or frame_width not in (size, width):
        raise InvalidInputError(
            f"The network takes {width} numbers, but {env.recipe.id} emits {space}."
        )
    if statistics and frame_width == size:
        steps.append(statistics)
    if width > size:
        steps.append(
            _stack(context, context.assume("frame_stack", width // size, reason), "last", "zeros")
        )
    if statistics and frame_width > size:
        steps.append(statistics)
    keys = tuple(space.spaces) if isinstance(space, Dict) else (OBSERVATION,)
    return ObservationSetup(env, space, (InputPipeline(keys=keys, steps=tuple(steps)),))


def _stack(
    context: ExportContext, frames: int, axis: Literal["first", "last"], padding: Padding
) -> FrameStack:
    chosen = context.assume(
        "stack_padding", padding, FRAMEWORK_DEFAULT, choices=("zeros", "repeat")
    )
    return FrameStack(frames=frames, axis=axis, padding=cast(Padding, chosen))


def _retro_recipe(trained_on: str | None, actions: int | None) -> Recipe:
    return Recipe(
        id=trained_on,
        arguments={"actions": "filtered" if actions in (None, _RETRO_BUTTONS) else "discrete"},
        max_steps=_RETRO_FRAMES,
        wrappers=(RepeatAction(frames=4, sticky=0.25),),
    )


def _excuse_missing_statistics(context: ExportContext, env: EnvInfo) -> None:
    if is_mujoco(env.recipe.id or ""):
        needed = context.setting("normalize", True)
    else:
        needed = context.assume("normalize", False, "the checkpoint holds no statistics")
    if needed:
        raise missing_statistics(context)


def missing_statistics(context: ExportContext) -> InvalidInputError:
    return InvalidInputError(
        f"{context.checkpoint} was trained on normalised observations, but the statistics were not "
        "saved, and it would play badly without. Give them with --set statistics=FILE (`mean` and "
        "`var` in an .npz or a pickle); if it was not normalised, --set normalize=false."
    )
