"""A GIF from a lossless draft, read twice: to choose the palette, and to apply it."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
from av.filter import Graph
from av.filter.context import FilterContext

RATE = 100
"""A GIF counts time in hundredths of a second."""

SHORTEST = 2
"""Browsers slow a picture of one hundredth down to ten."""


def write_gif(draft: Path, target: Path, ticks: int) -> None:
    palette = _choose_palette(draft)
    graph = Graph()
    pictures = _source(graph, next(_frames(draft)))
    colours = _source(graph, palette)
    # Dithering would make flat colours crawl, and the file several times larger.
    mapper = graph.add("paletteuse", dither="none", diff_mode="rectangle")
    pictures.link_to(mapper, 0, 0)
    colours.link_to(mapper, 0, 1)
    mapper.link_to(graph.add("buffersink"))
    graph.configure()
    colours.push(palette)
    colours.push(None)

    with av.open(str(target), "w", "gif") as container:
        stream = container.add_stream("gif", RATE)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        for frame in _filtered(graph, pictures, _frames(draft)):
            if not codec.is_open:
                codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, "pal8"
            for packet in stream.encode(frame):
                packet.duration = ticks - (packet.pts or 0)  # Only the last one's is read.
                container.mux(packet)
        container.mux(stream.encode(None))


def _choose_palette(draft: Path) -> av.VideoFrame:
    graph = Graph()
    pictures = _source(graph, next(_frames(draft)))
    graph.link_nodes(pictures, graph.add("palettegen"), graph.add("buffersink")).configure()
    (palette,) = _filtered(graph, pictures, _frames(draft))
    return palette


def _frames(draft: Path) -> Iterator[av.VideoFrame]:
    with av.open(str(draft)) as container:
        for frame in container.decode(video=0):
            frame.pts, frame.time_base = round(frame.time * RATE), Fraction(1, RATE)
            yield frame


def _source(graph: Graph, like: av.VideoFrame) -> FilterContext:
    return graph.add_buffer(
        width=like.width, height=like.height, format=like.format, time_base=Fraction(1, RATE)
    )


def _filtered(
    graph: Graph, source: FilterContext, frames: Iterator[av.VideoFrame]
) -> Iterator[av.VideoFrame]:
    for frame in frames:
        source.push(frame)
        yield from _ready(graph)
    source.push(None)
    yield from _ready(graph)


def _ready(graph: Graph) -> Iterator[av.VideoFrame]:
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield graph.vpull()
