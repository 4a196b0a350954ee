"""What a vector of agents knows about each of them, in one array per fact."""

import secrets
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from rollcast_client.errors import InvalidInputError
from rollcast_client.types import Array, Seeds
from rollcast_client.validation import as_ids, as_seeds, as_unsigned

Rows = Array | slice
ALL = slice(None)

# Where an agent's state is. A new agent has none yet, and a lost one's went with its stream.
NEW, LOST, ON_CLIENT, ON_BOTH, ON_SERVER = range(5)
_KNOWN = ON_CLIENT, ON_BOTH

# What an agent's next request must do, as bits. To reseed is to start again as a new agent.
RESET, RESEED, UPGRADE = 1, 2, 4

NO_SUBMISSION = np.iinfo(np.int64).max

_COLUMNS: dict[str, Any] = {
    "location": np.uint8(NEW),
    "pending": np.uint8(0),
    "has_action": np.False_,
    "rewards": np.float64(0),
    "queued": np.int64(NO_SUBMISSION),
    "queued_since": np.int64(NO_SUBMISSION),
}


class AgentTable:
    """One row per agent, in the order in which they joined."""

    location: Array
    pending: Array
    has_action: Array

    rewards: Array
    """The sum of the rewards that the agent's next request is to carry."""

    has_rewards = False
    """Whether the game has reported any. Until then, requests carry none."""

    queued: Array
    """The submission whose observation is to be sent next."""

    queued_since: Array
    """The first of the submissions that `queued` has replaced, or else the same."""

    _seeds: Array | None
    _shared_seed: Seeds
    _sorted: tuple[Array, Array] | None

    def __init__(self, ids: Array, seed: Seeds) -> None:
        self._set_ids(ids.copy())
        self.serials: Array = np.arange(len(ids))
        """A number per agent that, unlike an id, is never reused. It finds a row that has moved."""
        self._next_serial = len(ids)
        self.reseed(ALL, seed)
        self.clear()

    def __len__(self) -> int:
        return len(self.ids)

    def clear(self) -> None:
        """Make every agent a new one."""
        for name, default in _COLUMNS.items():
            setattr(self, name, np.full(len(self), default))
        self.state: Array = np.zeros((len(self), 0), np.uint8)
        """A row counts only while its `location` is the client, or both."""
        self.actions: Array | None = None

    def join(self, ids: Sequence[int] | Array, seed: Seeds) -> None:
        """Add agents as the last rows."""
        joining = as_unsigned(ids, "agent_ids")
        if not (count := len(joining)):
            return
        all_ids = as_ids(len(self) + count, np.concatenate([self.ids, joining]))
        seeds = as_seeds(self._shared_seed if seed is None else seed, count)
        if not _are_one_seed(seeds, self._seeds):
            self._seeds = np.concatenate(
                [_per_agent(self._seeds, len(self)), _per_agent(seeds, count)]
            )
        for name, default in _COLUMNS.items():
            setattr(self, name, np.concatenate([getattr(self, name), np.full(count, default)]))
        self.state = _with_more_rows(self.state, count)
        if self.actions is not None:
            self.actions = _with_more_rows(self.actions, count)
        self.serials = np.concatenate([self.serials, np.arange(count) + self._next_serial])
        self._next_serial += count
        self._set_ids(all_ids)

    def leave(self, leaving: Array) -> None:
        """Remove these rows."""
        staying = np.ones(len(self), bool)
        staying[leaving] = False
        if self._seeds is not None and len(self._seeds) != 1:
            self._seeds = self._seeds[staying]
        for name in (*_COLUMNS, "serials"):
            setattr(self, name, getattr(self, name)[staying])
        rows = staying.nonzero()[0]  # For wide rows, `take` is several times faster than a mask.
        self.state = self.state.take(rows, axis=0)
        if self.actions is not None:
            self.actions = self.actions.take(rows, axis=0)
        self._set_ids(self.ids[staying])

    def add_rewards(self, rows: Rows, rewards: Array | None) -> None:
        """Add to what these agents' next requests carry."""
        if rewards is not None:
            self.has_rewards = True
            self.rewards[rows] += rewards

    def reseed(self, rows: Rows, seed: Seeds) -> None:
        """Give these agents one seed, or one each."""
        if isinstance(rows, slice):
            self._seeds = as_seeds(seed, len(self))
            self._shared_seed = seed if isinstance(seed, Integral) else None
        else:
            seeds = _per_agent(self._seeds, len(self)).copy()
            seeds[rows] = as_seeds(seed, len(rows))
            self._seeds = seeds

    def seeds_of(self, rows: Rows) -> Array | None:
        """One seed for all of these agents, one for each, or none."""
        return self._seeds if self._seeds is None or len(self._seeds) == 1 else self._seeds[rows]

    def rows_of(self, ids: Sequence[int] | Array | None) -> Rows:
        """The rows of the ids that a caller gave. None means every agent."""
        if ids is None:
            return ALL
        if np.asarray(ids).dtype == bool:
            raise InvalidInputError("ids takes the agents' ids, not a flag for each.", field="ids")
        rows, is_here = self.look_up(wanted := as_unsigned(ids, "ids"))
        if len(rows) < len(wanted):
            raise InvalidInputError(f"There is no agent {wanted[~is_here][0]} here.", field="ids")
        if len(rows) > 1 and (counts := np.bincount(rows)).max() > 1:
            raise InvalidInputError(f"ids has {self.ids[counts.argmax()]} twice.", field="ids")
        return rows

    def look_up(self, ids: Array) -> tuple[Array, Array]:
        """The rows of those of `ids` that are here, and a flag for each id that is."""
        if self._sorted is None:
            order = self.ids.argsort()
            self._sorted = self.ids[order], order
        sorted_ids, order = self._sorted
        places, is_here = _search(sorted_ids, ids)
        return order[places], is_here

    def find(self, serials: Array) -> tuple[Rows, Rows]:
        """The rows of those of `serials` that are still here, and which of `serials` they are."""
        if serials is self.serials:
            return ALL, ALL
        rows, is_here = _search(self.serials, serials)
        return rows, ALL if len(rows) == len(serials) else is_here.nonzero()[0]

    def record(self, rows: Rows, actions: Array, state: Array | None, location: int) -> None:
        """Keep these agents' newest actions and state. The arrays become the table's."""
        if isinstance(rows, slice):
            self.actions = actions
        else:
            kept = self.actions
            if kept is None or (kept.shape[1:], kept.dtype) != (actions.shape[1:], actions.dtype):
                kept = np.zeros((len(self), *actions.shape[1:]), actions.dtype)
                self.has_action[:] = False  # An upload has changed the action space.
            self.actions = np.require(kept, requirements="W")
            self.actions[rows] = actions
        self.has_action[rows] = True
        self.set_state(rows, state, location)

    def set_state(self, rows: Rows, state: Array | None, location: int) -> None:
        """Keep these agents' state. Rows are padded with zeros to the longest."""
        self.location[rows] = location
        if state is None:
            if self.state.size and not any(is_anywhere(each, self.location) for each in _KNOWN):
                self.state = np.zeros((len(self), 0), np.uint8)  # Or each join would copy it.
            return
        if isinstance(rows, slice):
            self.state = state
            return
        if (missing := state.shape[1] - self.state.shape[1]) > 0:
            self.state = np.pad(self.state, [(0, 0), (0, missing)])
        self.state = np.require(self.state, requirements="W")
        self.state[rows, : state.shape[1]] = state
        self.state[rows, state.shape[1] :] = 0

    def _set_ids(self, ids: Array) -> None:
        ids.flags.writeable = False  # Answers share them with the caller.
        self.ids = ids
        self._sorted = None


def is_anywhere(location: int, locations: Array) -> bool:
    """Whether any agent's state is at `location`."""
    return location in locations.tobytes()  # For a few agents, far quicker than `any()`.


def _search(ordered: Array, wanted: Array) -> tuple[Array, Array]:
    places = ordered.searchsorted(wanted)
    is_found = places < len(ordered)
    is_found[is_found] = ordered[places[is_found]] == wanted[is_found]
    return places[is_found], is_found


def _with_more_rows(array: Array, count: int) -> Array:
    return np.concatenate([array, np.zeros((count, *array.shape[1:]), array.dtype)])


def _are_one_seed(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return first is second
    return len(first) == len(second) == 1 and bool(first[0] == second[0])


def _per_agent(seeds: Array | None, count: int) -> Array:
    return np.broadcast_to(np.uint64(secrets.randbits(64)) if seeds is None else seeds, count)
