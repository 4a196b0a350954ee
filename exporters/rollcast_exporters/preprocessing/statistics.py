"""Saved observation statistics as a pipeline step."""

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.transforms import Normalize
from rollcast_client.files import read_file
from rollcast_client.types import Array
from rollcast_exporters.checkpoint import decode
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.placeholder import attributes


def given_statistics(context: ExportContext) -> Normalize | None:
    """Those that the user saved apart from the checkpoint: `mean` and `var`, in any container."""
    if not (path := context.named_file("statistics")):
        return None
    _, content = decode(read_file(path), str(path), context.checkpoint.size_limit)
    match attributes(content) or content:
        case {"mean": mean, "var": variance}:
            return normalizer(mean, variance)
    raise InvalidInputError(f"{path} should hold a `mean` and a `var`, but does not.")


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
