"""Streaming frames into a video file. At most a megabyte waits, so memory stays flat."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.filter import Graph
from av.filter.context import FilterContext

from rollcast.errors import RollcastError, format_error
from rollcast.video.options import FormatName
from rollcast_client.types import Array

GIF_RATE = 100
"""A GIF counts time in hundredths of a second."""

GIF_MIN_TICKS = 2
"""Browsers show a frame of one hundredth for ten."""

_BT601 = 6  # The matrix that OpenCV converts with. Players guess another unless told.
_MAX_WAITING_BYTES = 2 << 20  # As RGB, which is twice their size.


class _Format(NamedTuple):
    """A kind of video file, as FFmpeg settings."""

    container: str
    codec: str
    pixel_format: str
    codec_options: dict[str, str]
    container_options: dict[str, str]


_FORMATS: dict[FormatName, _Format] = {
    "mp4": _Format(
        "mp4",
        "libx264",
        "yuv420p",
        {"preset": "ultrafast", "qp": "20"},
        {"movflags": "+faststart"},
    ),
    "webm": _Format(
        "webm",
        "libvpx-vp9",
        "yuv420p",
        {"deadline": "realtime", "cpu-used": "6", "crf": "20", "b": "0", "g": "240"},
        {},
    ),
    "mkv": _Format("matroska", "ffv1", "bgr0", {}, {}),
    # A GIF's palette depends on all of its frames, so they go to a lossless temporary file first.
    "gif": _Format("matroska", "libx264rgb", "rgb24", {"preset": "ultrafast", "qp": "0"}, {}),
}


class VideoInfo(NamedTuple):
    """The length and size of a finished video."""

    frames: int
    width: int
    height: int
    seconds: float


class Encoder:
    """Encodes RGB frames of one size. Time is counted in ticks of 1/`rate` seconds."""

    def __init__(self, path: Path, format_name: FormatName, rate: Fraction) -> None:
        self._path, self._format = path, _FORMATS[format_name]
        self._temp_file = path.with_suffix(".tmp") if format_name == "gif" else None
        self._tick = 1 / rate
        self._durations: dict[int | None, int] = {}
        self._frames = self._ticks = 0
        self._waiting: list[av.VideoFrame] = []
        with _translate_errors():
            self._container = av.open(
                str(self._temp_file or path),
                "w",
                self._format.container,
                container_options=self._format.container_options,
            )
            stream = self._container.add_stream(self._format.codec, rate)
        assert isinstance(stream, av.VideoStream)
        self._stream = stream

    @property
    def seconds(self) -> float:
        """The length of the video so far."""
        return self._ticks * self._tick.numerator / self._tick.denominator

    def add(self, image: Array, ticks: int = 1) -> None:
        """Append a frame that lasts for `ticks`."""
        with _translate_errors():
            frame = _as_frame(image, self._format.pixel_format)
            if not self._frames:
                self._configure(frame)
            frame.pts, frame.time_base = self._ticks, self._tick
            self._durations[self._ticks] = ticks
            self._frames += 1
            self._ticks += ticks
            self._waiting.append(frame)
            # In bursts, the encoder stays in the processor's cache. RGB frames are no copies.
            is_full = len(self._waiting) * image.nbytes > _MAX_WAITING_BYTES
            if is_full or self._format.pixel_format != "yuv420p":
                self._flush()

    def finish(self, poster: Path) -> VideoInfo:
        """Close the file, check that all of it decodes, and save its middle frame as `poster`."""
        codec = self._stream.codec_context
        info = VideoInfo(self._frames, codec.width, codec.height, self.seconds)
        with _translate_errors():
            self._flush()
            self._write(None)
            self._container.close()
            if self._temp_file:
                _write_gif(self._temp_file, self._path, self._ticks)
            decoded = self._decode(poster)
        if decoded != info.frames:
            raise RollcastError(f"The video is damaged: {decoded} of {info.frames} frames decode.")
        return info

    def close(self) -> None:
        """Release the file, finished or not."""
        with suppress(av.FFmpegError, OSError):  # The first failure is the one to report.
            self._container.close()
        if self._temp_file:
            self._temp_file.unlink(missing_ok=True)

    def _configure(self, first: av.VideoFrame) -> None:
        codec = self._stream.codec_context
        codec.width, codec.height = first.width, first.height
        codec.pix_fmt, codec.time_base = self._format.pixel_format, self._tick
        if self._format.pixel_format == "yuv420p":
            codec.colorspace = _BT601
        codec.thread_count = 1
        codec.options = dict(self._format.codec_options)

    def _flush(self) -> None:
        while self._waiting:
            self._write(self._waiting.pop(0))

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


def _as_frame(image: Array, pixel_format: str) -> av.VideoFrame:
    if pixel_format != "yuv420p":
        return av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), "rgb24")
    # OpenCV does this four times faster than FFmpeg's swscale.
    planes: Array = cv2.cvtColor(_padded_to_even(image), cv2.COLOR_RGB2YUV_I420)
    return av.VideoFrame.from_numpy_buffer(planes, pixel_format)


def _padded_to_even(image: Array) -> Array:
    """yuv420p stores colour for blocks of two by two pixels."""
    height, width = image.shape[:2]
    if height % 2 == width % 2 == 0:
        return image
    return np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")


def _write_gif(temp_file: Path, target: Path, ticks: int) -> None:
    """Convert a lossless video to a GIF in two passes: choose the palette, then apply it."""
    palette = _choose_palette(temp_file)
    graph = Graph()
    source = _add_source(graph, next(_read_frames(temp_file)))
    colours = _add_source(graph, palette)
    # Dithering would make flat colours crawl, and the file several times larger.
    mapper = graph.add("paletteuse", dither="none", diff_mode="rectangle")
    source.link_to(mapper, 0, 0)
    colours.link_to(mapper, 0, 1)
    mapper.link_to(graph.add("buffersink"))
    graph.configure()
    colours.push(palette)
    colours.push(None)

    with av.open(str(target), "w", "gif") as container:
        stream = container.add_stream("gif", GIF_RATE)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        for frame in _filtered(graph, source, _read_frames(temp_file)):
            if not codec.is_open:
                codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, "pal8"
            for packet in stream.encode(frame):
                packet.duration = ticks - (packet.pts or 0)  # Only the last one's is read.
                container.mux(packet)
        container.mux(stream.encode(None))


def _choose_palette(temp_file: Path) -> av.VideoFrame:
    graph = Graph()
    source = _add_source(graph, next(_read_frames(temp_file)))
    graph.link_nodes(source, graph.add("palettegen"), graph.add("buffersink")).configure()
    (palette,) = _filtered(graph, source, _read_frames(temp_file))
    return palette


def _read_frames(temp_file: Path) -> Iterator[av.VideoFrame]:
    with av.open(str(temp_file)) as container:
        for frame in container.decode(video=0):
            frame.pts, frame.time_base = round(frame.time * GIF_RATE), Fraction(1, GIF_RATE)
            yield frame


def _add_source(graph: Graph, like: av.VideoFrame) -> FilterContext:
    return graph.add_buffer(
        width=like.width, height=like.height, format=like.format, time_base=Fraction(1, GIF_RATE)
    )


def _filtered(
    graph: Graph, source: FilterContext, frames: Iterator[av.VideoFrame]
) -> Iterator[av.VideoFrame]:
    for frame in frames:
        source.push(frame)
        yield from _drain(graph)
    source.push(None)
    yield from _drain(graph)


def _drain(graph: Graph) -> Iterator[av.VideoFrame]:
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield graph.vpull()
