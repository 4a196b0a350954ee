"""The agent state that a server holds for its sessions: one table per policy version."""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

import numpy as np
from prometheus_client import Gauge

from rollcast.policy.policy import Policy
from rollcast.policy.state import HEADER_BYTES
from rollcast.settings import Limits
from rollcast_client.types import Array

_FREE = -1
_NO_IDS, _NO_SLOTS = np.empty(0, np.uint64), np.empty(0, np.intp)
_MIN_HASHED_IDS = 256
_FIBONACCI = np.uint64(0x9E3779B97F4A7C15)


class StateBudget:
    """Counts the bytes of state in one process, and holds them to `--max-state-bytes`."""

    def __init__(self, limits: Limits, gauge: Gauge) -> None:
        self.used = 0
        self._limits, self._gauge = limits, gauge

    def add(self, size: int) -> None:
        self.used += size
        self._gauge.set(self.used)

    def check(self, size: int) -> None:
        """Refuse `size` more bytes if they would pass the limit."""
        if size > 0:
            self._limits.enforce("max_state_bytes", self.used + size, "Bytes of agent state held")

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Count bytes while their request runs, or several could pass the limit together."""
        self.check(size := max(size, 0))
        self.add(size)
        try:
            yield
        finally:
            self.add(-size)


class StateTable:
    """The state of every agent on one policy version, across all sessions.

    An agent is known by its slot, which never changes. Its row may, so that the table has no gaps.
    """

    def __init__(self, width: int, budget: StateBudget) -> None:
        self.width, self.budget = width, budget
        self._state = np.empty((0, 1), f"V{width}")  # NumPy moves whole rows faster than bytes.
        self._rows = np.empty(0, np.intp)

    def __len__(self) -> int:
        return len(self._state)

    def gather(self, slots: Array) -> Array:
        return self._state.take(self._rows.take(slots), axis=0).view(np.uint8)

    def scatter(self, slots: Array, state: Array) -> None:
        self._state.put(self._rows.take(slots), state.view(self._state.dtype))

    def add(self, count: int) -> Array:
        """Add rows of zeros for more agents, and return their slots."""
        size = len(self._state) + count
        if size > len(self._rows):
            self._rows = np.append(self._rows, np.full(size - len(self._rows), _FREE))
        slots = np.flatnonzero(self._rows == _FREE)[:count]
        self._rows[slots] = np.arange(size - count, size)
        self._resize(size)
        return slots

    def remove(self, slots: Array) -> None:
        """Free these slots. The table's last rows move into the gaps."""
        size, freed = len(self._state) - len(slots), self._rows[slots]
        self._rows[slots] = _FREE
        moving, gaps = np.flatnonzero(self._rows >= size), freed[freed < size]
        self._state[gaps] = self._state[self._rows[moving]]
        self._rows[moving] = gaps
        self._resize(size)

    def _resize(self, size: int) -> None:
        self.budget.add((size - len(self._state)) * self.width)
        self._state.resize((size, 1), refcheck=False)  # No view of it is ever handed out.


class StateTables:
    """Finds a version's table, which lasts while it has agents, even if the policy is unloaded."""

    def __init__(self, budget: StateBudget) -> None:
        self.budget = budget
        self._tables: WeakValueDictionary[str, StateTable] = WeakValueDictionary()

    def of(self, name: str, policy: Policy) -> StateTable:
        table = StateTable(policy.state_layout.width, self.budget)
        return self._tables.setdefault(f"{name}@{policy.version}", table)


class _Index:
    """Agent ids in ascending order, and each one's slot in a table."""

    def __init__(self, ids: Array = _NO_IDS, slots: Array = _NO_SLOTS) -> None:
        self.ids, self.slots = ids, slots
        self._buckets: Array | None = None

    def find(self, ids: Array) -> tuple[Array, Array]:
        """A flag per id that says whether it is here, and the positions of those that are."""
        if not len(self.ids):
            return np.zeros(len(ids), bool), self.slots
        positions = self.nearest(ids)
        found = self.ids.take(positions, mode="clip") == ids
        return found, positions[found]

    def flags(self, ids: Array) -> Array:
        """A flag per agent here that says whether it is among `ids`."""
        flags = np.zeros(len(self.ids), bool)
        flags[self.find(ids)[1]] = True
        return flags

    def nearest(self, ids: Array) -> Array:
        """The position of each id that is here, and any position for the others."""
        if len(ids) < _MIN_HASHED_IDS:
            return self.ids.searchsorted(ids)
        # A binary search mispredicts most branches, so only ids that share a bucket get one.
        bits = len(self.ids).bit_length() + 2
        if self._buckets is None:
            self._buckets = np.zeros(1 << bits, np.int32)
            self._buckets[_hash(self.ids, bits)] = np.arange(len(self.ids))
        positions = self._buckets.take(_hash(ids, bits)).astype(np.intp)
        (missed,) = (self.ids.take(positions) != ids).nonzero()
        positions[missed] = self.ids.searchsorted(ids.take(missed))
        return positions


