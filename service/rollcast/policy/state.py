"""Agent state as [agents, bytes] rows, so that it can be sliced, joined and sent unparsed."""

from collections.abc import Mapping

import numpy as np

from rollcast.agents import Array
from rollcast.errors import InvalidInputError
from rollcast.policy.arrays import ArraySpec
from rollcast.policy.noise import make_keys

# Every version of every policy shares the header, so an agent can move between versions.
_HEADER = np.dtype([("version", ">u8"), ("key", "<u8"), ("decisions", "<u8"), ("steps", "<u8")])
HEADER_BYTES = _HEADER.itemsize
_MEMORY = "memory"


def header(state: Array) -> Array:
    """A writable view of each row's version, noise key and counters."""
    return state[:, :HEADER_BYTES].view(_HEADER)[:, 0]


def blank(count: int) -> Array:
    """The state of agents that have not acted yet, under any policy."""
    return np.zeros((count, HEADER_BYTES), np.uint8)


def widened(state: Array, width: int) -> Array:
    """A copy of `state`, cut or padded with zeros to `width`."""
    copy = np.zeros((len(state), width), np.uint8)
    copy[:, : state.shape[1]] = state[:, :width]
    return copy


class StateLayout:
    """Where one policy version keeps its recurrent memory and frame stacks within a row."""

    def __init__(self, version: str, memory_size: int, stacks: Mapping[str, ArraySpec]) -> None:
        self._version = int(version, 16)
        self._stacks = {name: f"stack {name}" for name in stacks}
        self._row = np.dtype(
            [
                ("header", np.uint8, (HEADER_BYTES,)),
                (_MEMORY, np.float32, (memory_size,)),
                *((self._stacks[name], spec.dtype, spec.shape) for name, spec in stacks.items()),
            ]
        )
        self.width = self._row.itemsize
        self._stamp = bytes.fromhex(version)

    def owns(self, state: Array) -> bool:
        """Whether every row is of this version, and has no padding."""
        stamps = state[:, : len(self._stamp)].tobytes()
        return state.shape[1] == self.width and stamps == self._stamp * len(state)

    def memory(self, state: Array) -> Array:
        return self._field(state, _MEMORY)

    def stacks(self, state: Array) -> dict[str, Array]:
        return {name: self._field(state, field) for name, field in self._stacks.items()}

    def start(self, ids: Array, seeds: Array | None) -> Array:
        return self.reset(blank(len(ids)), np.ones(len(ids), bool), ids, seeds)

    def reset(self, state: Array, flags: Array, ids: Array, seeds: Array | None) -> Array:
        """A copy of `state` in which the flagged agents begin an episode on this version.

        Their noise goes on from where it was, unless they are new or `seeds` changes their key.
        """
        state = widened(state, self.width)
        rows = np.flatnonzero(flags)
        fields = header(state)
        keys = make_keys(seeds, ids)[rows]
        rekeyed = fields["version"][rows] == 0
        if seeds is not None:
            rekeyed |= fields["key"][rows] != keys
        fields["key"][rows[rekeyed]] = keys[rekeyed]
        fields["decisions"][rows[rekeyed]] = 0
        fields["version"][rows] = self._version
        fields["steps"][rows] = 0
        state[rows, HEADER_BYTES:] = 0
        return state

    def check(self, state: Array) -> None:
        """Refuse rows from outside that this version cannot have written."""
        if state.shape[1] < self.width or state[:, self.width :].any():
            raise InvalidInputError(
                f"state has {state.shape[1]} bytes an agent, but this policy's has {self.width}. "
                "Send back the state that Act returned, unchanged.",
                field="state",
            )
        if not np.isfinite(self.memory(state)).all():
            raise InvalidInputError("state is damaged: its memory holds a NaN.", field="state")

    def _field(self, state: Array, name: str) -> Array:
        return np.asarray(state[:, : self.width].view(self._row)[name][:, 0])
