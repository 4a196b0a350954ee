"""Statistics of returns that a few lucky or unlucky episodes cannot swing."""

import numpy as np

from rollcast_client.types import Array

_RESAMPLES = 2000
_RESAMPLES_AT_ONCE = 100


def interquartile_mean(scores: Array) -> Array:
    """Along the last axis, without its lowest and highest quarter, rounded down."""
    count = scores.shape[-1]
    return np.asarray(np.sort(scores)[..., count // 4 : count - count // 4].mean(-1))


def bootstrap_interval(scores: Array) -> tuple[float, float]:
    """The interquartile mean's 95% percentile interval. The same scores give the same interval."""
    random = np.random.default_rng(0)
    estimates = [
        interquartile_mean(random.choice(scores, (_RESAMPLES_AT_ONCE, len(scores))))
        for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE)
    ]
    low, high = np.percentile(estimates, [2.5, 97.5]).tolist()
    return low, high
