"""The zip that Stable Baselines' `model.save` writes, with the spaces pickled in it."""

import base64
import json
from collections import UserDict
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.envs.spaces import action_space_from_gymnasium
from rollcast.errors import InvalidInputError
from rollcast.policy import spaces
from rollcast.policy.spaces import Box
from rollcast_client.types import Array
from rollcast_exporters.checkpoint import Checkpoint, decode
from rollcast_exporters.formats.archive import Archive
from rollcast_exporters.formats.placeholder import attributes, class_name, origin_of
from rollcast_exporters.formats.unpickle import unpickle


class SB3Data(UserDict[str, Any]):
    """The `data` member of a zip: JSON, in which some entries are pickles.

    An entry is decoded only when asked for, so schedules, which are bytecode, never are.
    """

    def __init__(self, archive: Archive) -> None:
        super().__init__(json.loads(archive["data"]))
        self._label = archive.label

    def __getitem__(self, name: str) -> Any:
        entry = self.data[name]
        if isinstance(entry, dict) and ":serialized:" in entry:
            return unpickle(base64.b64decode(entry[":serialized:"]), f"{name} in {self._label}")
        return entry


class SavedModel(SB3Data):
    """A Stable-Baselines3 zip: its settings, its weights and its spaces."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint.content)
        data, label = checkpoint.content["policy.pth"], f"policy.pth in {checkpoint}"
        self.weights: dict[str, Array] = decode(data, label, checkpoint.size_limit)[1]
        self.observation_space = observation_space_of(self["observation_space"])
        self.action_space = action_space_of(self["action_space"])

    def used_vec_normalize(self) -> bool | None:
        """Whether the last observations of training show VecNormalize; None if they cannot."""
        seen, raw = self.get("_last_obs"), self.get("_last_original_obs")
        if seen is None:
            return None
        if "buffer_size" not in self:  # On-policy algorithms keep a raw copy only under it.
            return raw is not None
        space = self.observation_space
        if isinstance(space, Box) and raw is not None and np.shape(seen)[1:] == space.shape:
            low, high = space.bounds
            in_bounds = [((low - 1e-5 <= x) & (x <= high + 1e-5)).all() for x in (seen, raw)]
            if in_bounds == [False, True]:
                return True
        return None


def observation_space_of(pickled: object) -> spaces.Space:
    """The observation space that any version of gym or Gymnasium pickled."""
    if class_name(pickled) != "Dict":
        return action_space_of(pickled)
    children = attributes(pickled)["spaces"]
    return spaces.Dict(spaces={key: action_space_of(child) for key, child in children.items()})


def action_space_of(pickled: object) -> spaces.ActionSpace:
    """The action space that any version of gym or Gymnasium pickled."""
    found = attributes(pickled)
    match class_name(pickled):
        case "Box":
            low, high = np.asarray(found["low"]), np.asarray(found["high"])
            dtype = found["dtype"].dtype.name if "dtype" in found else "float32"
            return spaces.Box.between(low, high, dtype)
        case "Discrete":
            space = gym.spaces.Discrete(int(found["n"]), start=int(found.get("start", 0)))
            return action_space_from_gymnasium(space)
        case "MultiDiscrete":
            branches = gym.spaces.MultiDiscrete(np.asarray(found["nvec"]), start=found.get("start"))
            return action_space_from_gymnasium(branches)
        case "MultiBinary":
            return spaces.MultiBinary(shape=tuple(np.atleast_1d(found["n"]).tolist()))
    raise InvalidInputError(
        f"The space {origin_of(pickled) or pickled} is not supported. "
        "These are: Box, Discrete, MultiDiscrete, MultiBinary, and one level of Dict over them."
    )
