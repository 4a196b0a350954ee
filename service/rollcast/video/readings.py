"""What the overlays can show about one moment of an episode."""

from collections.abc import Sequence
from typing import NamedTuple

from rollcast_client.types import Array


class Choice(NamedTuple):
    """One action that the agent weighed, or one element of a continuous action."""

    name: str
    number: float | None
    bar: tuple[float, float]
    """Where its bar starts and ends, from 0 to 1."""
    chosen: bool


class Readings(NamedTuple):
    """`values`, `rewards` and `predicted_rewards` run from the episode's start until now."""

    seed: int
    step: int
    score: float
    lives: int | None = None
    choices: Sequence[Choice] = ()
    choice_unit: str = ""
    values: Array | None = None
    rewards: Array | None = None
    predicted_rewards: Array | None = None
    observation: Array | None = None
    """A vector, or an image of one or three channels."""
    mission: str | None = None
