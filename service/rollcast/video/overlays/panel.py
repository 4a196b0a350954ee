"""What the panels have in common."""

from collections.abc import Callable
from typing import NamedTuple

from rollcast.video.canvas import FAINT, INK, MUTED, Canvas, Colour
from rollcast.video.readings import Readings

_HEADING_HEIGHT = 20


class Overlay(NamedTuple):
    draw: Callable[[Canvas, Readings], None]
    least_height: int
    grows: bool = True
    """Whether it makes use of spare height."""


def heading(canvas: Canvas, title: str, figure: str = "", colour: Colour = INK) -> Canvas:
    """Write the panel's first line, and give the room below it."""
    canvas.text(0, 8, title, MUTED)
    canvas.text(canvas.width, 8, figure, colour, align="right")
    return canvas.part(0, _HEADING_HEIGHT, canvas.width, canvas.height - _HEADING_HEIGHT)


def say_absent(canvas: Canvas, reason: str) -> None:
    canvas.text(0, 10, reason, FAINT)


def short(number: float) -> str:
    """With two decimals, unless it is large."""
    if abs(number) >= 1e7:
        return f"{number:.1e}"
    return f"{number:z,.0f}" if abs(number) >= 1000 else f"{number:z.2f}"
