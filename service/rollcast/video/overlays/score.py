"""The score so far, the step and the lives."""

from rollcast.video.canvas import MUTED, Canvas
from rollcast.video.overlays.panel import short
from rollcast.video.readings import Readings


def draw(canvas: Canvas, readings: Readings) -> None:
    canvas.text(0, 8, "Score", MUTED)
    canvas.text(0, 31, short(readings.score).removesuffix(".00"), size=24)
    lines = [f"seed {readings.seed}", f"step {readings.step:,}"]
    if readings.lives is not None:
        lines.append(f"lives {readings.lives}")
    for row, line in enumerate(lines):
        canvas.text(canvas.width, 8 + 15 * row, line, MUTED, align="right")
