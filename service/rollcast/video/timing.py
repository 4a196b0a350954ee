"""How long each frame is shown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from math import ceil
from typing import Generic, NamedTuple, TypeVar

from rollcast.video.encoder import GIF_MIN_TICKS, GIF_RATE
from rollcast.video.options import VideoSpec

Frame = TypeVar("Frame")

_SCREEN_HERTZ = 60
EPSILON = 1e-6
"""Times that differ by less, in seconds, differ only by rounding."""


class TimedFrame(NamedTuple, Generic[Frame]):
    """A frame, and how long it is shown."""

    frame: Frame
    seconds: float


class Window(NamedTuple):
    """A stretch of a video, in seconds."""

    start: float
    stop: float


def drops_frames(spec: VideoSpec, simulator_fps: float) -> bool:
    """Whether a lossy video would miss some of the simulator's frames."""
    max_rate = GIF_RATE / GIF_MIN_TICKS if spec.format == "gif" else _SCREEN_HERTZ
    is_too_fast = round(spec.fixed_rate or simulator_fps * spec.speed) > max_rate
    is_sparse = spec.capture == "step" or spec.pause is not None
    return spec.format not in ("mkv", "png") and (is_too_fast or is_sparse)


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
        copies = ceil(self._hold / max(seconds, 1 / _SCREEN_HERTZ) - EPSILON)
        for _ in range(copies):
            if ticks := self._advance(self._hold / copies):
                yield frame, ticks

    def skip(self, seconds: float) -> None:
        """Pass a frame that a clip leaves out, so that it drops those that the whole video does."""
        self._advance(seconds)

    def _advance(self, seconds: float) -> int:
        self._seconds += seconds
        ticks = round(self._seconds * self._ticks_per_second) - self._ticks
        if ticks < self._min_ticks:
            return 0
        self._ticks += ticks
        return ticks


def within(
    frames: Iterator[TimedFrame[Frame]],
    windows: Iterable[Window],
    on_skip: Callable[[float], None] = lambda seconds: None,
) -> Iterator[TimedFrame[Frame]]:
    """Yield the frames that begin in the windows, and read none past the last of those.

    A frame's panels change once the next is read, so the caller must draw it before that.
    """
    elapsed = 0.0
    for start, stop in windows:
        while elapsed < stop - EPSILON and (timed := next(frames, None)):
            if elapsed > start - EPSILON:
                yield timed
            else:
                on_skip(timed.seconds)
            elapsed += timed.seconds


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
            if seconds_left[index] > EPSILON:
                continue
            if following := next(tracks[index], None):
                frames[index], seconds_left[index] = following
            else:
                del seconds_left[index]
