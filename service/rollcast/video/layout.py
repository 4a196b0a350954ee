"""Where the game, its panels and its label lie in a video's frame."""

from collections.abc import Sequence
from itertools import count
from math import prod
from typing import NamedTuple, Self

from rollcast.policy.manifest import Manifest
from rollcast.settings import Limits
from rollcast.video.options import VideoSpec
from rollcast.video.overlays import overlay_class
from rollcast.video.overlays.base import Placement
from rollcast_client.types import Array

# In points. A point is a pixel until the game is taller than `_UNZOOMED_HEIGHT`.
_PANEL_WIDTH = 240
LABEL_HEIGHT = 28
TITLE_HEIGHT, TITLE_SIZE = 36, 18
_GAP = 8
_UNZOOMED_HEIGHT = 480

_WANTED_GAME_SHARE, _MIN_GAME_SIDE = 0.55, 320
_MAX_CHOSEN_SIDE = 3840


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

    `manifests` has one entry per policy. With `shares_game`, the game is shown once, at
    `shared_game`, before tiles that have none.
    """

    def __init__(
        self,
        spec: VideoSpec,
        game: Size,
        manifests: Sequence[Manifest | None],
        shares_game: bool = False,
    ) -> None:
        known = [manifest for manifest in manifests if manifest]
        self.placements = {name: overlay_class(name).placement(known) for name in spec.overlays}
        in_columns = self._placed("column")
        unzoomed = _UNZOOMED_HEIGHT
        if spec.enlarge:  # A larger game must make room for the panels, not enlarge them.
            unzoomed = max(unzoomed, sum(overlay_class(name).min_height + 2 for name in in_columns))
        self.zoom = max(1, game.height / unzoomed)
        top = self.pixels(LABEL_HEIGHT) if len(manifests) > 1 else 0
        self.game = Rect(0, top, 0 if shares_game else game.width, game.height)
        self.panels: dict[str, Rect] = {}
        tile = self._place_panels(game, top)
        self.label = Rect(0, 0, tile.width, top)
        has_title = spec.title and spec.format != "png"  # A strip has one for all of its stills.
        title = self.pixels(TITLE_HEIGHT) if has_title else 0
        self.shared_game = Rect(0, title + top, *game) if shares_game else None
        left = game.width + game.width % 2 if shares_game else 0
        is_row_each = spec.format == "png" and not shares_game
        tiles = self._tile(tile, len(manifests), is_row_each)
        self.tiles = [each._replace(x=each.x + left, y=each.y + title) for each in tiles]
        last = self.tiles[-1]
        self.size = Size(last.x + last.width, last.y + last.height)
        self.title = Rect(0, 0, self.size.width, title)
        copies = len(manifests) * (1 + len(self._placed("game")))
        self.game_share = copies * prod(game) / prod(self.size)

    def _placed(self, placement: Placement) -> list[str]:
        return [name for name, each in self.placements.items() if each == placement]

    def _place_panels(self, game: Size, top: int) -> Size:
        """Fill in `panels`, and return the size of a tile."""
        width, in_columns = self.game.width, self._placed("column")
        for name in self._placed("game"):
            self.panels[name] = Rect(width + self.pixels(_GAP / 2), top, *game)
            width += self.pixels(_GAP / 2) + game.width
        height = max([game.height, *(self._min_height([name]) for name in in_columns)])
        for column in self._columns(in_columns, height):
            self._stack(column, Rect(width, top, self.pixels(_PANEL_WIDTH), height))
            width += self.pixels(_PANEL_WIDTH)
        for name in self._placed("bottom"):
            width = max(width, self.pixels(_PANEL_WIDTH))
            self.panels[name] = Rect(0, top + height, width, self._min_height([name]))
            height += self._min_height([name])
        return Size(width, top + height)

    def pixels(self, points: float) -> int:
        """Convert to an even number of pixels, so that no edge splits a block of one colour."""
        return 2 * round(points * self.zoom / 2)

    def _min_height(self, column: Sequence[str]) -> int:
        return sum(self.pixels(overlay_class(name).min_height) for name in column)

    def _columns(self, names: Sequence[str], height: int) -> list[list[str]]:
        """Pack the panels into as few columns as possible, and fill those evenly."""
        packings = [self._pack(names, limit) for limit in range(height, 0, -self.pixels(_GAP))]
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

    def _tile(self, tile: Size, policies: int, is_row_each: bool) -> list[Rect]:
        across = 2 if policies == 4 and tile.width > tile.height else policies
        across = 1 if is_row_each else across
        step_x, step_y = (side + side % 2 + self.pixels(_GAP) for side in tile)
        return [Rect(i % across * step_x, i // across * step_y, *tile) for i in range(policies)]


def choose_layout(
    spec: VideoSpec,
    frame: Size,
    manifests: Sequence[Manifest | None],
    limits: Limits,
    shares_game: bool = False,
) -> Layout:
    """Lay out a video, or refuse it if it is too large, naming the option at fault.

    With `enlarge`, the game gets the lowest scale at which it fills most of the picture.
    """
    layout = Layout(spec, _game_size(spec, frame, spec.scale), manifests, shares_game)
    field = "video.scale"
    if spec.is_fitted:
        field = "video.width" if (spec.width or 0) >= (spec.height or 0) else "video.height"
    elif spec.enlarge and not shares_game:
        for scale in count(2):
            if layout.game_share >= _WANTED_GAME_SHARE and max(layout.game[2:]) >= _MIN_GAME_SIDE:
                break
            larger = Layout(spec, _game_size(spec, frame, scale), manifests)
            is_zoomed_in_vain = layout.zoom > 1 and larger.game_share < layout.game_share + 0.01
            if is_zoomed_in_vain or max(larger.size) > min(_MAX_CHOSEN_SIDE, limits.max_video_side):
                break
            layout = larger
    what = f"{field} makes the video {layout.size.width:,}×{layout.size.height:,}. Its longer side"
    limits.enforce("max_video_side", max(layout.size), what, field=field)
    return layout


def _game_size(spec: VideoSpec, frame: Size, scale: int) -> Size:
    if not spec.is_fitted:
        return Size(frame.width * scale, frame.height * scale)
    return Size(
        spec.width or max(1, (spec.height or 0) * frame.width // frame.height),
        spec.height or max(1, (spec.width or 0) * frame.height // frame.width),
    )
