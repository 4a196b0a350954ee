"""Drawing text, lines and images on a frame, in a theme's colours."""

from functools import lru_cache
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rollcast.video.options import ThemeName
from rollcast_client.types import Array

Colour = Literal[
    "background", "surface", "track", "faint", "muted", "text",
    "blue", "blue_bar", "green", "amber", "amber_bar", "red",
]  # fmt: skip

THEMES: dict[ThemeName, dict[Colour, tuple[int, int, int]]] = {
    "dark": {
        "background": (17, 20, 26),
        "surface": (27, 31, 40),
        "track": (42, 48, 61),
        "faint": (80, 91, 112),
        "muted": (154, 164, 182),
        "text": (240, 243, 248),
        "blue": (86, 164, 255),
        "blue_bar": (36, 108, 208),
        "green": (78, 206, 148),
        "amber": (250, 184, 72),
        "amber_bar": (176, 100, 16),
        "red": (255, 106, 106),
    },
    "light": {
        "background": (255, 255, 255),
        "surface": (245, 246, 248),
        "track": (228, 231, 236),
        "faint": (184, 191, 203),
        "muted": (86, 95, 110),
        "text": (20, 24, 31),
        "blue": (21, 96, 200),
        "blue_bar": (132, 182, 248),
        "green": (16, 132, 84),
        "amber": (186, 104, 0),
        "amber_bar": (250, 184, 96),
        "red": (204, 36, 44),
    },
}

_FONT = Path(__file__).parent / "font/Roboto-Regular.ttf"
_SUBPIXEL_BITS = 4
_MIN_TEXT_SIZE = 9
_ALIGNMENTS = {"left": 0, "centre": 0.5, "right": 1}


class Canvas:
    """Draws in place on part of a frame. Lengths are in points, which `zoom` turns into pixels."""

    def __init__(self, pixels: Array, zoom: float, theme: ThemeName) -> None:
        self._pixels, self._zoom, self._theme = pixels, zoom, theme
        self.height, self.width = pixels.shape[0] / zoom, pixels.shape[1] / zoom

    def region(self, x: float, y: float, width: float, height: float) -> "Canvas":
        """A canvas for a rectangle within this one."""
        zoom = self._zoom
        rows = slice(max(0, round(y * zoom)), max(0, round((y + height) * zoom)))
        columns = slice(max(0, round(x * zoom)), max(0, round((x + width) * zoom)))
        return Canvas(self._pixels[rows, columns], zoom, self._theme)

    def inset(self, x: float, y: float) -> "Canvas":
        return self.region(x, y, self.width - 2 * x, self.height - 2 * y)

    def fill(self, colour: Colour) -> None:
        if self._pixels.size:
            rgb = THEMES[self._theme][colour]
            cv2.rectangle(self._pixels, (0, 0), self._pixels.shape[1::-1], rgb, cv2.FILLED)

    def line(self, xs: Array, ys: Array, colour: Colour) -> None:
        points = np.column_stack([xs, ys]) * (self._zoom * 2**_SUBPIXEL_BITS)
        lines, thickness = [points.astype(np.int32)], max(1, int(self._zoom))
        rgb = THEMES[self._theme][colour]
        cv2.polylines(self._pixels, lines, False, rgb, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    def image(self, image: Array) -> None:
        """Draw an image as large as it fits."""
        if self._pixels.size:
            fit(image, self._pixels)

    def text_width(self, text: str, size: float) -> float:
        return len(_text_mask(text, round(size * self._zoom))[0]) / self._zoom

    def text(
        self,
        x: float,
        middle: float,
        text: str,
        colour: Colour = "text",
        size: float = 12,
        align: Literal["left", "centre", "right"] = "left",
    ) -> None:
        """Draw one line of text, centred on the height `middle`. What does not fit is cut off."""
        coverage = _text_mask(text, round(size * self._zoom))
        height, width = coverage.shape[:2]
        left = max(0, round(x * self._zoom - _ALIGNMENTS[align] * width))
        top = max(0, round(middle * self._zoom - height / 2))
        under = self._pixels[top : top + height, left : left + width]
        rgb = THEMES[self._theme][colour]
        under[...] = under + coverage[: under.shape[0], : under.shape[1]] * (rgb - under)

    def shortened(self, text: str, size: float, width: float) -> str:
        """As much of `text` as fits in `width`, with an ellipsis for the rest."""
        while len(text) > 1 and self.text_width(text, size) > width:
            text = text[:-2] + "…"
        return text

    def caption(self, text: str, size: float, align: Literal["left", "centre"] = "left") -> None:
        """Draw a user's text across the canvas. A long one shrinks, and then is cut short."""
        while size > _MIN_TEXT_SIZE and self.text_width(text, size) > self.width:
            size -= 1
        text = self.shortened(text, size, self.width)
        self.text(_ALIGNMENTS[align] * self.width, self.height / 2, text, size=size, align=align)


def blank_image(width: int, height: int, theme: ThemeName) -> Array:
    return np.full((height, width, 3), THEMES[theme]["background"], np.uint8)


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


def missing_glyphs(text: str) -> str:
    """The characters of `text` that the font draws as an empty box."""
    box = _text_mask("\U0010ffff", 24)
    return "".join(
        each for each in dict.fromkeys(text) if np.array_equal(_text_mask(each, 24), box)
    )


@lru_cache(2048)
def _text_mask(text: str, size: int) -> Array:
    """How much of each pixel the text covers. FreeType is slow, and most texts come again."""
    font = _font(size)
    image = Image.new("L", (int(font.getlength(text)) + 1, size + size // 4))
    ImageDraw.Draw(image).text((0, image.height / 2), text, 255, font, anchor="lm")
    return np.asarray(image, np.float32)[..., None] / 255


@lru_cache(16)
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(_FONT), size, layout_engine=ImageFont.Layout.BASIC)
