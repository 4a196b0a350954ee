"""Agent state as [agents, bytes] rows, so that it can be sliced, joined and sent unparsed."""

import struct
from collections.abc import Mapping
from math import copysign, isfinite
from typing import NamedTuple, Self

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.arrays import ArraySpec, BadRowsError, all_finite
from rollcast.policy.rng import make_keys
from rollcast_client.types import Array

# Every version of every policy shares the header, so an agent can move between versions. It is
# the version's eight bytes, then the random key and two counters as little-endian uint64. The
# counters need only their low halves. The high halves are zero unless a server keeps the episode's
# return and its recording's tag there.
_VERSION, KEY, DECISIONS, STEPS = range(4)
HEADER_BYTES = 32
_WORD = np.dtype("<u8")
_HALF, _FLOAT = np.dtype("<u4"), np.dtype("<f4")
_LOW_HALF = np.uint64(2**32 - 1)
_MEMORY = "memory"


def header(state: Array) -> Array:
    """A writable view of each row's header, as four columns."""
    return state[:, :HEADER_BYTES].view(_WORD)


def versions_in(state: Array) -> Array:
    """The version that wrote each row, as a number. It is 0 for an agent that has not acted."""
    return header(state)[:, _VERSION].view(">u8")


def decisions_in(state: Array) -> Array:
    """How many decisions each agent has made with its key. This and the next three are views."""
    return state[:, 16:20].view(_HALF)[:, 0]


def returns_in(state: Array) -> Array:
    """The sum of the rewards that were reported in each agent's episode."""
    return state[:, 20:24].view(_FLOAT)[:, 0]


def steps_in(state: Array) -> Array:
    """How many decisions each agent has made in its episode."""
    return state[:, 24:28].view(_HALF)[:, 0]


def recording_tags(state: Array) -> Array:
    """What tells each episode's recording from others, or 0 if it is not being recorded."""
    return state[:, 28:32].view(_HALF)[:, 0]


def has_returns_or_tags(headers: bytes) -> bool:
    """Whether any of these headers has either. For a few, it is far quicker than NumPy."""
    words = memoryview(headers).cast("I")
    return any(words[5::8]) or any(words[7::8])


class Header(NamedTuple):
    """One agent's header, as plain numbers."""

    stamp: bytes
    key: int
    decisions: int
    reported_return: float
    steps: int
    recording_tag: int

    @classmethod
    def all_in(cls, headers: bytes) -> list[Self]:
        return list(map(cls._make, struct.iter_unpack("<8sQIfII", headers)))

    @property
    def episode_return(self) -> float | None:
        """None if no reward was reported. A reported sum of zero is stored with a minus sign."""
        total = self.reported_return
        return total + 0.0 if isfinite(total) and (total or copysign(1, total) < 0) else None


def empty_state(count: int) -> Array:
    """The state of agents that have not acted yet, under any policy."""
    return np.zeros((count, HEADER_BYTES), np.uint8)


def pad_state(state: Array, width: int) -> Array:
    """A copy of `state`, cut or padded with zeros to `width`."""
    copy = np.zeros((len(state), width), np.uint8)
    copy[:, : state.shape[1]] = state[:, :width]
    return copy


class StateLayout:
    """Where one policy version keeps its recurrent memory and frame stacks within a row."""

    def __init__(self, version: str, memory_size: int, stacks: Mapping[str, ArraySpec]) -> None:
        self._stacks = {name: f"stack {name}" for name in stacks}
        self._row = np.dtype(
            [
                ("header", np.uint8, (HEADER_BYTES,)),
                (_MEMORY, np.float32, (memory_size,)),
                *((self._stacks[name], spec.dtype, spec.shape) for name, spec in stacks.items()),
            ]
        )
        self.width = self._row.itemsize
        self._memory_end = HEADER_BYTES + self._row[_MEMORY].itemsize
        self._stamp = bytes.fromhex(version)
        self._version = int.from_bytes(self._stamp, "little")

    def matches_version(self, state: Array) -> bool:
        """Whether every row is of this version, and has no padding."""
        if state.shape[1] != self.width:
            return False
        if len(state) == 1:
            return state[0, : len(self._stamp)].tobytes() == self._stamp
        return header(state)[:, _VERSION].tobytes() == self._stamp * len(state)

    def memory(self, state: Array) -> Array:
        """A writable view of the recurrent memory."""
        return state[:, HEADER_BYTES : self._memory_end].view(np.float32)

    def stacks(self, state: Array) -> dict[str, Array]:
        """Writable views of the frame stacks, by input name."""
        return {name: self._field(state, field) for name, field in self._stacks.items()}

    def start(self, ids: Array, seeds: Array | None) -> Array:
        """The state of new agents."""
        state = np.zeros((len(ids), self.width), np.uint8)
        counters = header(state)
        counters[:, _VERSION] = self._version
        counters[:, KEY] = make_keys(seeds, ids)
        return state

    def reset(self, state: Array, flags: Array, ids: Array, seeds: Array | None) -> Array:
        """A copy of `state` in which the flagged agents begin an episode on this version.

        Their random sequence goes on, unless they are new or `seeds` changes their key.
        """
        self.reset_in_place(state := pad_state(state, self.width), flags, ids, seeds)
        return state

    def reset_in_place(self, state: Array, flags: Array, ids: Array, seeds: Array | None) -> bytes:
        """`reset`, for state of this version's width. Returns the flagged rows' old headers."""
        (rows,) = flags.nonzero()
        counters = header(state)
        own = counters.take(rows, axis=0)
        old, rekeyed = own.tobytes(), own[:, _VERSION] == 0
        if seeds is not None or 1 in rekeyed.tobytes():
            keys = make_keys(seeds if seeds is None or len(seeds) == 1 else seeds[rows], ids[rows])
            if seeds is not None:
                rekeyed |= own[:, KEY] != keys
            own[rekeyed, KEY], own[rekeyed, DECISIONS] = keys[rekeyed], 0
        own[:, _VERSION], own[:, STEPS] = self._version, 0
        own[:, DECISIONS] &= _LOW_HALF
        counters[rows] = own
        if self.width > HEADER_BYTES:
            state[rows, HEADER_BYTES:] = 0
        return old

    def check_width(self, state: Array) -> None:
        """Refuse rows that are too short for this version, or too long and not just padded."""
        if len(state) and (state.shape[1] < self.width or state[:, self.width :].any()):
            raise InvalidInputError(
                f"state has {state.shape[1]} bytes per agent, but this policy's has {self.width}. "
                "Send back the state that Act returned, unchanged.",
                field="state",
            )

    def check_memory(self, state: Array) -> None:
        """Refuse recurrent memory that holds a NaN or an infinity."""
        if not all_finite(self.memory(state)):
            raise BadRowsError(
                ~np.isfinite(self.memory(state)),
                lambda _, where: f"state is damaged: its memory holds a NaN, in {where}.",
                "state",
            )

    def _field(self, state: Array, name: str) -> Array:
        return np.asarray(state[:, : self.width].view(self._row)[name][:, 0])
