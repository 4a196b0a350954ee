"""What the network sees, after its pipeline."""

import numpy as np

from rollcast.video.canvas import BLUE, FAINT, MUTED, Canvas
from rollcast.video.overlays.panel import heading, say_absent
from rollcast.video.readings import Readings
from rollcast_client.types import Array

_MAX_BARS = 110


def draw(canvas: Canvas, readings: Readings) -> None:
    seen = readings.observation
    if seen is None:
        say_absent(heading(canvas, "Observation"), "There is no network.")
    elif seen.ndim == 1:
        _draw_vector(heading(canvas, "Observation", f"{len(seen):,} numbers", MUTED), seen)
    else:
        size = f"{seen.shape[1]} x {seen.shape[0]}"
        heading(canvas, "Observation", size, MUTED).image(_as_rgb(seen))


def _as_rgb(image: Array) -> Array:
    """Anything but full-range bytes, such as a grid's object codes, is stretched to be visible."""
    if image.dtype != np.uint8 or image.max() < 32:
        above_least = image.astype(np.float32) - image.min((0, 1))
        image = (above_least * 255 / above_least.max((0, 1)).clip(1e-9)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(image, (*image.shape[:2], 3)))


def _draw_vector(body: Canvas, numbers: Array) -> None:
    """A bar each, squashed, because their scales differ by orders of magnitude."""
    shown, middle = numbers[:_MAX_BARS].astype(float), body.height / 2
    width = body.width / len(shown)
    body.part(0, middle, body.width, 1).fill(FAINT)
    for index, length in enumerate((shown / (1 + abs(shown)) * middle).tolist()):
        bar = body.part((index + 0.15) * width, middle - max(length, 0), 0.7 * width, abs(length))
        bar.fill(BLUE)
