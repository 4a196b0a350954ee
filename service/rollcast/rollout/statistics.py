"""Averages of returns, and their 95% intervals."""

from collections.abc import Iterable
from math import pi, sqrt, tan
from typing import NamedTuple

import numpy as np

from rollcast_client.types import Array

Interval = tuple[float, float] | tuple[None, None]
"""There is none for a single episode or run, which shows no spread."""

_RESAMPLES = 2000
_RESAMPLE_BATCH = 100


class _Variance(NamedTuple):
    """One independent part of an estimate's variance, and the size of the sample behind it."""

    value: float
    size: int


def interquartile_mean(returns: Array) -> Array:
    """The mean along the last axis, without the lowest and highest quarter (rounded down)."""
    count = returns.shape[-1]
    return np.asarray(np.sort(returns)[..., count // 4 : count - count // 4].mean(-1))


def bootstrap_interval(returns: Array) -> Interval:
    """The interquartile mean's percentile interval."""
    if len(returns) < 2:
        return None, None
    low, high = np.percentile(_resampled_iqms(returns), [2.5, 97.5]).tolist()
    return low, high


def mean_interval(values: Array) -> Interval:
    """Student's t interval of the mean. Of differences on shared seeds, it is the paired one."""
    if len(values) < 2:
        return None, None
    return _interval(float(values.mean()), [_variance_of_mean(values)])


def iqm_across_runs(runs: Array, minus: Array | None = None) -> tuple[float, Interval]:
    """The interquartile mean of runs' mean returns, or its lead over that of the runs `minus`.

    Both are [run, seed] returns. The bootstrap is stratified: each group's runs are resampled on
    their own. Percentiles of so few runs would be too narrow, so it gives only a standard error.
    """
    groups = [runs] if minus is None else [runs, -minus]
    scores = [group.mean(1) for group in groups]
    estimate = float(sum(map(interquartile_mean, scores)))
    if min(map(len, scores)) < 2:
        return estimate, (None, None)
    parts = [
        _Variance(float(_resampled_iqms(each).var()) * len(each) / (len(each) - 1), len(each))
        for each in scores
    ]
    if runs.shape[1] > 1:  # All runs play the same seeds, so their spread hides the seeds' luck.
        parts.append(_variance_of_mean(np.sum([group.mean(0) for group in groups], axis=0)))
    return estimate, _interval(estimate, parts)


def t_quantile(degrees: float) -> float:
    """The 97.5th percentile of Student's t, found without SciPy, which servers do not install."""
    # With t = sqrt(degrees) * tan(angle), the density is proportional to a power of the cosine.
    angles = np.linspace(0, min(pi / 2, 12 / sqrt(degrees)), 50_001)
    mass = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees - 1))
    return sqrt(degrees) * tan(np.interp(0.95 * mass[-1], mass, angles[1:]))


def _variance_of_mean(values: Array) -> _Variance:
    return _Variance(float(values.var(ddof=1)) / len(values), len(values))


def _interval(estimate: float, parts: Iterable[_Variance]) -> Interval:
    """A t interval, with Welch and Satterthwaite's degrees of freedom."""
    if not (parts := [part for part in parts if part.value]):
        return estimate, estimate
    total = sum(part.value for part in parts)
    degrees = 1 / sum((part.value / total) ** 2 / (part.size - 1) for part in parts)
    margin = t_quantile(degrees) * sqrt(total)
    return estimate - margin, estimate + margin


def _resampled_iqms(values: Array) -> Array:
    random = np.random.default_rng(0)
    batches = [
        interquartile_mean(random.choice(values, (_RESAMPLE_BATCH, len(values))))
        for _ in range(_RESAMPLES // _RESAMPLE_BATCH)
    ]
    return np.concatenate(batches)
