"""Drawing observations: an image as it is, and a vector as bars."""

from collections.abc import Mapping

import numpy as np

from rollcast.video.canvas import (
    AMBER,
    BACKGROUND,
    BLUE,
    DEEP_BLUE,
    FAINT,
    MUTED,
    TRACK,
    Canvas,
    format_number,
)
from rollcast.video.layout import Size
from rollcast_client.types import Array

_MAX_BARS = 110
_MAX_DRAWN_KEYS = 6
_MIN_ROW, _MAX_ROW = 14, 28
_MIN_IMAGE_SIDE = 5
_PADDING, _HEADING, _TEXT_HEIGHT = 8, 20, 44


class ObservationPicture:
    """Stands in for a game's frame, where only the agent's observations are known."""

    size = Size(420, 400)

    def __init__(self, observations: Mapping[str, Array]) -> None:
        """Each array has one row per step."""
        largest_first = sorted(observations.items(), key=lambda each: -each[1][0].size)
        self._drawn = dict(largest_first[:_MAX_DRAWN_KEYS])
        self._left_out = len(observations) - len(self._drawn)
        self._scales = {
            key: np.abs(column.reshape(len(column), -1).astype(float)).max(0).clip(1e-9)
            for key, column in self._drawn.items()
            if column.dtype.kind != "U" and not _is_image(column[0])
        }

    def draw(self, step: int, alert: str) -> Array:
        image = np.full((self.size.height, self.size.width, 3), BACKGROUND, np.uint8)
        width, height = (side - 2 * _PADDING for side in self.size)
        canvas = Canvas(image, 1).region(_PADDING, _PADDING, width, height)
        more = f", {self._left_out} smaller observations not shown" if self._left_out else ""
        canvas.text(0, 8, f"Step {step:,}{more}")
        canvas.text(width, 8, alert, AMBER, align="right")
        rows = {key: np.asarray(column[step]) for key, column in self._drawn.items()}
        weights = {key: _weight(row) for key, row in rows.items()}
        texts = sum(not weight for weight in weights.values())
        unit = (height - _HEADING - texts * _TEXT_HEIGHT) / (sum(weights.values()) or 1)
        top = float(_HEADING)
        for key, row in rows.items():
            own = weights[key] * unit or _TEXT_HEIGHT
            canvas.text(0, top + 10, f"{key} {list(row.shape) or ''}", MUTED)
            self._draw_one(canvas.region(0, top + _HEADING, width, own - _HEADING), key, row)
            top += own
        return image

    def _draw_one(self, body: Canvas, key: str, row: Array) -> None:
        if row.dtype.kind == "U":
            body.text(0, 8, str(row))
        elif _is_image(row):
            body.image(as_rgb(newest_frame(row, 1)))
        elif row.size * _MIN_ROW > body.height:
            draw_bars(body, row.ravel() / self._scales[key])
        else:
            height, middle = min(body.height / row.size, _MAX_ROW), body.width / 2
            pairs = zip(row.ravel().astype(float), self._scales[key], strict=True)
            for index, (number, scale) in enumerate(pairs):
                line, length = (
                    body.region(0, index * height, body.width, height - 2),
                    number / scale,
                )
                line.fill(TRACK)
                start = middle + min(length, 0) * middle
                line.region(start, 0, abs(length) * middle, line.height).fill(DEEP_BLUE)
                line.text(4, line.height / 2, str(index), size=11)
                line.text(
                    line.width - 4, line.height / 2, format_number(number), size=11, align="right"
                )


def newest_frame(stack: Array, frames: int) -> Array:
    """The last of a stack's frames, as height, width and 1 or 3 channels."""
    image = np.atleast_3d(stack)
    if image.shape[0] < image.shape[2]:
        image = np.moveaxis(image, 0, -1)
    return image[..., -3:] if image.shape[2] == 3 * frames else image[..., -1:]


def as_rgb(image: Array) -> Array:
    """Anything but full-range bytes, such as a grid's object codes, is stretched to be visible."""
    if image.dtype != np.uint8 or image.max() < 32:
        above_min = image.astype(np.float32) - image.min((0, 1))
        image = (above_min * 255 / above_min.max((0, 1)).clip(1e-9)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(image, (*image.shape[:2], 3)))


def draw_bars(body: Canvas, lengths: Array) -> None:
    """Draw upright bars for numbers from -1 to 1."""
    shown, middle = lengths, body.height / 2
    if (merged := -(-len(shown) // _MAX_BARS)) > 1:  # A bar then shows the largest of its numbers.
        groups = np.pad(shown, (0, -len(shown) % merged)).reshape(-1, merged)
        shown = groups[np.arange(len(groups)), np.abs(groups).argmax(1)]
    width = body.width / len(shown)
    body.region(0, middle, body.width, 1).fill(FAINT)
    for index, length in enumerate((shown * middle).tolist()):
        bar = body.region((index + 0.15) * width, middle - max(length, 0), 0.7 * width, abs(length))
        bar.fill(BLUE)


def _is_image(row: Array) -> bool:
    return row.ndim in (2, 3) and sorted(row.shape)[-2] >= _MIN_IMAGE_SIDE


def _weight(row: Array) -> int:
    """Its share of the height. Text has a fixed one."""
    return 0 if row.dtype.kind == "U" else 2 if _is_image(row) else 1
