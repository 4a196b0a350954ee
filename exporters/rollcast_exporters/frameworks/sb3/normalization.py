"""Finding out whether an agent trained under VecNormalize, and with which statistics."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollcast.agents import OBSERVATION
from rollcast.errors import InvalidInputError
from rollcast.files import read_file
from rollcast.policy.spaces import Box
from rollcast.policy.steps import Normalize
from rollcast_exporters.containers.standin import attributes, class_name
from rollcast_exporters.containers.unpickle import unpickle
from rollcast_exporters.context import Context
from rollcast_exporters.frameworks.sb3.run import Run
from rollcast_exporters.frameworks.sb3.saved import SavedModel
from rollcast_exporters.statistics import normalizer


class Statistics(NamedTuple):
    shape: tuple[int, ...]
    step: Normalize


def find_statistics(saved: SavedModel, run: Run, context: Context) -> dict[str, Statistics]:
    """By observation name. Refuses an agent that needs statistics which are not there."""
    named = context.setting("vecnormalize", "")
    path = Path(named) if named else run.statistics
    needed = True if named else run.normalizes
    if needed is None:
        needed = _traces_of_normalizing(saved)
    if needed is None and not path:
        needed = context.assume("normalize", False, "no statistics lie beside the checkpoint")
    if not context.setting("normalize", needed is not False):
        return {}
    if not path:
        raise InvalidInputError(
            f"{context.checkpoint} was trained under VecNormalize, but its vecnormalize.pkl is "
            "missing, and it would play badly without. Put the file beside it or give --set "
            "vecnormalize=FILE; if only rewards were normalised, --set normalize=false."
        )
    if named:
        context.overrides["vecnormalize"] = path.name  # Keep local paths out of the manifest.
    return _read(context.read(path))


def _traces_of_normalizing(saved: SavedModel) -> bool | None:
    """What the last observations of training give away; None if they are inconclusive."""
    seen, raw = saved.get("_last_obs"), saved.get("_last_original_obs")
    if seen is None:
        return None
    if not saved.is_off_policy:  # These keep a raw copy only under VecNormalize.
        return raw is not None
    space = saved.observation_space
    if isinstance(space, Box) and raw is not None and np.shape(seen)[1:] == space.shape:
        low, high = space.bounds
        in_bounds = [((low - 1e-5 <= x) & (x <= high + 1e-5)).all() for x in (seen, raw)]
        if in_bounds == [False, True]:
            return True
    return None


def _read(path: Path) -> dict[str, Statistics]:
    pickled = unpickle(read_file(path), str(path))
    found = attributes(pickled)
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
