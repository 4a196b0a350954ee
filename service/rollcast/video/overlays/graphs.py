"""Rolling graphs of the last hundred steps."""

import numpy as np

from rollcast.video.canvas import AMBER, BLUE, FAINT, GREEN, MUTED, TRACK, Canvas, Colour
from rollcast.video.overlays.panel import heading, say_absent, short
from rollcast.video.readings import Readings
from rollcast_client.types import Array

_STEPS_SHOWN = 100
_AXIS_WIDTH, _TICK_SIZE = 38, 10


def draw_value(canvas: Canvas, readings: Readings) -> None:
    _draw(canvas, "Value", readings.values, BLUE)


def draw_reward(canvas: Canvas, readings: Readings) -> None:
    _draw(canvas, "Reward", readings.rewards, GREEN)


def draw_predicted_reward(canvas: Canvas, readings: Readings) -> None:
    _draw(canvas, "Predicted reward", readings.predicted_rewards, AMBER)


def _draw(canvas: Canvas, title: str, series: Array | None, colour: Colour) -> None:
    """The range holds zero and only ever grows, so that the curve does not jump about."""
    if series is None:
        say_absent(heading(canvas, title), "The policy gives none.")
        return
    body = heading(canvas, title, short(series[-1]) if len(series) else "", colour)
    low, high = float(series.min(initial=0)), float(series.max(initial=0))
    if not np.isfinite(high - low):
        say_absent(body, "It is not finite.")
        return
    high = high if high > low else 1.0
    top, bottom = _TICK_SIZE / 2 + 1, body.height - _TICK_SIZE / 2 - 2
    points_a_unit = (bottom - top) / (high - low)
    zero = bottom + low * points_a_unit
    ticks = {high: top, low: bottom}
    if top + _TICK_SIZE < zero < bottom - _TICK_SIZE:
        ticks[0] = zero
    for tick, y in ticks.items():
        body.text(_AXIS_WIDTH - 4, y, short(tick), MUTED, _TICK_SIZE, "right")
        body.part(_AXIS_WIDTH, y, body.width, 1).fill(FAINT if tick == 0 else TRACK)
    recent = series[-_STEPS_SHOWN:]
    xs = np.linspace(_AXIS_WIDTH, body.width - 1, _STEPS_SHOWN)[: len(recent)]
    body.line(xs, zero - recent * points_a_unit, colour)
