"""Where the game, its panels and its label lie in a video's frame."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from rollcast.settings import Limits
from rollcast.video.options import VideoSpec
from rollcast.video.overlays import overlay_class
from rollcast_client.types import Array

# In points. A point is a pixel until the game is taller than `_UNZOOMED_HEIGHT`.
_PANEL_WIDTH = 240
_LABEL_HEIGHT = 28
_GAP = 8
_UNZOOMED_HEIGHT = 480


class Size(NamedTuple):
    """A size in pixels."""

    width: int
    height: int

    @classmethod
    def of(cls, image: Array) -> Self:
        return cls(image.shape[1], image.shape[0])


class Rect(NamedTuple):
    """A rectangle in pixels."""

    x: int
    y: int
    width: int
    height: int

    def crop(self, frame: Array) -> Array:
        """A view of this rectangle of `frame`."""
        return frame[self.y : self.y + self.height, self.x : self.x + self.width]


class Layout:
    """Arranges a frame as one tile per policy. `label`, `game` and `panels` lie within a tile.

    With `shares_game`, the game is shown once, at `shared_game`, before tiles that have none.
    """

    def __init__(
        self, spec: VideoSpec, frame: Size, policies: int, shares_game: bool = False
    ) -> None:
        game = _game_size(spec, frame)
        self._spec = spec
        self.zoom = max(1, game.height / _UNZOOMED_HEIGHT)
        top = self._pixels(_LABEL_HEIGHT) if policies > 1 else 0
        height = max([game.height, *(self._min_height([name]) for name in spec.overlays)])
        self.shared_game = Rect(0, top, *game) if shares_game else None
        self.game = Rect(0, top, 0 if shares_game else game.width, game.height)
        self.panels: dict[str, Rect] = {}
        width = self.game.width
        for column in self._columns(spec.overlays, height):
            self._stack(column, Rect(width, top, self._pixels(_PANEL_WIDTH), height))
            width += self._pixels(_PANEL_WIDTH)
        self.label = Rect(0, 0, width, top)
        left = game.width + game.width % 2 if shares_game else 0
        tiles = self._tile(Size(width, top + height), policies)
        self.tiles = [tile._replace(x=tile.x + left) for tile in tiles]
        last = self.tiles[-1]
        self.size = Size(last.x + last.width, last.y + last.height)

    def within(self, limits: Limits) -> Self:
        """Return this layout, or refuse it if it is too large, naming the option at fault."""
        spec, (width, height), field = self._spec, self.size, "video.scale"
        if spec.is_fitted:
            field = "video.width" if (spec.width or 0) >= (spec.height or 0) else "video.height"
        what = f"{field} makes the video {width:,}×{height:,}. Its longer side"
        limits.enforce("max_video_side", max(self.size), what, field=field)
        return self

    def _pixels(self, points: float) -> int:
        """Convert to an even number of pixels, so that no edge splits a block of one colour."""
        return 2 * round(points * self.zoom / 2)

    def _min_height(self, column: Sequence[str]) -> int:
        return sum(self._pixels(overlay_class(name).min_height) for name in column)

    def _columns(self, names: Sequence[str], height: int) -> list[list[str]]:
        """Pack the panels into as few columns as possible, and fill those evenly."""
        packings = [self._pack(names, limit) for limit in range(height, 0, -self._pixels(_GAP))]
        return [packing for packing in packings if len(packing) == len(packings[0])][-1]

    def _pack(self, names: Sequence[str], max_height: int) -> list[list[str]]:
        columns: list[list[str]] = []
        for name in names:
            fitting = (each for each in columns if self._min_height([*each, name]) <= max_height)
            if column := next(fitting, None):
                column.append(name)
            else:
                columns.append([name])
        return columns

    def _stack(self, column: list[str], rect: Rect) -> None:
        growing = [name for name in column if overlay_class(name).grows] or column
        share = (rect.height - self._min_height(column)) // len(growing) // 2 * 2
        y = rect.y
        for name in column:
            height = self._min_height([name]) + (share if name in growing else 0)
            if name == column[-1]:
                height = rect.y + rect.height - y
            self.panels[name] = rect._replace(y=y, height=height)
            y += height

    def _tile(self, tile: Size, count: int) -> list[Rect]:
        across = 2 if count == 4 and tile.width > tile.height else count
        step_x, step_y = (side + side % 2 + self._pixels(_GAP) for side in tile)
        return [Rect(i % across * step_x, i // across * step_y, *tile) for i in range(count)]


def _game_size(spec: VideoSpec, frame: Size) -> Size:
    if not spec.is_fitted:
        return Size(frame.width * spec.scale, frame.height * spec.scale)
    return Size(
        spec.width or max(1, (spec.height or 0) * frame.width // frame.height),
        spec.height or max(1, (spec.width or 0) * frame.height // frame.width),
    )
