"""The return of a run's checkpoints against their training step."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import Field

from rollcast.errors import InvalidInputError
from rollcast.local.policies import needs_export_extra
from rollcast.rendering.result import Result, Summary
from rollcast_client.files import atomic_write, check_writable


class EvalResult(Result):
    """A job's result, with the learning curve of those policies that have a training step."""

    learning_curve: list[tuple[int, Summary]] = Field(exclude=True)
    """Each step and its policy's summary, in the order of training."""

    @classmethod
    def with_steps(cls, result: Result, steps: Sequence[int | None]) -> Self:
        """Add the curve to `result`, given each policy's step in the job's order."""
        names = dict.fromkeys(episode.policy for episode in result.episodes)
        step_of = dict(zip(names, steps, strict=True))
        points = [(step_of[each.policy], each) for each in result.ranking]
        known = [(step, summary) for step, summary in points if step is not None]
        return cls(**dict(result), learning_curve=sorted(known, key=lambda point: point[0]))


def check_plot(path: Path, steps: Sequence[int | None]) -> None:
    """Refuse a plot that `save_plot` could not write, before any episode is played."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidInputError(f"--plot writes .png, .svg or .pdf, so it cannot write {path}.")
    if all(step is None for step in steps):
        raise InvalidInputError("--plot needs checkpoints with a step in their names.")
    with needs_export_extra("--plot"):
        import matplotlib  # noqa: F401
    check_writable(path)


def save_plot(path: Path, result: EvalResult) -> None:
    """Plot the learning curve. A policy with no step, such as `random`, is a horizontal line."""
    from matplotlib.figure import Figure

    steps, summaries = zip(*result.learning_curve, strict=True)
    axes = (figure := Figure((7, 4), layout="constrained")).subplots()
    lows, highs = [each.min for each in summaries], [each.max for each in summaries]
    axes.fill_between(steps, lows, highs, alpha=0.15, label="lowest to highest")
    axes.plot(steps, [each.mean for each in summaries], marker="o", label="mean")
    for n, baseline in enumerate(each for each in result.ranking if each not in summaries):
        axes.axhline(baseline.mean, color=f"C{n + 1}", linestyle="--", label=baseline.policy)
    axes.set(xlabel="training step", ylabel=f"return over {summaries[0].episodes} episodes")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with atomic_write(path) as temp_file:
        figure.savefig(temp_file, format=path.suffix[1:].lower(), dpi=150)
