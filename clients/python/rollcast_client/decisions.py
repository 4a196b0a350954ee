"""Observations that wait for actions, and the queue in which submitted ones wait to be sent."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from rollcast_client.errors import InvalidInputError
from rollcast_client.table import NO_SUBMISSION, AgentTable, Rows
from rollcast_client.types import Array


class Decisions(NamedTuple):
    """The observations of some agents, with one row each."""

    ids: Array
    serials: Array
    observations: dict[str, Array]
    mask: Array | None
    preprocessed: bool
    skip_invalid: bool

    submissions: Array | None = None
    """The number of each row's submission. None for those of `act`."""

    def check_rows(self) -> None:
        """Refuse an array that has not one row per agent."""
        for name, array in (*self.observations.items(), ("mask", self.mask)):
            if array is not None and array.shape[:1] != self.ids.shape:
                raise InvalidInputError(
                    f"{name} needs a row for each of the {len(self.ids)} agents, "
                    f"but has shape {list(array.shape)}.",
                    field=name,
                )

    def select(self, rows: Array) -> "Decisions":
        """Copy some rows."""
        return self._replace(
            ids=self.ids[rows],
            serials=self.serials[rows],
            observations={name: array[rows] for name, array in self.observations.items()},
            mask=None if self.mask is None else self.mask[rows],
            submissions=None if self.submissions is None else self.submissions[rows],
        )

    @property
    def row_bytes(self) -> int:
        """The size of one agent's observations and mask."""
        arrays = (*self.observations.values(), self.mask)
        return sum(array[:1].nbytes for array in arrays if array is not None)

    @property
    def layout(self) -> Hashable:
        """A key that is equal for decisions that can share a request.

        A wrong shape or dtype then fails only its own request.
        """
        arrays = frozenset((name, _layout(array)) for name, array in self.observations.items())
        return arrays, _layout(self.mask), self.preprocessed, self.skip_invalid


class DecisionQueue:
    """Holds each agent's newest submitted observation, and counts the decisions that are late."""

    def __init__(self, table: AgentTable) -> None:
        self._table = table
        self._batches: dict[int, Decisions] = {}
        self._next = 0
        self._last_tick = range(0)
        """The submissions between the last two polls, which the next poll is to answer."""
        self.late = 0

    def __bool__(self) -> bool:
        queued = self._table.queued
        return bool(self._batches and queued.min(initial=NO_SUBMISSION) < NO_SUBMISSION)

    def put(self, decisions: Decisions, rows: Rows) -> int:
        """Queue a copy of the decisions of the agents in `rows`, and return its number."""
        table, number = self._table, self._next
        self._next += 1
        if not len(decisions.ids):
            return number
        replaces_some = table.queued[rows].min() < NO_SUBMISSION
        self._count_late(table.queued[rows])
        table.queued[rows] = number
        table.queued_since[rows] = np.minimum(table.queued_since[rows], number)
        self._batches[number] = decisions._replace(
            observations={name: array.copy() for name, array in decisions.observations.items()},
            mask=None if decisions.mask is None else decisions.mask.copy(),
            submissions=np.full(len(decisions.ids), number),
        )
        if replaces_some:
            self._prune()
        return number

    def drop(self, rows: Rows) -> None:
        """Forget what these agents have queued."""
        if self._batches:
            self._table.queued[rows] = self._table.queued_since[rows] = NO_SUBMISSION
            self._prune()

    def take(self, max_rows: Callable[[Decisions], int]) -> Decisions:
        """Remove as many decisions as can share a request, starting with the longest wait."""
        table = self._table
        oldest = self._batches[int(table.queued[table.queued_since.argmin()])]
        layout = oldest.layout
        decisions = _concatenate([each for each in self._batches.values() if each.layout == layout])
        rows, present = table.find(decisions.serials)
        rows, places = np.arange(len(table))[rows], np.arange(len(decisions.ids))[present]
        assert decisions.submissions is not None
        chosen = np.flatnonzero(table.queued[rows] == decisions.submissions[places])
        if len(chosen) > (limit := max_rows(oldest)):
            by_wait = table.queued_since[rows[chosen]].argsort(kind="stable")
            chosen = np.sort(chosen[by_wait[:limit]])
        self.drop(rows[chosen])
        return decisions if len(chosen) == len(decisions.ids) else decisions.select(places[chosen])

    def end_tick(self, in_flight: Decisions | None) -> Array:
        """Count the decisions that have become late, and flag each agent that waits for one."""
        table, this_tick = self._table, self._last_tick.stop
        self._count_late(table.queued)
        is_late: Array = table.queued_since < this_tick
        if in_flight is not None and in_flight.submissions is not None:
            rows, present = table.find(in_flight.serials)
            self._count_late(submissions := in_flight.submissions[present])
            is_late[rows] |= submissions < this_tick
        self._last_tick = range(this_tick, self._next)
        return is_late

    def _count_late(self, submissions: Array) -> None:
        if due := self._last_tick:
            self.late += int(((submissions >= due.start) & (submissions < due.stop)).sum())

    def _prune(self) -> None:
        """Let go of the batches of which nothing is queued any more."""
        numbers = np.fromiter(self._batches, np.int64)
        for number in numbers[~np.isin(numbers, self._table.queued, kind="sort")].tolist():
            del self._batches[number]


def _layout(array: Array | None) -> Hashable:
    if array is None:
        return None
    return array.shape[1:], "text" if array.dtype.kind == "U" else array.dtype.str


def _concatenate(batches: list[Decisions]) -> Decisions:
    first = batches[0]
    if len(batches) == 1:
        return first
    ids, serials, observations, masks, _, _, submissions = zip(*batches, strict=True)
    return first._replace(
        ids=np.concatenate(ids),
        serials=np.concatenate(serials),
        observations={
            name: np.concatenate([each[name] for each in observations])
            for name in first.observations
        },
        mask=None if first.mask is None else np.concatenate(masks),
        submissions=np.concatenate(submissions),
    )
