"""The zip that `model.save` writes."""

import numpy as np

from rollcast.policy.spaces import Box
from rollcast_client.types import Array
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.containers.entries import Entries
from rollcast_exporters.containers.torch_file import read_torch
from rollcast_exporters.pickled_spaces import action_space_of, observation_space_of


class SavedModel(Entries):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint.content)
        self.weights: dict[str, Array] = read_torch(
            checkpoint.content["policy.pth"], f"policy.pth in {checkpoint}", checkpoint.budget
        )
        self.observation_space = observation_space_of(self["observation_space"])
        self.action_space = action_space_of(self["action_space"])

    def shows_normalizing(self) -> bool | None:
        """Whether the last observations of training betray VecNormalize; None if they cannot."""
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
