"""Bar charts: labelled rows, or upright bars for many numbers."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from rollcast.video.canvas import Canvas, Colour, format_number
from rollcast_client.types import Array

_MIN_ROW, _MAX_ROW = 12.5, 28
_GAP, _MARK, _MIN_LABEL = 2, 3, 100
_MAX_UPRIGHT_BARS = 110


class Row(NamedTuple):
    """One labelled bar."""

    label: str
    note: str
    bar: tuple[float, float]
    """Where the bar starts and ends, from 0 to 1."""
    colour: Colour = "blue_bar"
    is_marked: bool = False
    is_struck: bool = False


def row_capacity(canvas: Canvas) -> int:
    """How many rows fit in one column."""
    return int(canvas.height / _MIN_ROW)


def signed_rows(labels: Sequence[str], numbers: Array, lengths: Array) -> list[Row]:
    """Rows whose bars start in the middle. `lengths` go from -1 to 1."""
    cells = zip(labels, numbers.tolist(), (np.nan_to_num(lengths) / 2 + 0.5).tolist(), strict=True)
    return [
        Row(label, format_number(number), (min(end, 0.5), max(end, 0.5)))
        for label, number, end in cells
    ]


def draw_rows(canvas: Canvas, rows: Sequence[Row], max_columns: int = 1) -> None:
    """Draw the rows that fit: the marked ones and the longest, in their own order."""
    if not (max_lines := row_capacity(canvas)) or not rows:
        return
    ranked = sorted(range(len(rows)), key=lambda index: (rows[index].is_marked, rows[index].bar[1]))
    shown = [rows[index] for index in sorted(ranked[-max_columns * max_lines :])]
    columns = ceil(len(shown) / max_lines)
    lines = ceil(len(shown) / columns)
    width, height = (canvas.width + _GAP) / columns, min(canvas.height / lines, _MAX_ROW)
    gap, size = (_GAP, 12) if height > 17 else (1, 10)
    for index, row in enumerate(shown):
        column, line = divmod(index, lines)
        cell = canvas.region(column * width, line * height, width - _GAP, height - gap)
        _draw_row(cell, row, size)


def _draw_row(canvas: Canvas, row: Row, size: int) -> None:
    canvas.fill("surface" if row.is_struck else "track")
    start, end = (_MARK + share * (canvas.width - _MARK) for share in row.bar)
    canvas.region(start, 0, end - start, canvas.height).fill(row.colour)
    if row.is_marked:
        canvas.region(0, 0, _MARK, canvas.height).fill("text")
    middle = canvas.height / 2
    colour: Colour = "muted" if row.is_struck else "text"
    room, note = canvas.width - _MARK - 10, canvas.text_width(row.note, size)
    has_note = room - note >= min(canvas.text_width(row.label, size), _MIN_LABEL)
    label = canvas.shortened(row.label, size, room - note * has_note)
    canvas.text(_MARK + 4, middle, label, colour, size)
    if row.is_struck:
        canvas.region(_MARK + 4, middle, canvas.text_width(label, size), 1).fill(colour)
    if has_note:
        canvas.text(canvas.width - 3, middle, row.note, colour, size, "right")


def draw_upright_bars(canvas: Canvas, lengths: Array) -> None:
    """Draw numbers from -1 to 1. If they are many, a bar shows the largest of its neighbours."""
    shown, middle = lengths, canvas.height / 2
    if (merged := ceil(len(shown) / _MAX_UPRIGHT_BARS)) > 1:
        groups = np.pad(shown, (0, -len(shown) % merged)).reshape(-1, merged)
        shown = groups[np.arange(len(groups)), np.abs(groups).argmax(1)]
    width = canvas.width / len(shown)
    canvas.region(0, middle, canvas.width, 1).fill("faint")
    for index, length in enumerate((shown * middle).tolist()):
        left, top = (index + 0.15) * width, middle - max(length, 0)
        canvas.region(left, top, 0.7 * width, abs(length)).fill("blue")
