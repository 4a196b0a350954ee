"""The environment recipe: the part of a policy's setting that needs the simulator."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from rollcast.utils.model import FrozenModel

Probability = Annotated[float, Field(ge=0, le=1)]
FrameCount = Annotated[int, Field(ge=1, le=1000)]


class AtariConfig(FrozenModel):
    """How an Atari game is stepped between decisions. The defaults are those of its id."""

    noops: tuple[Annotated[int, Field(ge=0, le=1000)], Annotated[int, Field(ge=0, le=1000)]] = (
        0,
        0,
    )
    """A game starts with a random number of idle frames, from the first to the second."""
    frame_skip: FrameCount = 1
    pool: bool = False
    """Observe the brighter of the last two frames, pixel by pixel."""
    fire: bool = False
    """Start with actions 1 and 2, in games that have FIRE."""
    after_lost_life: Literal["continue", "restart", "restart_at_once"] = "continue"
    """`restart` idles for one decision, fires as at the start, and has the agent reset.

    `restart_at_once` cuts the decision short instead, and idles as at the start too.
    """
    max_frames: PositiveInt | None = None
    sticky: Probability | None = None


class RepeatAction(FrozenModel):
    """Holds each action for several frames, and sums their rewards."""

    wrapper: Literal["repeat_action"] = "repeat_action"
    frames: FrameCount
    sticky: Probability = 0
    """The chance that the previous action lasts for the first of these frames."""


class PreventStuck(FrozenModel):
    """Replaces an action that was asked for `repeats` times running."""

    wrapper: Literal["prevent_stuck"] = "prevent_stuck"
    repeats: FrameCount = 30
    action: NonNegativeInt = 1


class RandomActions(FrozenModel):
    """Replaces a share of the actions with random ones."""

    wrapper: Literal["random_actions"] = "random_actions"
    probability: Probability


class ScaleReward(FrozenModel):
    """Multiplies every reward."""

    wrapper: Literal["scale_reward"] = "scale_reward"
    factor: float


class GridView(FrozenModel):
    """What a MiniGrid agent is shown. `flat_27` is `flat` from before missions had commas."""

    wrapper: Literal["grid_view"] = "grid_view"
    view: Literal["image", "pixels", "flat", "flat_27"]


class PadObservation(FrozenModel):
    """Appends zeros, for inputs that an environment's successor no longer emits."""

    wrapper: Literal["pad_observation"] = "pad_observation"
    zeros: Annotated[int, Field(gt=0, le=1 << 16)]


class SkipResets(FrozenModel):
    """Discards the seeded reset and all but the last of `count` more."""

    wrapper: Literal["skip_resets"] = "skip_resets"
    count: Annotated[int, Field(gt=0, le=10_000)]


Wrapper = Annotated[
    RepeatAction
    | PreventStuck
    | RandomActions
    | ScaleReward
    | GridView
    | PadObservation
    | SkipResets,
    Field(discriminator="wrapper"),
]


class Recipe(FrozenModel):
    """How to make the environment that a policy was trained in."""

    id: str | None = None
    """None where the checkpoint does not say: the policy serves, and a job must name one."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    max_steps: PositiveInt | None = None
    atari: AtariConfig | None = None
    wrappers: Annotated[tuple[Wrapper, ...], Field(max_length=16)] = ()
    """Innermost first."""
