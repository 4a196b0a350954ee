"""The interface of an overlay, and the drawing that overlays share."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

from rollcast.envs.backends.base import Env, Info
from rollcast.policy.manifest import Manifest
from rollcast.rollout.episode import Columns
from rollcast.video.canvas import FAINT, FOREGROUND, MUTED, Canvas, Colour

Need = Literal["reward_model"]

_HEADING_HEIGHT = 20


class Step(NamedTuple):
    """What an environment gave at its reset, or after a decision."""

    number: int
    """How many decisions came before it."""
    observation: Any
    reward: float
    info: Info
    is_last: bool


class Overlay(ABC):
    """A panel that follows one episode. The random policy has no manifest."""

    needs: ClassVar[tuple[Need, ...]] = ()
    """A job or a replay that lacks any of these is refused."""
    min_height: ClassVar[int] = 84
    grows: ClassVar[bool] = True
    """Whether it makes use of spare height."""

    def __init__(self, env: Env, seed: int, manifest: Manifest | None) -> None:
        self.env, self.seed, self.manifest = env, seed, manifest

    def observe(self, step: Step) -> None:
        """Take in every step, drawn or not, before the environment moves on from it."""
        self.step = step

    @abstractmethod
    def draw(self, canvas: Canvas, history: Columns) -> None:
        """Draw the latest step.

        `history` has one row per decision, up to the one made on this step. No decision is made on
        the last step, so there it ends with the one before.
        """


def draw_heading(canvas: Canvas, title: str, note: str = "", colour: Colour = FOREGROUND) -> Canvas:
    """Draw a panel's first line, with `note` on the right, and return the region below it."""
    canvas.text(0, 8, title, MUTED)
    canvas.text(canvas.width, 8, note, colour, align="right")
    return canvas.region(0, _HEADING_HEIGHT, canvas.width, canvas.height - _HEADING_HEIGHT)


def draw_placeholder(canvas: Canvas, reason: str) -> None:
    """Say why a panel has nothing to show."""
    canvas.text(0, 10, reason, FAINT)
