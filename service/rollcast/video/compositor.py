"""Combining the games' frames, their overlays and their labels into one frame."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rollcast.rollout.episode import Columns
from rollcast.video.canvas import Canvas, blank_image, fit
from rollcast.video.layout import TITLE_SIZE, Layout, Rect
from rollcast.video.options import VideoSpec
from rollcast.video.overlays.base import PADDING, Overlay
from rollcast_client.types import Array

_MARGIN = 2


class AnnotatedFrame(NamedTuple):
    """One game's frame with what its panels show. It is valid until the game's next step."""

    image: Array
    step: int
    """How many decisions came before it."""
    overlays: Mapping[str, Overlay]
    history: Columns


class Compositor:
    """Draws one episode per label side by side. It redraws panels only when the step changes."""

    def __init__(self, layout: Layout, video: VideoSpec, labels: Iterable[str]) -> None:
        self._layout, self._theme = layout, video.theme
        self._image = blank_image(*layout.size, video.theme)
        self._tiles = [rect.crop(self._image) for rect in layout.tiles]
        self._drawn_steps: dict[int, int] = {}
        if video.title and layout.title.height:
            title = self._canvas(layout.title, self._image).inset(PADDING, 0)
            title.caption(video.title, TITLE_SIZE, "centre")
        for tile, label in zip(self._tiles, labels, strict=True):
            layout.game.crop(tile)[...] = 0
            if layout.label.height:
                self._canvas(layout.label, tile).inset(PADDING, 0).caption(label, 15)

    def compose(self, frames: Sequence[AnnotatedFrame]) -> Array:
        """Draw one frame per label. The result is valid until the next call."""
        is_bare = self._layout.game[2:] == self._layout.size
        if is_bare and frames[0].image.shape == self._image.shape:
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
            panel = self._canvas(rect, tile)
            is_game_sized = self._layout.placements[name] == "game"
            panel = panel if is_game_sized else panel.inset(_MARGIN, _MARGIN)
            panel.fill("surface")
            panel = panel if is_game_sized else panel.inset(PADDING, PADDING / 2)
            frame.overlays[name].draw(panel, frame.history)

    def _canvas(self, rect: Rect, pixels: Array) -> Canvas:
        return Canvas(rect.crop(pixels), self._layout.zoom, self._theme)
