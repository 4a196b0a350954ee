"""Observation statistics: whether a policy needs them, and reading them from a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.transforms import Normalize
from rollcast_client.types import OBSERVATION, Array
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.placeholder import attributes


@dataclass(frozen=True)
class Normalization:
    """What an importer knows about the normalisation of observations."""

    statistics: Normalize | Path | None = None
    """The statistics that it found in the checkpoint, or the side file that holds them."""
    used: bool | None = False
    """Whether training normalised. With None, statistics apply if there are any."""
    assumption: str = "the checkpoint holds no statistics"
    """The reason to give if `used` is None and there are no statistics."""
    refusal: str = "the statistics were not saved"
    """The reason to give if `used` is true and there are no statistics."""


class Statistics(NamedTuple):
    """A normalisation step, and the shape of the observations that it was measured on."""

    shape: tuple[int, ...]
    step: Normalize

    def fits(self, shape: tuple[int, ...]) -> bool:
        return shape in (self.shape, (len(self.step.mean),))


def load_statistics(context: ExportContext, known: Normalization) -> dict[str, Statistics]:
    """The statistics to apply, by observation key. A policy that lacks its own is refused."""
    named = context.named_file("statistics")
    found, used = named or known.statistics, True if named else known.used
    if used is None and not found:
        used = context.assume("normalize", False, known.assumption)
    if not context.setting("normalize", used is not False):
        if found and "normalize" not in context.overrides:
            context.note(
                "The statistics with the checkpoint are left out, since training did not "
                "normalise observations. To apply them, --set normalize=true."
            )
        return {}
    if not found:
        raise InvalidInputError(
            f"{context.checkpoint} was trained on normalised observations, but {known.refusal}, "
            "and it would play badly without. Give --set statistics=FILE (a saved VecNormalize, "
            "or `mean` and `var` in an .npz or a pickle); if observations were not normalised, "
            "--set normalize=false."
        )
    if isinstance(found, Normalize):
        return {OBSERVATION: Statistics((len(found.mean),), found)}
    return statistics_in(context.read_data(found), found)


def normalizer(
    mean: Array, variance: Array, *, epsilon: float = 1e-8, clip: float | None = 10.0
) -> Normalize:
    """A normalisation step. The defaults are VecNormalize's, which most frameworks copied."""
    mean = np.asarray(mean, float).ravel()
    deviation = np.sqrt(np.asarray(variance, float).ravel() + epsilon)
    if not (np.isfinite(mean).all() and np.isfinite(deviation).all()):
        raise InvalidInputError("The saved normalisation statistics hold a NaN or an infinity.")
    return Normalize(
        mean=tuple(mean.tolist()),
        deviation=tuple(deviation.tolist()),
        clip=clip if clip and np.isfinite(clip) else None,
    )


def statistics_in(content: Any, path: Path) -> dict[str, Statistics]:
    """The statistics in the content of the file at `path`, by observation key."""
    match saved := attributes(content) or content:
        case {"mean": _, "var": _}:
            return {OBSERVATION: _statistics(saved)}
        case {"norm_obs": enabled} if not enabled:
            return {}
        case {"obs_rms": running, "epsilon": epsilon, "clip_obs": clip}:
            by_key = running if isinstance(running, dict) else {OBSERVATION: running}
            return {
                key: _statistics(attributes(by_key[key]), epsilon=epsilon, clip=clip)
                for key in saved.get("norm_obs_keys") or by_key
            }
    raise InvalidInputError(f"{path} holds neither a saved VecNormalize nor a `mean` and a `var`.")


def _statistics(moments: dict[str, Any], **options: float) -> Statistics:
    mean = moments["mean"]
    return Statistics(np.shape(mean), normalizer(mean, moments["var"], **options))
