"""Score against training step."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.cli.sources import export_extra
from rollcast.cli.terminal import print_table
from rollcast.errors import InvalidInputError
from rollcast_client.files import atomic_write, check_writable

if TYPE_CHECKING:
    from rollcast.rendering.result import Summary

Steps = Mapping[str, int | None]

_BAR_WIDTH = 40


def check_plottable(path: Path, steps: Steps) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidInputError(f"--plot writes .png, .svg or .pdf, so it cannot write {path}.")
    if all(step is None for step in steps.values()):
        raise InvalidInputError("--plot needs checkpoints with a step in their names.")
    with export_extra("--plot"):
        import matplotlib  # noqa: F401
    check_writable(path)


def print_curve(steps: Steps, ranking: Sequence["Summary"]) -> None:
    if len(points := _points(steps, ranking)) < 2:
        return
    means = [summary.mean for _, summary in points]
    low, high = min(0, *means), max(means)
    bars = ["#" * round(_BAR_WIDTH * (mean - low) / (high - low or 1)) for mean in means]
    rows = [
        [f"{step:,}", f"{s.mean:.5g}", bar] for (step, s), bar in zip(points, bars, strict=True)
    ]
    print()
    print_table([["step", "mean", ""], *rows])


def save_curve(path: Path, steps: Steps, ranking: Sequence["Summary"]) -> None:
    """A policy with no step, such as `random`, is a level line."""
    from matplotlib.figure import Figure

    xs, summaries = zip(*_points(steps, ranking), strict=True)
    axes = (figure := Figure((7, 4), layout="constrained")).subplots()
    lows, highs = [each.min for each in summaries], [each.max for each in summaries]
    axes.fill_between(xs, lows, highs, alpha=0.15, label="lowest to highest")
    axes.plot(xs, [each.mean for each in summaries], marker="o", label="mean")
    for n, each in enumerate(each for each in ranking if steps.get(each.policy) is None):
        axes.axhline(each.mean, color=f"C{n + 1}", linestyle="--", label=each.policy)
    axes.set(xlabel="training step", ylabel=f"return over {summaries[0].episodes} episodes")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with atomic_write(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=150)


def _points(steps: Steps, ranking: Sequence["Summary"]) -> list[tuple[int, "Summary"]]:
    known = [(step, each) for each in ranking if (step := steps.get(each.policy)) is not None]
    return sorted(known, key=lambda point: point[0])
