"""The overlay that shows each decision."""

from collections.abc import Sequence

import numpy as np

from rollcast.envs.spaces import action_space_from_gymnasium
from rollcast.policy.spaces import Box, MultiBinary
from rollcast.rollout.episode import Columns
from rollcast.video.bars import Row, draw_rows
from rollcast.video.canvas import Canvas, format_number
from rollcast.video.overlays.base import EpisodeContext, Overlay, Step, draw_heading
from rollcast_client.types import Array

_MIN_Q_BAR = 0.1


class ActionsOverlay(Overlay):
    """A bar per action with the chosen one marked, or per element of a continuous action."""

    min_height = 148

    def __init__(self, context: EpisodeContext) -> None:
        super().__init__(context)
        self._space = action_space_from_gymnasium(context.env.action_space)

    def observe(self, step: Step) -> None:
        if not step.is_last:
            self._mask = step.mask

    def draw(self, canvas: Canvas, history: Columns) -> None:
        rows, unit = self._rows({name: column[-1] for name, column in history.items()})
        draw_rows(draw_heading(canvas, "Actions", unit), rows, max_columns=2)

    def _rows(self, decision: Columns) -> tuple[list[Row], str]:
        """One decision's rows, and the unit of their numbers."""
        action, space, labels = decision["actions"].ravel(), self._space, self.context.names.actions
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
            lengths, unit = chosen, ""
        notes = [""] * len(chosen) if numbers is None else map(format_number, numbers.tolist())
        cells = zip(labels, notes, lengths.tolist(), chosen.tolist(), strict=True)
        rows = [
            Row(label, note, (0, end), "blue_bar" if is_chosen else "faint", is_chosen)
            for label, note, end, is_chosen in cells
        ]
        if self._mask is not None and self._mask.size == len(rows):
            for index in np.flatnonzero(self._mask == 0).tolist():
                rows[index] = rows[index]._replace(note="masked", bar=(0, 0), is_struck=True)
        if isinstance(space, MultiBinary):  # A button needs no row for being up.
            return rows[1::2], unit
        return rows, unit


def _continuous_rows(action: Array, space: Box, labels: Sequence[str]) -> list[Row]:
    low, high = (np.nan_to_num(bound.ravel(), posinf=1, neginf=-1) for bound in space.bounds)
    span = np.where(high > low, high - low, 1)
    zero, value = (np.clip((each - low) / span, 0, 1) for each in (0, np.nan_to_num(action)))
    bars = zip(np.minimum(zero, value).tolist(), np.maximum(zero, value).tolist(), strict=True)
    cells = zip(labels, action.tolist(), bars, strict=True)
    return [Row(label, format_number(number), bar, is_marked=True) for label, number, bar in cells]
