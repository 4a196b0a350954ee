"""How long each frame is shown."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from math import ceil
from typing import Generic, NamedTuple, TypeVar

from rollcast.video.encoder import GIF_MIN_TICKS, GIF_RATE
from rollcast.video.options import VideoSpec

Frame = TypeVar("Frame")

_SCREEN_HERTZ = 60
_EPSILON = 1e-9


class TimedFrame(NamedTuple, Generic[Frame]):
    """A frame, and how long it is shown."""

    frame: Frame
    seconds: float


class FrameTimer:
    """Converts seconds to one video's whole ticks, so that rounding errors never accumulate."""

    def __init__(self, spec: VideoSpec, simulator_fps: float) -> None:
        rate = spec.fixed_rate or simulator_fps * spec.speed
        if spec.speed > 1 and spec.format != "mkv":  # No screen would show the rest.
            rate = min(rate, max(simulator_fps, _SCREEN_HERTZ))
        is_gif = spec.format == "gif"
        self.rate = Fraction(GIF_RATE) if is_gif else Fraction(rate).limit_denominator(1001)
        self._ticks_per_second = float(self.rate)
        self._min_ticks = GIF_MIN_TICKS if is_gif else 1
        self._hold = spec.hold
        self._seconds = 0.0
        self._ticks = 0

    def resample(self, episode: Iterable[TimedFrame[Frame]]) -> Iterator[tuple[Frame, int]]:
        """Yield each frame with its ticks. Any but the last is dropped if too short to see."""
        for frame, seconds in episode:
            if ticks := self._advance(seconds):
                yield frame, ticks
        if not ticks:
            self._ticks += self._min_ticks
            yield frame, self._min_ticks
        # As copies, because some players and converters ignore one long frame's duration.
        copies = ceil(self._hold / max(seconds, 1 / _SCREEN_HERTZ) - _EPSILON)
        for _ in range(copies):
            if ticks := self._advance(self._hold / copies):
                yield frame, ticks

    def _advance(self, seconds: float) -> int:
        self._seconds += seconds
        ticks = round(self._seconds * self._ticks_per_second) - self._ticks
        if ticks < self._min_ticks:
            return 0
        self._ticks += ticks
        return ticks


def synchronize(tracks: Sequence[Iterator[TimedFrame[Frame]]]) -> Iterator[TimedFrame[list[Frame]]]:
    """Yield the frames that all tracks show at each moment. An ended track keeps its last frame."""
    starts = [next(track) for track in tracks]
    frames = [frame for frame, _ in starts]
    seconds_left = {index: seconds for index, (_, seconds) in enumerate(starts)}
    while seconds_left:
        seconds = min(seconds_left.values())
        yield TimedFrame(frames.copy(), seconds)
        for index in list(seconds_left):
            seconds_left[index] -= seconds
            if seconds_left[index] > _EPSILON:
                continue
            if following := next(tracks[index], None):
                frames[index], seconds_left[index] = following
            else:
                del seconds_left[index]
