"""The interface of an overlay, and the drawing that overlays share."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

from rollcast.envs.backends.base import Env, Info
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.rollout.episode import Columns
from rollcast.video.canvas import Canvas, Colour
from rollcast.video.clip import Outline
from rollcast.video.names import Names
from rollcast_client.types import Array

Need = Literal["reward_model", "policy"]
Placement = Literal["column", "game", "bottom"]
"""In a column beside the game, beside the game at its size, or across the bottom."""

PADDING = 8
_HEADING_HEIGHT = 20


class EpisodeContext(NamedTuple):
    """What an overlay can know before its episode begins."""

    env: Env
    seed: int
    names: Names
    manifest: Manifest | None
    """The random policy has none."""
    policy: Policy | None
    """A replay may lack it."""
    outline: Outline | None
    """It is there for an overlay that `looks_ahead`."""


class Step(NamedTuple):
    """What an environment gave at its reset, or after a decision."""

    number: int
    """How many decisions came before it."""
    observation: Any
    reward: float
    info: Info
    is_last: bool
    mask: Array | None
    frame: Array | None
    """The simulator's picture of this moment. Outside a clip, it is an earlier one."""


class Overlay(ABC):
    """A panel that follows one episode."""

    needs: ClassVar[tuple[Need, ...]] = ()
    """A job or a replay that lacks any of these is refused."""
    min_height: ClassVar[int] = 84
    grows: ClassVar[bool] = True
    """Whether it makes use of spare height."""

    def __init__(self, context: EpisodeContext) -> None:
        self.context = context

    @classmethod
    def placement(cls, manifests: list[Manifest]) -> Placement:
        """Where its panel goes, in a video of these policies."""
        return "column"

    @classmethod
    def looks_ahead(cls, manifests: list[Manifest]) -> bool:
        """Whether the episode must be played to its end before any of it is drawn."""
        return False

    def observe(self, step: Step) -> None:
        """Take in every step, drawn or not, before the environment moves on from it."""
        self.step = step

    @abstractmethod
    def draw(self, canvas: Canvas, history: Columns) -> None:
        """Draw the latest step.

        `history` has one row per decision, up to the one made on this step. No decision is made on
        the last step, so there it ends with the one before.
        """


def draw_heading(canvas: Canvas, title: str, note: str = "", colour: Colour = "muted") -> Canvas:
    """Draw a panel's first line, with `note` on the right, and return the region below it."""
    canvas.text(0, 8, title, "muted")
    canvas.text(canvas.width, 8, note, colour, align="right")
    return canvas.region(0, _HEADING_HEIGHT, canvas.width, canvas.height - _HEADING_HEIGHT)


def draw_placeholder(canvas: Canvas, reason: str) -> None:
    """Say why a panel has nothing to show."""
    canvas.text(0, 10, reason, "muted")
