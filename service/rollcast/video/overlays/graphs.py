"""Rolling graphs of the last 100 steps."""

import numpy as np

from rollcast.rollout.episode import Columns
from rollcast.video.canvas import Canvas, Colour, format_number
from rollcast.video.overlays.base import Overlay, draw_heading, draw_placeholder
from rollcast_client.types import Array

_STEPS_SHOWN = 100
_AXIS_WIDTH, _TICK_SIZE = 38, 10


class ValueOverlay(Overlay):
    """The policy's estimate of each state's value."""

    def draw(self, canvas: Canvas, history: Columns) -> None:
        _draw_graph(canvas, "Value", history.get("values"), "blue")


class RewardOverlay(Overlay):
    """The rewards that have been received so far."""

    def draw(self, canvas: Canvas, history: Columns) -> None:
        _draw_graph(canvas, "Reward", history["rewards"][: self.step.number], "green")


class PredictedRewardOverlay(Overlay):
    """The reward model's predictions."""

    needs = ("reward_model",)

    def draw(self, canvas: Canvas, history: Columns) -> None:
        _draw_graph(canvas, "Predicted reward", history.get("predicted_rewards"), "amber")


def _draw_graph(canvas: Canvas, title: str, series: Array | None, colour: Colour) -> None:
    """The range holds zero and only ever grows, so that the curve does not jump about."""
    if series is None:
        draw_placeholder(draw_heading(canvas, title), "The policy gives none.")
        return
    body = draw_heading(canvas, title, format_number(series[-1]) if len(series) else "", colour)
    low, high = float(series.min(initial=0)), float(series.max(initial=0))
    if not np.isfinite(high - low):
        draw_placeholder(body, "It is not finite.")
        return
    high = high if high > low else 1.0
    top, bottom = _TICK_SIZE / 2 + 1, body.height - _TICK_SIZE / 2 - 2
    points_per_unit = (bottom - top) / (high - low)
    zero = bottom + low * points_per_unit
    ticks = {high: top, low: bottom}
    if top + _TICK_SIZE < zero < bottom - _TICK_SIZE:
        ticks[0] = zero
    for tick, y in ticks.items():
        body.text(_AXIS_WIDTH - 4, y, format_number(tick), "muted", _TICK_SIZE, "right")
        body.region(_AXIS_WIDTH, y, body.width, 1).fill("faint" if tick == 0 else "track")
    recent = series[-_STEPS_SHOWN:]
    xs = np.linspace(_AXIS_WIDTH, body.width - 1, _STEPS_SHOWN)[: len(recent)]
    body.line(xs, zero - recent * points_per_unit, colour)
