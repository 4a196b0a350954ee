"""The setting of a network whose checkpoint holds little but weights."""

from dataclasses import dataclass
from math import prod
from typing import Literal, cast

from rollcast.errors import InvalidInputError
from rollcast.policy.pipeline import Input
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import ActionSpace, Box, Space
from rollcast.policy.steps import Normalize, Stack, Step, Transpose
from rollcast_exporters.context import Context
from rollcast_exporters.presets import ATARI_PRESETS, ATARI_SCREEN
from rollcast_exporters.scene import Scene, is_atari, set_scene

Padding = Literal["zeros", "repeat"]


@dataclass(frozen=True)
class Surroundings:
    scene: Scene
    observation_space: Space
    pipeline: tuple[Input, ...]

    def action_space(self, by_the_weights: ActionSpace) -> ActionSpace:
        """The environment's, which knows the bounds, or else what the network's head implies."""
        return self.scene.action_space or by_the_weights


def atari_surroundings(
    context: Context,
    trained_on: str | None,
    *,
    preset: str,
    frames: int,
    channels: Literal["first", "last"],
    padding: Padding,
) -> Surroundings:
    if (env_id := context.env or trained_on) and not is_atari(context, trained_on):
        set_scene(context, Recipe(id=trained_on))  # An unknown id has a better error than ours.
        raise InvalidInputError(f"The network takes Atari frames, and {env_id} is no Atari game.")
    reason = "the framework's default; weights do not record it"
    name = context.assume("atari_preset", preset, reason, choices=list(ATARI_PRESETS))
    rules, frame_steps = ATARI_PRESETS[name]
    scene = set_scene(context, Recipe(id=trained_on, atari=rules))
    steps = [*frame_steps, *([Transpose(axes=(2, 0, 1))] if channels == "first" else [])]
    if frames > 1:
        chosen = context.assume("stack_padding", padding, reason, choices=("zeros", "repeat"))
        steps.append(Stack(frames=frames, axis=channels, padding=cast(Padding, chosen)))
    return Surroundings(
        scene, scene.observation_space or ATARI_SCREEN, (Input(steps=tuple(steps)),)
    )


def vector_surroundings(
    context: Context, trained_on: str | None, *, width: int, statistics: Normalize | None
) -> Surroundings:
    scene = set_scene(context, Recipe(id=trained_on))
    space = scene.observation_space or Box(shape=(width,))
    if not isinstance(space, Box) or prod(space.shape) != width:
        raise InvalidInputError(
            f"The network takes {width} numbers, but {scene.recipe.id} emits {space}. Check --env."
        )
    steps: list[Step] = [*scene.steps, *([statistics] if statistics else [])]
    return Surroundings(scene, space, (Input(steps=tuple(steps)),))
