"""The instruction that the agent was given."""

from rollcast.video.canvas import Canvas
from rollcast.video.overlays.panel import heading, say_absent
from rollcast.video.readings import Readings

_SIZES = (15, 13, 11, 9)
_LEADING = 1.2


def draw(canvas: Canvas, readings: Readings) -> None:
    body = heading(canvas, "Mission")
    if not readings.mission:
        say_absent(body, "The environment gives none.")
        return
    for size in _SIZES:
        lines = _wrapped(body, readings.mission, size)
        if len(lines) * size * _LEADING <= body.height:
            break
    for row, line in enumerate(lines):
        body.text(0, (row + 0.5) * size * _LEADING, line, size=size)


def _wrapped(canvas: Canvas, text: str, size: int) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and canvas.text_width(f"{lines[-1]} {word}", size) <= canvas.width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines
