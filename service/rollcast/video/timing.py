"""How long each picture is shown."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from math import ceil
from typing import Generic, NamedTuple, TypeVar

from rollcast.video import gif
from rollcast.video.options import VideoSpec

Item = TypeVar("Item")

_SCREEN_HERTZ = 60
_NO_TIME = 1e-9


class Timed(NamedTuple, Generic[Item]):
    item: Item
    seconds: float


class Clock:
    """Turns seconds into one video's whole ticks. Rounding never adds up."""

    def __init__(self, spec: VideoSpec, simulator_fps: float) -> None:
        rate = spec.fixed_rate or simulator_fps * spec.speed
        if spec.speed > 1 and spec.format != "mkv":  # No screen would show the rest.
            rate = min(rate, max(simulator_fps, _SCREEN_HERTZ))
        is_gif = spec.format == "gif"
        self.rate = Fraction(gif.RATE) if is_gif else Fraction(rate).limit_denominator(1001)
        self._ticks_a_second = float(self.rate)
        self._shortest = gif.SHORTEST if is_gif else 1
        self._hold = spec.hold
        self._seconds = 0.0
        self._ticks = 0

    def pace(self, episode: Iterable[Timed[Item]]) -> Iterator[tuple[Item, int]]:
        """Each item with its ticks. One too short to see is left out, unless it is the last."""
        for item, seconds in episode:
            if ticks := self._advance(seconds):
                yield item, ticks
        if not ticks:
            self._ticks += self._shortest
            yield item, self._shortest
        # As copies, because some players and converters ignore one long picture's duration.
        copies = ceil(self._hold / max(seconds, 1 / _SCREEN_HERTZ) - _NO_TIME)
        for _ in range(copies):
            if ticks := self._advance(self._hold / copies):
                yield item, ticks

    def _advance(self, seconds: float) -> int:
        self._seconds += seconds
        ticks = round(self._seconds * self._ticks_a_second) - self._ticks
        if ticks < self._shortest:
            return 0
        self._ticks += ticks
        return ticks


def together(tracks: Sequence[Iterator[Timed[Item]]]) -> Iterator[Timed[list[Item]]]:
    """What each track shows at each moment. One that has ended stays on its last item."""
    starts = [next(track) for track in tracks]
    items = [item for item, _ in starts]
    seconds_left = {index: seconds for index, (_, seconds) in enumerate(starts)}
    while seconds_left:
        seconds = min(seconds_left.values())
        yield Timed(items.copy(), seconds)
        for index in list(seconds_left):
            seconds_left[index] -= seconds
            if seconds_left[index] > _NO_TIME:
                continue
            if following := next(tracks[index], None):
                items[index], seconds_left[index] = following
            else:
                del seconds_left[index]
