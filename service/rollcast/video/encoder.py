"""Streaming pictures into a video file. Nothing is buffered, so memory stays flat."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import av
import cv2
import numpy as np

from rollcast.errors import RollcastError, format_error
from rollcast.video.formats import FORMATS
from rollcast.video.gif import write_gif
from rollcast.video.options import FormatName
from rollcast_client.types import Array

_BT601 = 6  # The matrix that OpenCV converts with. Players guess another unless told.


class VideoFacts(NamedTuple):
    frames: int
    width: int
    height: int
    seconds: float


class Encoder:
    """Takes RGB pictures of one size. Time is counted in ticks of 1/`rate` seconds."""

    def __init__(self, path: Path, format_name: FormatName, rate: Fraction) -> None:
        self._path, self._format = path, FORMATS[format_name]
        self._draft = path.with_suffix(".draft") if format_name == "gif" else None
        self._tick = 1 / rate
        self._durations: dict[int | None, int] = {}
        self._frames = self._ticks = 0
        with _translate_errors():
            self._container = av.open(
                str(self._draft or path),
                "w",
                self._format.container,
                container_options=self._format.container_options,
            )
            stream = self._container.add_stream(self._format.codec, rate)
        assert isinstance(stream, av.VideoStream)
        self._stream = stream

    @property
    def seconds(self) -> float:
        return self._ticks * self._tick.numerator / self._tick.denominator

    def add(self, picture: Array, ticks: int = 1) -> None:
        with _translate_errors():
            frame = _as_frame(picture, self._format.pixels)
            if not self._frames:
                self._configure(frame)
            frame.pts, frame.time_base = self._ticks, self._tick
            self._durations[self._ticks] = ticks
            self._frames += 1
            self._ticks += ticks
            self._write(frame)

    def finish(self, poster: Path) -> VideoFacts:
        """Close the file, prove that all of it decodes, and save its middle picture."""
        codec = self._stream.codec_context
        facts = VideoFacts(self._frames, codec.width, codec.height, self.seconds)
        with _translate_errors():
            self._write(None)
            self._container.close()
            if self._draft:
                write_gif(self._draft, self._path, self._ticks)
            decoded = self._decode(poster)
        if decoded != facts.frames:
            raise RollcastError(f"The video is damaged: {decoded} of {facts.frames} frames decode.")
        return facts

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(av.FFmpegError, OSError):  # The first failure is the one to report.
            self._container.close()
        if self._draft:
            self._draft.unlink(missing_ok=True)

    def _configure(self, first: av.VideoFrame) -> None:
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = first.width, first.height, self._format.pixels
        codec.time_base = self._tick
        if self._format.pixels == "yuv420p":
            codec.colorspace = _BT601
        codec.thread_count = 1
        codec.options = dict(self._format.codec_options)

    def _write(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._container.mux(packet)

    def _decode(self, poster: Path) -> int:
        count = 0
        with av.open(str(self._path)) as written:
            written.streams.video[0].codec_context.thread_count = 1
            for count, frame in enumerate(written.decode(video=0), 1):
                if count == self._frames // 2 + 1:
                    _, png = cv2.imencode(".png", frame.to_ndarray(format="bgr24"))
                    poster.write_bytes(png.tobytes())
        return count


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise RollcastError(f"The video encoder failed: {format_error(error)}") from error


def _as_frame(picture: Array, pixels: str) -> av.VideoFrame:
    if pixels != "yuv420p":
        return av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(picture), "rgb24")
    # OpenCV does this four times faster than FFmpeg's swscale.
    planes: Array = cv2.cvtColor(_padded_to_even(picture), cv2.COLOR_RGB2YUV_I420)
    return av.VideoFrame.from_numpy_buffer(planes, pixels)


def _padded_to_even(picture: Array) -> Array:
    """yuv420p stores colour for blocks of two by two pixels."""
    height, width = picture.shape[:2]
    if height % 2 == width % 2 == 0:
        return picture
    return np.pad(picture, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
