"""The zip that Stable Baselines' `model.save` writes, with the spaces pickled in it."""

import base64
import json
from collections import UserDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.policy import spaces
from rollcast.policy.spaces import Box
from rollcast_client.files import read_file
from rollcast_client.types import Array
from rollcast_exporters.checkpoint import decode
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.archive import Archive
from rollcast_exporters.formats.unpickle import unpickle
from rollcast_exporters.preprocessing.pickled_spaces import action_space_of, observation_space_of

WEIGHTS_FILE = "policy.pth"

_UNIT_INTERVAL_SPACES = (
    spaces.Discrete(n=2),
    spaces.MultiBinary(shape=(1,)),
    Box(shape=(1,), low=0, high=1),
)


class SB3Data(UserDict[str, Any]):
    """The `data` member of a zip: JSON, in which some entries are pickles.

    An entry is decoded only when asked for, so schedules, which are bytecode, never are.
    """

    def __init__(self, members: Archive | Mapping[str, bytes], label: str = "the zip") -> None:
        super().__init__(json.loads(members["data"]))
        self._label = members.label if isinstance(members, Archive) else label

    def __getitem__(self, name: str) -> Any:
        entry = self.data[name]
        if isinstance(entry, dict) and ":serialized:" in entry:
            return unpickle(base64.b64decode(entry[":serialized:"]), f"{name} in {self._label}")
        return entry


class ModelData(UserDict[str, Any]):
    """The attributes of a Stable-Baselines3 model, saved or live, and what they show."""

    observation_space: spaces.Space
    action_space: spaces.ActionSpace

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

    def may_have_time_feature(self) -> bool:
        """Whether the last observations of training allow that their last element is the time.

        The last of two actions has the same bounds, but never lies between them.
        """
        is_normalized = self.used_vec_normalize()
        is_off_policy = "buffer_size" in self
        # An on-policy algorithm's raw copy is from the first step of training.
        raw = self.get("_last_original_obs" if is_normalized else "_last_obs")
        could_be_action = self.action_space in _UNIT_INTERVAL_SPACES
        if not isinstance(raw, np.ndarray):
            return not could_be_action
        last = raw.reshape(len(raw), -1)[:, -1]
        if not ((last > 0) & (last <= 1)).all():
            return False
        starts = True if is_normalized else self.get("_last_episode_starts")
        if not is_off_policy and starts is not None:
            return bool(((last == 1) == starts).all())
        return not could_be_action or bool((last < 1).any())


class SavedModel(SB3Data, ModelData):
    """A Stable-Baselines3 zip, whole or unpacked: its settings, its weights and its spaces."""

    weights: dict[str, Array]

    def __init__(self, context: ExportContext) -> None:
        checkpoint = context.checkpoint
        if isinstance(checkpoint.content, Archive):
            super().__init__(checkpoint.content)
            data, label = checkpoint.content[WEIGHTS_FILE], f"{WEIGHTS_FILE} in {checkpoint}"
            self.weights = decode(data, label, checkpoint.size_limit)[1]
        else:
            file = context.read(checkpoint.path.with_name("data"))
            checkpoint.size_limit.spend(file.stat().st_size, str(file))
            super().__init__({"data": read_file(file)}, str(file))
            self.weights = checkpoint.content
        self.observation_space = observation_space_of(self["observation_space"])
        self.action_space = action_space_of(self["action_space"])


def is_unpacked(path: Path) -> bool:
    """Whether a file is the weights of a Stable-Baselines3 zip that was unpacked into a folder."""
    return path.name == WEIGHTS_FILE and path.with_name("data").is_file()
