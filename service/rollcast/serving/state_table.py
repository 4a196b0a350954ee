"""The agents that a stream keeps."""

import numpy as np

from rollcast.policy.state import empty_state, pad_state
from rollcast_client.types import Array


class AgentStateTable:
    """Agent state by id, for one policy name. Ids are kept sorted, and searched as a column."""

    def __init__(self, ids: Array | None = None, state: Array | None = None) -> None:
        self.ids = np.empty(0, np.uint64) if ids is None else ids
        self.state = empty_state(0) if state is None else state

    def without(self, leaving: Array) -> "AgentStateTable":
        staying = ~np.isin(self.ids, leaving)
        return AgentStateTable(self.ids[staying], self.state[staying])

    def read(self, ids: Array) -> tuple[Array, Array | None]:
        """Each agent's state, and a flag for each that is new, if any is."""
        if self.holds_just(ids):
            return self.state, None
        rows, known = self._locate(ids)
        if known.all():
            return self.state[rows], None
        state = pad_state(empty_state(len(ids)), self.state.shape[1])
        state[known] = self.state[rows[known]]
        return state, ~known

    def growth(self, ids: Array, width: int) -> int:
        """How many more bytes the roster would hold after a `write`."""
        newcomers = 0 if self.holds_just(ids) else int((~self._locate(ids)[1]).sum())
        return (len(self.ids) + newcomers) * max(width, self.state.shape[1]) - self.state.nbytes

    def write(self, ids: Array, state: Array) -> None:
        if not self.holds_just(ids):
            everyone = np.union1d(self.ids, ids)
            if not np.array_equal(everyone, ids):
                self._merge(everyone, ids, state)
                return
        # A slice of a shared batch would keep the whole batch alive.
        shared = state.base is not None and state.base.nbytes > state.nbytes
        self.ids, self.state = ids, state.copy() if shared else state

    def holds_just(self, ids: Array) -> bool:
        """The usual tick: the same agents as last time."""
        return ids is self.ids or ids.tobytes() == self.ids.tobytes()

    def _merge(self, everyone: Array, ids: Array, state: Array) -> None:
        width = max(state.shape[1], self.state.shape[1])
        if self.state.shape != (len(everyone), width):
            table = np.zeros((len(everyone), width), np.uint8)
            table[everyone.searchsorted(self.ids), : self.state.shape[1]] = self.state
            self.ids, self.state = everyone, table
        self.state[everyone.searchsorted(ids)] = pad_state(state, width)

    def _locate(self, ids: Array) -> tuple[Array, Array]:
        if not len(self.ids):
            return ids, np.zeros(len(ids), bool)
        rows = self.ids.searchsorted(ids).clip(max=len(self.ids) - 1)
        return rows, self.ids[rows] == ids
