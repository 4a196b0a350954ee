"""Putting games, panels and labels together into the picture that a video shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollcast.video.canvas import BACKGROUND, SURFACE, Canvas, fit
from rollcast.video.layout import Layout
from rollcast.video.overlays import OVERLAYS
from rollcast.video.readings import Readings
from rollcast_client.types import Array

_MARGIN, _PADDING = 2, 8


class Still(NamedTuple):
    picture: Array
    readings: Readings | None
    step: int
    """How many decisions came before it."""


class Composer:
    """It keeps one picture, and redraws only what has changed."""

    def __init__(self, layout: Layout, labels: Sequence[str]) -> None:
        self._layout = layout
        self._picture = np.full((layout.size.height, layout.size.width, 3), BACKGROUND, np.uint8)
        self._tiles = [box.of(self._picture) for box in layout.tiles]
        self._drawn: list[Readings | None] = [None] * len(labels)
        for tile, label in zip(self._tiles, labels, strict=True):
            layout.game.of(tile)[...] = 0
            strip = Canvas(layout.label.of(tile), layout.zoom)
            strip.text(_PADDING, strip.height / 2, label, size=15)

    def compose(self, stills: Sequence[Still]) -> Array:
        """The result is valid until the next call."""
        bare = len(stills) == 1 and not self._layout.panels
        if bare and stills[0].picture.shape == self._picture.shape:
            return stills[0].picture
        for index, (picture, readings, _) in enumerate(stills):
            fit(picture, self._layout.game.of(self._tiles[index]))
            if readings is not None and readings is not self._drawn[index]:
                self._draw_panels(self._tiles[index], readings)
                self._drawn[index] = readings
        return self._picture

    def _draw_panels(self, tile: Array, readings: Readings) -> None:
        for name, box in self._layout.panels.items():
            card = _inset(Canvas(box.of(tile), self._layout.zoom), _MARGIN, _MARGIN)
            card.fill(SURFACE)
            OVERLAYS[name].draw(_inset(card, _PADDING, _PADDING / 2), readings)


def _inset(canvas: Canvas, across: float, down: float) -> Canvas:
    return canvas.part(across, down, canvas.width - 2 * across, canvas.height - 2 * down)
