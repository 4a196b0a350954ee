"""A bar for each action that the agent weighed, with the chosen one marked."""

from collections.abc import Sequence
from math import ceil

from rollcast.video.canvas import DEEP_BLUE, FAINT, INK, MUTED, TRACK, Canvas
from rollcast.video.overlays.panel import heading, short
from rollcast.video.readings import Choice, Readings

_MIN_ROW, _MAX_ROW = 12.5, 28
_GAP, _MARK = 2, 3


def draw(canvas: Canvas, readings: Readings) -> None:
    body = heading(canvas, "Actions", readings.choice_unit, MUTED)
    most_rows = int(body.height / _MIN_ROW)
    choices = _foremost(readings.choices, 2 * most_rows)
    if not choices:
        return
    columns = ceil(len(choices) / most_rows)
    rows = ceil(len(choices) / columns)
    width, height = (body.width + _GAP) / columns, min(body.height / rows, _MAX_ROW)
    for index, choice in enumerate(choices):
        column, row = divmod(index, rows)
        gap = _GAP if height > 16 else 1
        _draw_row(body.part(column * width, row * height, width - _GAP, height - gap), choice)


def _foremost(choices: Sequence[Choice], count: int) -> list[Choice]:
    """In their own order, so that rows stay put."""
    by_weight = sorted(range(len(choices)), key=lambda i: (choices[i].chosen, choices[i].bar[1]))
    return [choices[index] for index in sorted(by_weight[-count:])]


def _draw_row(row: Canvas, choice: Choice) -> None:
    row.fill(TRACK)
    start, end = (_MARK + share * (row.width - _MARK) for share in choice.bar)
    row.part(start, 0, end - start, row.height).fill(DEEP_BLUE if choice.chosen else FAINT)
    if choice.chosen:
        row.part(0, 0, _MARK, row.height).fill(INK)
    size = 12 if row.height > 15 else 10
    number = "" if choice.number is None else short(choice.number)
    row.text(_MARK + 4, row.height / 2, choice.name, size=size)
    if row.text_width(choice.name + number, size) + _MARK + 10 < row.width:
        row.text(row.width - 3, row.height / 2, number, size=size, align="right")
