"""Drawing text, lines and images on a frame."""

from functools import lru_cache
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rollcast_client.types import Array

Colour = tuple[int, int, int]

BACKGROUND: Colour = (17, 20, 26)
SURFACE: Colour = (27, 31, 40)
TRACK: Colour = (42, 48, 61)
FAINT: Colour = (80, 91, 112)
MUTED: Colour = (154, 164, 182)
FOREGROUND: Colour = (240, 243, 248)
BLUE: Colour = (86, 164, 255)
DEEP_BLUE: Colour = (36, 108, 208)
GREEN: Colour = (78, 206, 148)
AMBER: Colour = (250, 184, 72)

_SUBPIXEL_BITS = 4


class Canvas:
    """Draws in place on part of a frame. Lengths are in points, which `zoom` turns into pixels."""

    def __init__(self, pixels: Array, zoom: float) -> None:
        self._pixels, self._zoom = pixels, zoom
        self.height, self.width = (side / zoom for side in pixels.shape[:2])

    def region(self, x: float, y: float, width: float, height: float) -> "Canvas":
        """A canvas for a rectangle within this one."""
        left, top, right, bottom = (round(n * self._zoom) for n in (x, y, x + width, y + height))
        return Canvas(self._pixels[top:bottom, left:right], self._zoom)

    def fill(self, colour: Colour) -> None:
        if self._pixels.size:
            cv2.rectangle(self._pixels, (0, 0), self._pixels.shape[1::-1], colour, cv2.FILLED)

    def line(self, xs: Array, ys: Array, colour: Colour) -> None:
        points = np.column_stack([xs, ys]) * (self._zoom * 2**_SUBPIXEL_BITS)
        lines, thickness = [points.astype(np.int32)], max(1, int(self._zoom))
        cv2.polylines(self._pixels, lines, False, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    def image(self, image: Array) -> None:
        """Draw an image as large as it fits."""
        fit(image, self._pixels)

    def text_width(self, text: str, size: float) -> float:
        return len(_text_mask(text, round(size * self._zoom))[0]) / self._zoom

    def text(
        self,
        x: float,
        middle: float,
        text: str,
        colour: Colour = FOREGROUND,
        size: float = 12,
        align: Literal["left", "right"] = "left",
    ) -> None:
        """Draw one line of text, centred on the height `middle`. What does not fit is cut off."""
        coverage = _text_mask(text, round(size * self._zoom))
        height, width = coverage.shape[:2]
        left = max(0, round(x * self._zoom) - (width if align == "right" else 0))
        top = max(0, round(middle * self._zoom - height / 2))
        under = self._pixels[top : top + height, left : left + width]
        under[...] = under + coverage[: under.shape[0], : under.shape[1]] * (colour - under)


def fit(image: Array, target: Array) -> None:
    """Draw `image` in the middle of `target`, as large as it goes, with its pixels crisp."""
    height, width = image.shape[:2]
    factor = min(target.shape[0] / height, target.shape[1] / width)
    size = (max(1, round(width * factor)), max(1, round(height * factor)))
    if factor > 1:
        whole = int(np.ceil(factor))
        image = cv2.resize(image, None, fx=whole, fy=whole, interpolation=cv2.INTER_NEAREST)
    if image.shape[1::-1] != size:
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    top, left = (target.shape[0] - size[1]) // 2, (target.shape[1] - size[0]) // 2
    target[top : top + size[1], left : left + size[0]] = image


def format_number(number: float) -> str:
    """Format a number with two decimals, unless it is large."""
    if abs(number) >= 1e7:
        return f"{number:.1e}"
    return f"{number:z,.0f}" if abs(number) >= 1000 else f"{number:z.2f}"


@lru_cache(2048)
def _text_mask(text: str, size: int) -> Array:
    """How much of each pixel the text covers. FreeType is slow, and most texts come again."""
    font = _font(size)
    image = Image.new("L", (int(font.getlength(text)) + 1, size + size // 4))
    ImageDraw.Draw(image).text((0, image.height / 2), text, 255, font, anchor="lm")
    return np.asarray(image, np.float32)[..., None] / 255


@lru_cache(16)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
