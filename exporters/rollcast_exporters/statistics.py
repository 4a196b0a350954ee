"""Saved observation statistics as a pipeline step."""

import numpy as np

from rollcast.agents import Array
from rollcast.errors import InvalidInputError
from rollcast.policy.steps import Normalize


def normalizer(
    mean: Array, variance: Array, *, epsilon: float = 1e-8, clip: float | None = 10.0
) -> Normalize:
    """The defaults are VecNormalize's, which every framework here has copied."""
    mean = np.asarray(mean, float).ravel()
    deviation = np.sqrt(np.asarray(variance, float).ravel() + epsilon)
    if not (np.isfinite(mean).all() and np.isfinite(deviation).all()):
        raise InvalidInputError("The saved normalisation statistics hold a NaN or an infinity.")
    return Normalize(
        mean=tuple(mean.tolist()),
        deviation=tuple(deviation.tolist()),
        clip=clip if clip and np.isfinite(clip) else None,
    )
