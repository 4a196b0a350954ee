"""Finding out whether an agent trained under VecNormalize, and with which statistics."""

from pathlib import Path
from typing import NamedTuple

from rollcast.errors import InvalidInputError
from rollcast.policy.transforms import Normalize
from rollcast_client.files import read_file
from rollcast_client.types import OBSERVATION
from rollcast_exporters.containers.standin import attributes, class_name
from rollcast_exporters.containers.unpickle import unpickle
from rollcast_exporters.context import Context
from rollcast_exporters.statistics import normalizer
from rollcast_exporters.zoo.run import Run


class Statistics(NamedTuple):
    shape: tuple[int, ...]
    step: Normalize


def find_statistics(
    run: Run, shows_normalizing: bool | None, context: Context
) -> dict[str, Statistics]:
    """By observation name. Refuses an agent that needs statistics which are not there."""
    named = context.named_file("statistics")
    path = named or run.statistics
    needed = True if named else shows_normalizing if run.normalizes is None else run.normalizes
    if needed is None and not path:
        needed = context.assume("normalize", False, "no statistics lie beside the checkpoint")
    if not context.setting("normalize", needed is not False):
        return {}
    if not path:
        raise InvalidInputError(
            f"{context.checkpoint} was trained under VecNormalize, but its vecnormalize.pkl is "
            "missing, as is any obs_rms.pkl, and it would play badly without. Put it beside the "
            "checkpoint or give --set statistics=FILE; if only rewards were normalised, "
            "--set normalize=false."
        )
    return _read(context.read(path))


def _read(path: Path) -> dict[str, Statistics]:
    pickled = unpickle(read_file(path), str(path))
    found = attributes(pickled)
    if "mean" in found:  # Stable Baselines 2 saved the running statistics alone.
        return {
            OBSERVATION: Statistics(found["mean"].shape, normalizer(found["mean"], found["var"]))
        }
    if "norm_obs" not in found:
        kind = class_name(pickled) or type(pickled).__name__
        raise InvalidInputError(f"{path} holds a {kind}, not a saved VecNormalize.")
    if not found["norm_obs"]:
        return {}
    running = (
        found["obs_rms"] if isinstance(found["obs_rms"], dict) else {OBSERVATION: found["obs_rms"]}
    )
    return {
        key: Statistics(
            moments["mean"].shape,
            normalizer(
                moments["mean"], moments["var"], epsilon=found["epsilon"], clip=found["clip_obs"]
            ),
        )
        for key in found.get("norm_obs_keys") or running
        for moments in [attributes(running[key])]
    }
