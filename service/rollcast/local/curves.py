"""Learning curves: the return of runs' checkpoints against their training step."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rollcast.local.inputs import Run
from rollcast.rendering.result import Result
from rollcast.rollout.statistics import iqm_across_runs, mean_interval
from rollcast_client.types import Array


class CurvePoint(NamedTuple):
    """One run's mean return, or the interquartile mean of several runs', with its 95% interval."""

    step: int | None
    score: float
    low: float | None
    high: float | None


Curves = dict[str, list[CurvePoint]]


def learning_curves(runs: Mapping[str, Sequence[Run]], result: Result) -> Curves:
    """A curve for each label, or none at all if nothing was played at more than one step.

    A policy with no step, such as `random`, has one point whose step is None.
    """
    steps = {label: _shared_steps(group) for label, group in runs.items()}
    if result.sweep or all(len(each) < 2 for each in steps.values()):
        return {}
    returns: dict[str, list[float]] = {}
    for episode in result.episodes:
        returns.setdefault(episode.policy, []).append(episode.episode_return)
    return {
        label: [
            _point(step, np.array([returns[_latest(run, step)] for run in group]))
            for step in steps[label] or [None]
        ]
        for label, group in runs.items()
    }


def _shared_steps(group: Sequence[Run]) -> Sequence[int | None]:
    """Every step at which a run has a checkpoint, from when all have one until the first ends."""
    steps = [[entry.step for entry in run if entry.step is not None] for run in group]
    if not all(steps):
        return []
    first, last = max(each[0] for each in steps), min(each[-1] for each in steps)
    return sorted({step for each in steps for step in each if first <= step <= last})


def _latest(run: Run, step: int | None) -> str:
    """Runs may save at different steps, so each stands at its latest checkpoint."""
    reached = [each for each in run if step is None or (each.step or 0) <= step]
    return reached[-1].name


def _point(step: int | None, runs: Array) -> CurvePoint:
    if len(runs) == 1:
        return CurvePoint(step, float(runs.mean()), *mean_interval(runs[0]))
    score, interval = iqm_across_runs(runs)
    return CurvePoint(step, score, *interval)
