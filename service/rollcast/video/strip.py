"""A row of stills, in one PNG."""

from pathlib import Path

import cv2

from rollcast.errors import InvalidInputError
from rollcast.settings import Limits
from rollcast.video.canvas import Canvas, blank_image
from rollcast.video.encoder import VideoInfo
from rollcast.video.layout import LABEL_HEIGHT, TITLE_HEIGHT, TITLE_SIZE, Layout
from rollcast.video.options import VideoSpec
from rollcast_client.types import Array

_GAP = 8


class Strip:
    """Places `count` stills side by side under one title, each above its caption."""

    def __init__(self, video: VideoSpec, layout: Layout, count: int, limits: Limits) -> None:
        self._theme, self._layout, self._count = video.theme, layout, 0
        self._top = layout.pixels(TITLE_HEIGHT) if video.title else 0
        self._stride = layout.size.width + layout.pixels(_GAP)
        width = count * self._stride - layout.pixels(_GAP)
        height = self._top + layout.size.height + layout.pixels(LABEL_HEIGHT)
        if width * height > limits.max_video_side**2:
            raise InvalidInputError(
                f"video.stills: {count} stills make a picture of {width:,}×{height:,}, which has "
                f"more pixels than a square of {limits.max_video_side:,} (--max-video-side).",
                field="video.stills",
            )
        self._image = blank_image(width, height, video.theme)
        if video.title:
            self._caption(self._image[: self._top], video.title, TITLE_SIZE)

    def add(self, still: Array, caption: str) -> None:
        left, (height, width) = self._count * self._stride, still.shape[:2]
        column = self._image[self._top :, left : left + width]
        column[:height] = still
        self._caption(column[height:], caption, 15)
        self._count += 1

    def save(self, path: Path) -> VideoInfo:
        _, png = cv2.imencode(".png", self._image[..., ::-1])
        path.write_bytes(png.tobytes())
        return VideoInfo(self._count, self._image.shape[1], self._image.shape[0], seconds=0)

    def _caption(self, pixels: Array, text: str, size: int) -> None:
        Canvas(pixels, self._layout.zoom, self._theme).caption(text, size, "centre")
