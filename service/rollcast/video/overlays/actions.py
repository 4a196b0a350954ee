"""The overlay that shows each decision."""

from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np

from rollcast.envs.spaces import action_labels, action_space_from_gymnasium
from rollcast.policy.spaces import ActionSpace, Box, MultiBinary
from rollcast.rollout.episode import Columns
from rollcast.video.canvas import DEEP_BLUE, FAINT, FOREGROUND, MUTED, TRACK, Canvas, format_number
from rollcast.video.overlays.base import Overlay, draw_heading
from rollcast_client.types import Array

_MIN_ROW, _MAX_ROW = 12.5, 28
_GAP, _MARK = 2, 3
_MIN_Q_BAR = 0.1


class _Row(NamedTuple):
    """One discrete action, or one element of a continuous action."""

    label: str
    number: float | None
    bar: tuple[float, float]
    """Where its bar starts and ends, from 0 to 1."""
    chosen: bool


class ActionsOverlay(Overlay):
    """A bar per action with the chosen one marked, or per element of a continuous action."""

    min_height = 148

    def draw(self, canvas: Canvas, history: Columns) -> None:
        rows, unit = self._rows({name: column[-1] for name, column in history.items()})
        body = draw_heading(canvas, "Actions", unit, MUTED)
        max_lines = int(body.height / _MIN_ROW)
        rows = _top_rows(rows, 2 * max_lines)
        if not rows:
            return
        columns = ceil(len(rows) / max_lines)
        lines = ceil(len(rows) / columns)
        width, height = (body.width + _GAP) / columns, min(body.height / lines, _MAX_ROW)
        for index, row in enumerate(rows):
            column, line = divmod(index, lines)
            gap = _GAP if height > 16 else 1
            _draw_row(body.region(column * width, line * height, width - _GAP, height - gap), row)

    @cached_property
    def _space_and_labels(self) -> tuple[ActionSpace, list[str]]:
        return action_space_from_gymnasium(self.env.action_space), action_labels(self.env)

    def _rows(self, decision: Columns) -> tuple[list[_Row], str]:
        """One decision's rows, and the unit of their numbers."""
        action, (space, labels) = decision["actions"].ravel(), self._space_and_labels
        if isinstance(space, Box):
            return _continuous_rows(action, space, labels), ""
        picks = zip(space.branches, action, strict=True)
        chosen = np.concatenate([np.arange(count) == pick for count, pick in picks])
        if (numbers := decision.get("q_values")) is not None:
            # Q values mostly differ far less than they are large, so the bars span their range.
            rank = (numbers - numbers.min()) / (np.ptp(numbers) or 1)
            lengths, unit = _MIN_Q_BAR + (1 - _MIN_Q_BAR) * rank, "Q value"
        elif (numbers := decision.get("probabilities")) is not None:
            lengths, unit = numbers, "probability"
        else:
            numbers, lengths, unit = np.full(len(chosen), None), chosen, ""
        cells = zip(labels, numbers.tolist(), lengths.tolist(), chosen.tolist(), strict=True)
        rows = [_Row(label, number, (0, end), flag) for label, number, end, flag in cells]
        if isinstance(space, MultiBinary):  # A button needs no row for being up.
            return rows[1::2], unit
        return rows, unit


def _continuous_rows(action: Array, space: Box, labels: list[str]) -> list[_Row]:
    low, high = (np.nan_to_num(bound.ravel(), posinf=1, neginf=-1) for bound in space.bounds)
    span = np.where(high > low, high - low, 1)
    zero, value = (np.clip((each - low) / span, 0, 1) for each in (0, np.nan_to_num(action)))
    bars = zip(np.minimum(zero, value).tolist(), np.maximum(zero, value).tolist(), strict=True)
    cells = zip(labels, action.tolist(), bars, strict=True)
    return [_Row(label, number, bar, True) for label, number, bar in cells]


def _top_rows(rows: list[_Row], count: int) -> list[_Row]:
    """The chosen rows and those with the longest bars, in their own order so that they stay put."""
    ranked = sorted(range(len(rows)), key=lambda index: (rows[index].chosen, rows[index].bar[1]))
    return [rows[index] for index in sorted(ranked[-count:])]


def _draw_row(canvas: Canvas, row: _Row) -> None:
    canvas.fill(TRACK)
    start, end = (_MARK + share * (canvas.width - _MARK) for share in row.bar)
    canvas.region(start, 0, end - start, canvas.height).fill(DEEP_BLUE if row.chosen else FAINT)
    if row.chosen:
        canvas.region(0, 0, _MARK, canvas.height).fill(FOREGROUND)
    size = 12 if canvas.height > 15 else 10
    number = "" if row.number is None else format_number(row.number)
    canvas.text(_MARK + 4, canvas.height / 2, row.label, size=size)
    if canvas.text_width(row.label + number, size) + _MARK + 10 < canvas.width:
        canvas.text(canvas.width - 3, canvas.height / 2, number, size=size, align="right")
