"""Statistics of returns that a few lucky or unlucky episodes cannot swing."""

import numpy as np

from rollcast_client.types import Array

_RESAMPLES = 2000
_RESAMPLE_BATCH = 100


def interquartile_mean(returns: Array) -> Array:
    """The mean along the last axis, without the lowest and highest quarter (rounded down)."""
    count = returns.shape[-1]
    return np.asarray(np.sort(returns)[..., count // 4 : count - count // 4].mean(-1))


def bootstrap_interval(returns: Array) -> tuple[float, float]:
    """The interquartile mean's 95% percentile interval, from seeded resamples."""
    random = np.random.default_rng(0)
    estimates = [
        interquartile_mean(random.choice(returns, (_RESAMPLE_BATCH, len(returns))))
        for _ in range(_RESAMPLES // _RESAMPLE_BATCH)
    ]
    low, high = np.percentile(estimates, [2.5, 97.5]).tolist()
    return low, high