def _hash(ids: Array, bits: int) -> Array:
    return np.asarray(ids * _FIBONACCI >> 64 - bits).view(np.int64)


class SessionAgents:
    """One session's agents of one policy name: the table and the slot that each id has."""

    def __init__(self) -> None:
        self._indexes: dict[StateTable, _Index] = {}
        self._last: tuple[StateTable, bytes, Array] | None = None

    def __bool__(self) -> bool:
        return bool(self._indexes)

    @property
    def ids(self) -> Array:
        return np.sort(np.concatenate([_NO_IDS, *(i.ids for i in self._indexes.values())]))

    def are_all_in(self, table: StateTable) -> bool:
        """Whether no agent is in another table."""
        return len(self._indexes) == (table in self._indexes)

    def slots(self, ids: Array, table: StateTable) -> Array | None:
        """The slots of these agents, or None unless they are distinct and all in this table."""
        key, last = ids.tobytes(), self._last
        if last and last[1] == key and last[0] is table:  # Most games ask for the same each tick.
            return last[2]
        if (index := self._indexes.get(table)) is None:
            return None
        positions, is_asked = index.nearest(ids), np.zeros(len(index.ids), bool)
        if index.ids.take(positions, mode="clip").tobytes() != key:
            return None
        is_asked[positions] = True
        if np.count_nonzero(is_asked) < len(ids):
            return None
        self._last = table, key, (slots := index.slots.take(positions))
        return slots

    @contextmanager
    def changing(
        self, ids: Array, leave: Array, table: StateTable
    ) -> Iterator[tuple[Array, Array]]:
        """The slots of `ids`, and which of them are new. Every agent must be in `table` so far.

        Only if the block succeeds do the new ones join, and those in `leave` go.
        """
        index = self._indexes.get(table) or _Index()
        (found, positions), leaving = index.find(ids), index.flags(leave)
        slots, is_new = np.empty(len(ids), np.intp), ~found
        # An id that leaves and acts at once is a new agent.
        slots[found], is_new[found] = index.slots.take(positions), leaving.take(positions)
        count = int(np.count_nonzero(is_new))
        table.budget.check((count - int(np.count_nonzero(leaving))) * table.width)
        slots[is_new] = added = table.add(count)
        try:
            yield slots, is_new
        except BaseException:
            table.remove(added)
            raise
        self._drop(table, leaving)
        self._insert(ids[is_new], table, added)

    def read(self, ids: Array) -> Array:
        """A copy of these agents' state, padded to one width. A new agent's row is zeros."""
        width = max((table.width for table in self._indexes), default=HEADER_BYTES)
        state = np.zeros((len(ids), width), np.uint8)
        for table, index in self._indexes.items():
            found, positions = index.find(ids)
            state[found, : table.width] = table.gather(index.slots[positions])
        return state

    def write(self, ids: Array, table: StateTable, state: Array) -> None:
        """Store these agents' state in `table`, adding or moving those that are not there yet."""
        new = ids[~self._indexes.get(table, _Index()).find(ids)[0]]
        self.remove(new)
        self._insert(new, table, table.add(len(new)))
        index = self._indexes[table]
        table.scatter(index.slots[index.find(ids)[1]], state)

    def remove(self, ids: Array) -> None:
        """Forget these agents. Ids that are not here are ignored."""
        for table, index in list(self._indexes.items()):
            self._drop(table, index.flags(ids))

    def size_of(self, ids: Array) -> int:
        """The bytes of state that are held for these agents."""
        return sum(
            table.width * int(each.flags(ids).sum()) for table, each in self._indexes.items()
        )

    def _drop(self, table: StateTable, leaving: Array) -> None:
        if count := np.count_nonzero(leaving):
            index, staying, self._last = self._indexes.pop(table), ~leaving, None
            table.remove(index.slots[leaving])
            if count < len(leaving):
                self._indexes[table] = _Index(index.ids[staying], index.slots[staying])

    def _insert(self, ids: Array, table: StateTable, slots: Array) -> None:
        if len(ids):
            old = self._indexes.get(table, _Index())
            order = (everyone := np.concatenate([old.ids, ids])).argsort(kind="stable")
            self._indexes[table] = _Index(
                everyone[order], np.concatenate([old.slots, slots])[order]
            )
