"""The zip that `model.save` writes."""

import base64
import json
from typing import Any

from rollcast.agents import Array
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.containers.torch_file import read_torch
from rollcast_exporters.containers.unpickle import unpickle
from rollcast_exporters.pickled_spaces import action_space_of, observation_space_of


class SavedModel:
    """Entries are decoded only when asked for, so schedules, which are bytecode, never are."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._label = str(checkpoint)
        self._entries: dict[str, Any] = json.loads(checkpoint.content["data"])
        self.weights: dict[str, Array] = read_torch(
            checkpoint.content["policy.pth"], f"policy.pth in {checkpoint}", checkpoint.budget
        )
        self.observation_space = observation_space_of(self.get("observation_space"))
        self.action_space = action_space_of(self.get("action_space"))

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def get(self, name: str, default: Any = None) -> Any:
        entry = self._entries.get(name, default)
        if isinstance(entry, dict) and ":serialized:" in entry:
            return unpickle(base64.b64decode(entry[":serialized:"]), f"{name} in {self._label}")
        return entry

    @property
    def is_off_policy(self) -> bool:
        return "buffer_size" in self
