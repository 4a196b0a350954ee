"""The agent state that a server holds for its sessions: one table per policy version."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from prometheus_client import Gauge

from rollcast.policy.policy import Policy
from rollcast.policy.state import HEADER_BYTES
from rollcast.settings import Limits
from rollcast_client.types import Array

_FREE = -1


class StateBudget:
    """Counts the bytes of state in one process, and holds them to `--max-state-bytes`."""

    def __init__(self, limits: Limits, gauge: Gauge) -> None:
        self.used = 0
        self._limits, self._gauge = limits, gauge

    def add(self, size: int) -> None:
        self.used += size
        self._gauge.set(self.used)

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Count bytes while their request runs, or several could pass the limit together."""
        if size := max(size, 0):
            self._limits.enforce("max_state_bytes", self.used + size, "Bytes of agent state held")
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
        self.width, self._budget = width, budget
        self._state = np.empty((0, width), np.uint8)
        self._rows = np.empty(0, np.intp)

    def gather(self, slots: Array) -> Array:
        return self._state.take(self._rows[slots], axis=0)

    def scatter(self, slots: Array, state: Array) -> None:
        self._state[self._rows[slots]] = state

    def add(self, count: int) -> Array:
        """Make room for more agents, and return their slots."""
        size = len(self._state) + count
        self._rows = np.append(self._rows, np.full(max(0, size - len(self._rows)), _FREE))
        slots = np.flatnonzero(self._rows == _FREE)[:count]
        self._rows[slots] = np.arange(size - count, size)
        self._resize(size)
        return slots

    def remove(self, slots: Array) -> None:
        """Free these slots. The table's last rows move into the gaps."""
        size, freed = len(self._state) - len(slots), self._rows[slots]
        self._rows[slots] = _FREE
        moving, gaps = np.flatnonzero(self._rows >= size), freed[freed < size]
        self._state[gaps] = self.gather(moving)
        self._rows[moving] = gaps
        self._resize(size)

    def _resize(self, size: int) -> None:
        self._budget.add((size - len(self._state)) * self.width)
        self._state.resize((size, self.width), refcheck=False)  # No view of it is ever handed out.


class StateTables:
    """Finds a version's table, which lasts while it has agents, even if the policy is unloaded."""

    def __init__(self, budget: StateBudget) -> None:
        self.budget = budget
        self._tables: WeakValueDictionary[str, StateTable] = WeakValueDictionary()

    def of(self, policy: Policy) -> StateTable:
        table = StateTable(policy.state_layout.width, self.budget)
        return self._tables.setdefault(policy.version, table)


class _Index(NamedTuple):
    """Agent ids in ascending order, and each one's slot in a table."""

    ids: Array = np.empty(0, np.uint64)
    slots: Array = np.empty(0, np.intp)

    def find(self, ids: Array) -> tuple[Array, Array]:
        """A flag per id that says whether it is here, and the slots of those that are."""
        positions = self.ids.searchsorted(ids)
        found = self.ids.take(positions, mode="clip") == ids
        return found, self.slots[positions[found]]


class SessionAgents:
    """One session's agents of one policy name: the table and the slot that each id has."""

    def __init__(self) -> None:
        self._indexes: dict[StateTable, _Index] = {}

    def __bool__(self) -> bool:
        return bool(self._indexes)

    @property
    def ids(self) -> Array:
        return np.sort(np.concatenate([_Index().ids, *(i.ids for i in self._indexes.values())]))

    def are_all_in(self, table: StateTable) -> bool:
        return self._indexes.keys() <= {table}

    def slots(self, ids: Array, table: StateTable) -> Array | None:
        """The slots of these agents, or None unless all of them are in this table."""
        if (index := self._indexes.get(table)) is None:
            return None
        if ids.tobytes() == index.ids.tobytes():
            return index.slots
        found, slots = index.find(ids)
        return slots if found.all() else None

    def read(self, ids: Array) -> Array:
        """A copy of these agents' state, padded to one width. A new agent's row is zeros."""
        width = max((table.width for table in self._indexes), default=HEADER_BYTES)
        state = np.zeros((len(ids), width), np.uint8)
        for table, index in self._indexes.items():
            found, slots = index.find(ids)
            state[found, : table.width] = table.gather(slots)
        return state

    def write(self, ids: Array, table: StateTable, state: Array) -> None:
        """Store these agents' state in `table`, adding or moving those that are not there yet."""
        index = self._indexes.get(table)
        new = ids[~index.find(ids)[0]] if index else ids
        if len(new):
            self.remove(new)
            old = index or _Index()
            order = (everyone := np.append(old.ids, new)).argsort(kind="stable")
            slots = np.append(old.slots, table.add(len(new)))
            self._indexes[table] = _Index(everyone[order], slots[order])
        table.scatter(self._indexes[table].find(ids)[1], state)

    def remove(self, ids: Array) -> None:
        """Forget these agents. Ids that are not here are ignored."""
        for table, index in list(self._indexes.items()):
            if (leaving := np.isin(index.ids, ids)).any():
                table.remove(index.slots[leaving])
                self._indexes[table] = _Index(index.ids[~leaving], index.slots[~leaving])
            if leaving.all():
                del self._indexes[table]

    def size_of(self, ids: Array) -> int:
        """The bytes of state that are held for these agents."""
        return sum(t.width * int(np.isin(i.ids, ids).sum()) for t, i in self._indexes.items())
