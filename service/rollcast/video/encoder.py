"""Streaming pictures into an MP4 file. Nothing is buffered, so memory stays flat."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from rollcast.agents import Array
from rollcast.errors import RollcastError, one_line

_BT601 = 6  # The matrix that swscale converts with. Players guess another unless told.


class VideoFacts(NamedTuple):
    frames: int
    width: int
    height: int
    seconds: float


class Encoder:
    """Writes H.264 that a browser can stream. Time is counted in ticks of 1/`rate` seconds."""

    def __init__(self, path: Path, rate: float, *, scale: int = 1) -> None:
        self._path, self._scale = path, scale
        self._rate = Fraction(rate).limit_denominator(1001)
        self._converter = VideoReformatter()
        self._durations: deque[int] = deque()
        self._frames = self._ticks = 0
        with _reported():
            self._container = av.open(str(path), "w", "mp4", options={"movflags": "+faststart"})
            self._stream = self._container.add_stream("libx264", self._rate)

    def add(self, picture: Array, ticks: int = 1) -> None:
        picture = _padded_to_even(_enlarged(picture, self._scale))
        with _reported():
            if not self._frames:
                self._configure(*picture.shape[:2])
            rgb = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(picture), "rgb24")
            codec = self._stream.codec_context
            frame = self._converter.reformat(rgb, codec.width, codec.height, "yuv420p", threads=1)
            frame.pts, frame.time_base = self._ticks, 1 / self._rate
            self._frames += 1
            self._ticks += ticks
            self._durations.append(ticks)
            self._write(frame)

    def finish(self) -> VideoFacts:
        """Close the file, and prove that all of it decodes."""
        codec = self._stream.codec_context
        facts = VideoFacts(self._frames, codec.width, codec.height, float(self._ticks / self._rate))
        with _reported():
            self._write(None)
            self._container.close()
            with av.open(str(self._path)) as written:
                written.streams.video[0].codec_context.thread_count = 1
                decoded = sum(1 for _ in written.decode(video=0))
        if decoded != facts.frames:
            raise RollcastError(f"The video is damaged: {decoded} of {facts.frames} frames decode.")
        return facts

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(av.FFmpegError, OSError):  # The first failure is the one to report.
            self._container.close()

    def _configure(self, height: int, width: int) -> None:
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base = 1 / self._rate
        codec.colorspace = _BT601
        codec.thread_count = 1
        # Without B-frames packets leave in the order that frames came, and so do their durations.
        codec.options = {"preset": "veryfast", "crf": "18", "bf": "0"}

    def _write(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.popleft()
            self._container.mux(packet)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise RollcastError(f"The video encoder failed: {one_line(error)}") from error


def _enlarged(picture: Array, scale: int) -> Array:
    if scale == 1:
        return picture
    import cv2

    return cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST_EXACT)


def _padded_to_even(picture: Array) -> Array:
    """yuv420p stores colour for blocks of two by two pixels."""
    height, width = picture.shape[:2]
    if height % 2 == width % 2 == 0:
        return picture
    return np.pad(picture, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
