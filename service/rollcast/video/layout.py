"""Where the game, its panels and its label lie in a video's picture."""

from collections.abc import Sequence
from typing import NamedTuple

from rollcast.video.options import OverlayName, VideoSpec
from rollcast.video.overlays import OVERLAYS
from rollcast_client.types import Array

# In points. A point is a pixel until the game is taller than `_UNZOOMED_HEIGHT`.
_PANEL_WIDTH = 240
_LABEL_HEIGHT = 28
_GAP = 8
_UNZOOMED_HEIGHT = 480


class Size(NamedTuple):
    width: int
    height: int


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def of(self, picture: Array) -> Array:
        return picture[self.y : self.y + self.height, self.x : self.x + self.width]


class Layout:
    """One tile a policy. `label`, `game` and `panels` lie within a tile."""

    def __init__(self, spec: VideoSpec, picture: Size, policies: int) -> None:
        game = _game_size(spec, picture)
        self.zoom = max(1, game.height / _UNZOOMED_HEIGHT)
        top = self._pixels(_LABEL_HEIGHT) if policies > 1 else 0
        height = max([game.height, *(self._least_height([name]) for name in spec.overlays)])
        self.game = Box(0, top, game.width, game.height)
        self.panels: dict[OverlayName, Box] = {}
        width = game.width
        for column in self._columns(spec.overlays, height):
            self._stack(column, Box(width, top, self._pixels(_PANEL_WIDTH), height))
            width += self._pixels(_PANEL_WIDTH)
        self.label = Box(0, 0, width, top)
        self.tiles = self._tile(Size(width, top + height), policies)
        last = self.tiles[-1]
        self.size = Size(last.x + last.width, last.y + last.height)

    def _pixels(self, points: float) -> int:
        """Even, so that edges do not fall inside the blocks that share a colour."""
        return 2 * round(points * self.zoom / 2)

    def _least_height(self, column: Sequence[OverlayName]) -> int:
        return sum(self._pixels(OVERLAYS[name].least_height) for name in column)

    def _columns(self, names: Sequence[OverlayName], height: int) -> list[list[OverlayName]]:
        """As few as there can be, and then as evenly filled."""
        packings = [self._pack(names, room) for room in range(height, 0, -self._pixels(_GAP))]
        return [packing for packing in packings if len(packing) == len(packings[0])][-1]

    def _pack(self, names: Sequence[OverlayName], room: int) -> list[list[OverlayName]]:
        columns: list[list[OverlayName]] = []
        for name in names:
            roomy = (each for each in columns if self._least_height([*each, name]) <= room)
            if column := next(roomy, None):
                column.append(name)
            else:
                columns.append([name])
        return columns

    def _stack(self, column: list[OverlayName], box: Box) -> None:
        growing = [name for name in column if OVERLAYS[name].grows] or column
        share = (box.height - self._least_height(column)) // len(growing) // 2 * 2
        y = box.y
        for name in column:
            height = self._least_height([name]) + (share if name in growing else 0)
            if name == column[-1]:
                height = box.y + box.height - y
            self.panels[name] = box._replace(y=y, height=height)
            y += height

    def _tile(self, tile: Size, count: int) -> list[Box]:
        across = 2 if count == 4 and tile.width > tile.height else count
        step_x, step_y = (side + side % 2 + self._pixels(_GAP) for side in tile)
        return [Box(i % across * step_x, i // across * step_y, *tile) for i in range(count)]


def _game_size(spec: VideoSpec, picture: Size) -> Size:
    if not spec.is_fitted:
        return Size(picture.width * spec.scale, picture.height * spec.scale)
    return Size(
        spec.width or max(1, (spec.height or 0) * picture.width // picture.height),
        spec.height or max(1, (spec.width or 0) * picture.height // picture.width),
    )
