"""Combining the games' frames, their overlays and their labels into one frame."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rollcast.rollout.episode import Columns
from rollcast.video.canvas import BACKGROUND, SURFACE, Canvas, fit
from rollcast.video.layout import Layout
from rollcast.video.overlays.base import Overlay
from rollcast_client.types import Array

_MARGIN, _PADDING = 2, 8


class AnnotatedFrame(NamedTuple):
    """One game's frame with what its panels show. It is valid until the game's next step."""

    image: Array
    step: int
    """How many decisions came before it."""
    overlays: Mapping[str, Overlay]
    history: Columns


class Compositor:
    """Draws one episode per label side by side. It redraws panels only when the step changes."""

    def __init__(self, layout: Layout, labels: Iterable[str]) -> None:
        self._layout = layout
        self._image = np.full((layout.size.height, layout.size.width, 3), BACKGROUND, np.uint8)
        self._tiles = [rect.crop(self._image) for rect in layout.tiles]
        self._drawn_steps: dict[int, int] = {}
        for tile, label in zip(self._tiles, labels, strict=True):
            layout.game.crop(tile)[...] = 0
            strip = Canvas(layout.label.crop(tile), layout.zoom)
            strip.text(_PADDING, strip.height / 2, label, size=15)

    def compose(self, frames: Sequence[AnnotatedFrame]) -> Array:
        """Draw one frame per label. The result is valid until the next call."""
        bare = len(frames) == 1 and not self._layout.panels
        if bare and frames[0].image.shape == self._image.shape:
            return frames[0].image
        if shared := self._layout.shared_game:
            fit(frames[0].image, shared.crop(self._image))
        for index, frame in enumerate(frames):
            if not shared:
                fit(frame.image, self._layout.game.crop(self._tiles[index]))
            if frame.step != self._drawn_steps.get(index):
                self._draw_panels(self._tiles[index], frame)
                self._drawn_steps[index] = frame.step
        return self._image

    def _draw_panels(self, tile: Array, frame: AnnotatedFrame) -> None:
        for name, rect in self._layout.panels.items():
            panel = _inset(Canvas(rect.crop(tile), self._layout.zoom), _MARGIN, _MARGIN)
            panel.fill(SURFACE)
            frame.overlays[name].draw(_inset(panel, _PADDING, _PADDING / 2), frame.history)


def _inset(canvas: Canvas, x: float, y: float) -> Canvas:
    return canvas.region(x, y, canvas.width - 2 * x, canvas.height - 2 * y)
