"""Drawing observations: an image as it is, and a vector as bars."""

from collections.abc import Mapping

import numpy as np

from rollcast.policy.saliency import is_channels_first, is_image
from rollcast.video.bars import draw_rows, draw_upright_bars, row_capacity, signed_rows
from rollcast.video.canvas import Canvas, blank_image
from rollcast.video.layout import Size
from rollcast.video.names import Names
from rollcast.video.options import ThemeName
from rollcast_client.types import Array

_MAX_DRAWN_KEYS = 6
_PADDING, _HEADING, _TEXT_HEIGHT = 8, 20, 44


class ObservationPicture:
    """Stands in for a game's frame, where only the agent's observations are known."""

    size = Size(420, 400)

    def __init__(self, observations: Mapping[str, Array], names: Names, theme: ThemeName) -> None:
        """Each array has one row per step."""
        self._names, self._theme = names, theme
        largest_first = sorted(observations.items(), key=lambda each: -each[1][0].size)
        self._drawn = dict(largest_first[:_MAX_DRAWN_KEYS])
        self._left_out = len(observations) - len(self._drawn)
        self._scales = {
            key: np.abs(column.reshape(len(column), -1).astype(float)).max(0).clip(1e-9)
            for key, column in self._drawn.items()
            if column.dtype.kind != "U" and not is_image(column.shape[1:])
        }

    def draw(self, step: int, alert: str) -> Array:
        image = blank_image(*self.size, self._theme)
        canvas = Canvas(image, 1, self._theme).inset(_PADDING, _PADDING)
        width, height = canvas.width, canvas.height
        more = f", {self._left_out} smaller observations not shown" if self._left_out else ""
        canvas.text(0, 8, f"Step {step:,}{more}")
        canvas.text(width, 8, alert, "amber", align="right")
        rows = {key: np.asarray(column[step]) for key, column in self._drawn.items()}
        weights = {key: _weight(row) for key, row in rows.items()}
        texts = sum(not weight for weight in weights.values())
        unit = (height - _HEADING - texts * _TEXT_HEIGHT) / (sum(weights.values()) or 1)
        top = float(_HEADING)
        for key, row in rows.items():
            own = weights[key] * unit or _TEXT_HEIGHT
            canvas.text(0, top + 10, f"{key} {list(row.shape) or ''}", "muted")
            self._draw_one(canvas.region(0, top + _HEADING, width, own - _HEADING), key, row)
            top += own
        return image

    def _draw_one(self, body: Canvas, key: str, row: Array) -> None:
        if row.dtype.kind == "U":
            body.text(0, 8, str(row))
        elif is_image(row.shape):
            body.image(as_rgb(newest_frame(row, 1)))
        elif row.size > row_capacity(body):
            draw_upright_bars(body, row.ravel() / self._scales[key])
        else:
            labels = [self._names.feature(key, index) for index in range(row.size)]
            numbers = row.ravel().astype(float)
            draw_rows(body, signed_rows(labels, numbers, numbers / self._scales[key]))


def newest_frame(stack: Array, frames: int) -> Array:
    """The last of a stack's frames, as height, width and 1 or 3 channels."""
    image = np.atleast_3d(stack)
    if is_channels_first(image.shape):
        image = np.moveaxis(image, 0, -1)
    return image[..., -3:] if image.shape[2] == 3 * frames else image[..., -1:]


def as_rgb(image: Array) -> Array:
    """Anything but full-range bytes, such as a grid's object codes, is stretched to be visible."""
    if image.dtype != np.uint8 or image.max() < 32:
        above_min = image.astype(np.float32) - image.min((0, 1))
        image = (above_min * 255 / above_min.max((0, 1)).clip(1e-9)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(image, (*image.shape[:2], 3)))


def _weight(row: Array) -> int:
    """Its share of the height. Text has a fixed one."""
    return 0 if row.dtype.kind == "U" else 2 if is_image(row.shape) else 1
