"""The overlay that shows a time axis, with the episode's events on it."""

from math import ceil, floor, log10

from rollcast.policy.manifest import Manifest
from rollcast.rollout.episode import Columns
from rollcast.video.canvas import Canvas, Colour
from rollcast.video.overlays.base import EpisodeContext, Overlay, Placement

_MARKS: dict[str, tuple[str, Colour, int]] = {
    "reward": ("reward", "green", 6),
    "value_drop": ("value drop", "amber", 12),
    "life_lost": ("life lost", "red", 18),
    "end": ("end", "muted", 18),
}
"""Each kind's name, colour and height. The heights tell them apart in a print without colour."""

_AXIS_Y, _END_MARGIN, _MIN_TICK_GAP, _TEXT_SIZE = 34, 4, 60, 10
_MAX_SECONDS = 30


class EventsOverlay(Overlay):
    """Simulated time, with a mark for each event and a cursor. A long episode scrolls."""

    min_height = 64

    def __init__(self, context: EpisodeContext) -> None:
        super().__init__(context)
        self._events = context.outline.events if context.outline else []

    @classmethod
    def placement(cls, manifests: list[Manifest]) -> Placement:
        return "bottom"

    @classmethod
    def looks_ahead(cls, manifests: list[Manifest]) -> bool:
        return True

    def draw(self, canvas: Canvas, history: Columns) -> None:
        outline = self.context.outline
        assert outline, "an overlay that looks ahead is given one"
        times = outline.simulated_seconds
        now, end = times[self.step.number], times[outline.last_step]
        span = min(end, _MAX_SECONDS) or 1
        start = max(0, min(now - span / 2, end - span))
        width = canvas.width - _END_MARGIN
        scale, right = width / span, canvas.width
        canvas.region(0, _AXIS_Y, width, 2).fill("faint")
        canvas.region(0, _AXIS_Y, (now - start) * scale, 2).fill("blue")
        _draw_ticks(canvas, start, scale)
        for kind, (name, colour, height) in reversed(_MARKS.items()):
            places = [(times[step] - start) * scale for each, step in self._events if each == kind]
            for x in places:
                if 0 <= round(x) <= width + 1:
                    canvas.region(x, _AXIS_Y - height, 2, height).fill(colour)
            if places:
                canvas.text(right, 6, name, colour, _TEXT_SIZE, "right")
                right -= canvas.text_width(name, _TEXT_SIZE) + 10
        canvas.region((now - start) * scale - 1, _AXIS_Y - 4, 4, 10).fill("text")
        canvas.text(0, 6, f"{now:.1f} s", "muted")


def _draw_ticks(canvas: Canvas, start: float, points_per_second: float) -> None:
    shortest = _MIN_TICK_GAP / points_per_second
    power = 10.0 ** floor(log10(shortest))
    interval = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= shortest)
    stop = start + (canvas.width - _MIN_TICK_GAP / 3) / points_per_second
    for tick in range(ceil(start / interval), ceil(stop / interval)):
        x = (tick * interval - start) * points_per_second
        canvas.region(x, _AXIS_Y + 2, 1, 3).fill("faint")
        canvas.text(x, _AXIS_Y + 12, f"{tick * interval:g} s", "muted", _TEXT_SIZE, "centre")
