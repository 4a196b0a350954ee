"""Plots of a result: its sweep, its learning curves, or else its returns."""

from collections.abc import Sequence
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.local.curves import Curves
from rollcast.local.policies import needs_export_extra
from rollcast.rendering.result import Result, SweepPoint
from rollcast.rendering.spec import value_text
from rollcast_client.files import atomic_write, check_writable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def check_plot(path: Path) -> None:
    """Refuse a plot that could not be written, before any episode is played."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidInputError(f"--plot writes .png, .svg or .pdf, so it cannot write {path}.")
    with needs_export_extra("--plot"):
        import matplotlib  # noqa: F401
    check_writable(path)


def draw(result: Result, curves: Curves) -> "Figure":
    """Draw the plot that fits the result."""
    with needs_export_extra("A plot"):
        from matplotlib import rc_context
        from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}):  # A name may have dollar signs.
        axes = (figure := Figure((7, 4), layout="constrained")).subplots()
        axes.spines[["top", "right"]].set_visible(False)
        if result.sweep:
            _draw_sweep(axes, result.sweep)
        elif curves:
            _draw_curves(axes, curves, result)
        else:
            _draw_returns(axes, result)
            figure.set_figheight(min(1.2 + 0.6 * len(result.groups or result.ranking), 40))
    return figure


def save_plot(figure: "Figure", path: Path) -> None:
    """Write a figure in the format that the path's suffix names."""
    with atomic_write(path) as temp_file:
        figure.savefig(temp_file, format=path.suffix[1:].lower(), dpi=150)


def _draw_sweep(axes: "Axes", sweep: Sequence[SweepPoint]) -> None:
    is_numeric = all(type(point.value) in (int, float) for point in sweep)
    lines: dict[str, Artist] = {}
    for policy in dict.fromkeys(point.policy for point in sweep):
        points: list[tuple[Any, ...]] = [
            (p.value if is_numeric else value_text(p.value), p.mean, p.mean_low, p.mean_high)
            for p in sweep
            if p.policy == policy
        ]
        lines[policy] = _line(axes, sorted(points) if is_numeric else points, f"C{len(lines)}")
    if all(type(point.value) is int for point in sweep):
        axes.locator_params(axis="x", integer=True)
    axes.set(xlabel=sweep[0].field, ylabel=_return_label("mean return", sweep[0].episodes))
    axes.legend(lines.values(), lines, frameon=False)


def _draw_curves(axes: "Axes", curves: Curves, result: Result) -> None:
    sizes = {group.name: len(group.runs) for group in result.groups}
    lines: dict[str, Artist] = {}
    for index, (label, points) in enumerate(curves.items()):
        text = f"{label} (IQM of {sizes[label]} runs)" if sizes.get(label, 1) > 1 else label
        if points[0].step is None:
            lines[text] = axes.axhline(points[0].score, color=f"C{index}", linestyle="--")
        else:
            lines[text] = _line(axes, points, f"C{index}")
    axes.set(xlabel="training step", ylabel=_return_label("return", result.summary.episodes))
    axes.legend(lines.values(), lines, frameon=False)


def _draw_returns(axes: "Axes", result: Result) -> None:
    """A dot for each episode, or for each run of a group, beside the estimate and its interval."""
    if result.groups:
        means = {each.policy: each.mean for each in result.ranking}
        dots = {group.name: [means[run] for run in group.runs] for group in result.groups}
        estimates = [(each.iqm, each.iqm_low, each.iqm_high) for each in result.groups]
        axes.set_xlabel("each run's mean return, and their IQM with its 95% interval")
    else:
        dots = {each.policy: [] for each in result.ranking}
        for episode in result.episodes:
            dots[episode.policy].append(episode.episode_return)
        estimates = [(each.mean, each.mean_low, each.mean_high) for each in result.ranking]
        axes.set_xlabel("each episode's return, and their mean with its 95% interval")
    for row, (values, (centre, low, high)) in enumerate(zip(dots.values(), estimates, strict=True)):
        offsets = np.random.default_rng(0).uniform(-0.2, 0, len(values))
        axes.scatter(values, row + offsets, s=14, alpha=0.4, color=f"C{row}", linewidths=0)
        axes.plot([centre], [row + 0.15], "o", color=f"C{row}")
        axes.plot(_numbers([low, high]), [row + 0.15] * 2, color=f"C{row}", linewidth=2)
    axes.set_yticks(range(len(dots)), list(dots))
    axes.set_ylim(len(dots) - 0.5, -0.5)


def _line(axes: "Axes", points: Sequence[tuple[Any, ...]], color: str) -> "Artist":
    xs, scores, lows, highs = zip(*points, strict=True)
    shade = axes.fill_between if len(points) > 1 else axes.vlines
    shade(xs, _numbers(lows), _numbers(highs), alpha=0.2, color=color, linewidth=len(points) == 1)
    return axes.plot(xs, scores, marker="o", color=color)[0]


def _numbers(values: Sequence[float | None]) -> list[float]:
    return [nan if value is None else value for value in values]


def _return_label(what: str, episodes: int) -> str:
    return f"{what} over {episodes} episodes, with 95% interval" if episodes > 1 else "return"
