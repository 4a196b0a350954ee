"""Who is in a crowd, and what the next tick must say about them."""

import secrets
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from rollcast.columns import (
    Array,
    Seeds,
    as_array,
    as_flags,
    as_ids,
    as_named_arrays,
    as_seeds,
    as_unsigned,
)
from rollcast.errors import InvalidInputError


class Call(NamedTuple):
    """The arguments of `act`, as arrays."""

    observations: dict[str, Array]
    reset: Array | None
    mask: Array | None
    preprocessed: bool


class Members:
    """The part of a crowd that does not act. Rows are in the order of `ids`."""

    outputs: dict[str, Array]
    """The extra outputs of the last `act`, as asked for when the crowd was made."""

    version: str | None
    """The policy version that answered the last `act`."""

    _state: Array | None
    """None while only a server has it. An agent that has not acted yet has a row of zeros."""

    _seeds: Array | None
    _shared_seed: Seeds

    def __init__(self, ids: Array, seed: Seeds) -> None:
        self.outputs = {}
        self.version = None
        self._ids = ids
        self._departed: list[int] = []
        self._upgrading = False
        self._reseed(seed)
        self._start_afresh()

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def ids(self) -> list[int]:
        return list(self._ids.tolist())

    def reset(self, *, seed: Seeds = None) -> None:
        """Begin a new episode for every agent. A seed also starts their noise from the top."""
        if seed is not None:
            self._reseed(seed)
            self._start_afresh()
        self._due = np.ones(len(self), bool)

    def join(self, ids: Sequence[int] | Array, *, seed: Seeds = None) -> None:
        """Add agents as the last rows. By default they share the crowd's seed, if it has one."""
        joining = as_unsigned(ids, "agent_ids")
        if not (count := len(joining)):
            return
        everyone = as_ids(len(self) + count, np.concatenate([self._ids, joining]))
        seeds = as_seeds(self._shared_seed if seed is None else seed, count)
        if seeds is not None or self._seeds is not None:
            self._seeds = np.concatenate([_each(self._seeds, len(self)), _each(seeds, count)])
        if self._state is not None:
            self._state = np.pad(self._state, ((0, count), (0, 0)))
        self._due = np.pad(self._due, (0, count), constant_values=True)
        self._ids, self._has_newcomers = everyone, True

    def leave(self, ids: Sequence[int] | Array) -> None:
        """Drop these agents, with their rows and their memory."""
        leaving = as_unsigned(ids, "agent_ids")
        if len(strangers := np.setdiff1d(leaving, self._ids)):
            raise InvalidInputError(f"There is no agent {strangers[0]} here.", field="agent_ids")
        staying = ~np.isin(self._ids, leaving)
        if self._seeds is not None:
            self._seeds = _each(self._seeds, len(self))[staying]
        if self._state is not None:
            self._state = self._state[staying]
        self._ids, self._due = self._ids[staying], self._due[staying]
        self._departed += leaving.tolist()

    def upgrade(self) -> None:
        """Move to the version that the policy's name means now. Agents that move are reset."""
        self._upgrading = True

    def close(self) -> None:
        """Release what the agents hold. Acting again starts them afresh."""
        self._start_afresh()

    def _call(self, observations: Any, reset: Any, mask: Any, preprocessed: bool) -> Call:
        if not len(self):
            raise InvalidInputError("Every agent has left. Let one join first.", field="agent_ids")
        flags = self._due if reset is None else self._due | as_flags(reset, len(self))
        return Call(
            as_named_arrays(observations),
            flags if flags.any() else None,
            None if mask is None else as_array(mask, "mask"),
            preprocessed,
        )

    def _settle(self, state: Array | None, outputs: dict[str, Array], version: str) -> None:
        """A tick has succeeded, and with it everything that was waiting to be said."""
        self._state, self.outputs, self.version = state, outputs, version
        self._due = np.zeros(len(self), bool)
        self._departed = []
        self._has_newcomers = self._upgrading = False

    def _reseed(self, seed: Seeds) -> None:
        self._seeds = as_seeds(seed, len(self))
        self._shared_seed = seed if isinstance(seed, Integral) else None

    def _start_afresh(self) -> None:
        self._state = np.zeros((len(self), 0), np.uint8)
        self._due = np.ones(len(self), bool)
        self._has_newcomers = True


def _each(seeds: Array | None, count: int) -> Array:
    return np.broadcast_to(np.uint64(secrets.randbits(64)) if seeds is None else seeds, count)
