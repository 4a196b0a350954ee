"""The bookkeeping that `act` and `submit` share, wherever the policy runs."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rollcast_client.decisions import DecisionQueue, Decisions
from rollcast_client.errors import InvalidInputError
from rollcast_client.table import ALL, LOST, NEW, RESEED, RESET, UPGRADE, AgentTable, Rows
from rollcast_client.types import Array, Seeds
from rollcast_client.validation import as_array, as_ids, as_named_arrays, as_rewards, as_unsigned

logger = logging.getLogger("rollcast_client")

Ids = Sequence[int] | Array


class Answer(NamedTuple):
    """The agents whose actions `act` or `poll` has just returned."""

    ids: Array
    """The agent of each row."""

    submissions: Array | None
    """For each row, what `submit` returned when it took the observation. None after `act`."""

    skipped: dict[int, str]
    """Why `skip_invalid` skipped each of these ids. Their rows hold their fallback."""


class Flight(NamedTuple):
    """The request in flight. Changes to its agents meanwhile go with the next request."""

    decisions: Decisions
    reset: Array | None
    seeds: Array | None

    pending: Array | None
    """The pending changes that it carries, which are pending again if it fails."""

    rewards: Array | None
    """One per agent, or None if the game has reported none."""

    pending_rewards: Array | None
    """The part of `rewards` that is pending again if it fails. The rest came with `act`."""

    def select(self, rows: Array) -> "Flight":
        """Copy some rows."""
        count = len(self.decisions.ids)  # A shorter column is one seed for all.
        columns = (each if each is None or len(each) < count else each[rows] for each in self[1:])
        return Flight(self.decisions.select(rows), *columns)


class Result(NamedTuple):
    """A policy's answer to a flight, with a row for each of its agents."""

    actions: Array
    state: Array | None
    outputs: dict[str, Array]
    version: str

    skipped: dict[int, str]
    """The reasons, by row."""

    versions: Sequence[str] = ()
    """One per row, or none if `version` answered them all."""

    moved: Sequence[int] = ()
    """The ids of the agents that were forced onto another version."""

    def spread(self, rows: Array, count: int) -> "Result":
        """Make these the `rows` of a result with `count` rows, whose others are zeros."""

        def spread(array: Array) -> Array:
            full = np.zeros((count, *array.shape[1:]), array.dtype)
            full[rows] = array
            return full

        by_row = dict(zip(rows.tolist(), self.versions, strict=False))
        return self._replace(
            actions=spread(self.actions),
            state=None if self.state is None else spread(self.state),
            outputs={name: spread(column) for name, column in self.outputs.items()},
            skipped={int(rows[row]): reason for row, reason in self.skipped.items()},
            versions=[by_row.get(row, self.version) for row in range(count)] if by_row else (),
        )


class AgentBatchState(ABC):
    """The ids, state, actions and pending changes of a vector of agents, in the order of `ids`."""

    outputs: dict[str, Array]
    """The extra outputs of the last answer, as requested when the agents were made."""

    version: str | None
    """The policy version that gave the last answer. If several did, see `versions`."""

    moved: list[int]
    """The ids that an operator forced onto another version, as the last `act` or `poll` learned.

    Their memory was cleared before their action.
    """

    answer: Answer | None
    """Which agents the last actions were for."""

    def __init__(self, count: int, ids: Ids | None, seed: Seeds) -> None:
        if count < 0:
            raise InvalidInputError(f"count must be 0 or more, not {count}.", field="count")
        is_empty = count == 0 and (ids is None or not len(ids))
        self._table = AgentTable(np.zeros(0, np.uint64) if is_empty else as_ids(count, ids), seed)
        self._queue = DecisionQueue(self._table)
        self._flight: Flight | None = None
        self._fallback: Array | None = None
        self._late_serials: Array | None = None
        self._restarted_ids: Array = np.zeros(0, np.uint64)
        self._versions: Sequence[str] = ()
        self.outputs, self.moved = {}, []
        self.version = self.answer = None

    def __len__(self) -> int:
        return len(self._table)

    @property
    def ids(self) -> list[int]:
        """The id of the agent in each row."""
        return list(self._table.ids.tolist())

    @property
    def versions(self) -> list[str]:
        """The policy version that answered each row of the last answer."""
        if self.answer is None or self.version is None or not len(self.answer.ids):
            return []
        return list(self._versions) or [self.version] * len(self.answer.ids)

    @property
    def actions(self) -> Array:
        """Every agent's newest action, or `fallback` if it is late or has had no action yet.

        Without a fallback, a late agent has its last action, and a row that has none is masked.
        """
        actions, has_action = self._newest_actions(ALL)
        if self._fallback is not None:
            actions[~has_action] = self._fallback
            if self._late_serials is not None:
                actions[self._table.find(self._late_serials)[0]] = self._fallback
        elif not has_action.all():
            masked = np.ma.MaskedArray(actions, mask=False)
            masked[~has_action] = np.ma.masked
            return masked
        return actions

    @property
    def fallback(self) -> Array | None:
        """The action of an agent that is late or skipped. None means its last one."""
        return self._fallback

    @fallback.setter
    def fallback(self, action: Any) -> None:
        if action is None:
            self._fallback = None
            return
        given, like = as_array(action, "fallback"), self._newest_actions(ALL)[0]
        is_castable = np.can_cast(given.dtype, like.dtype, "same_kind") or given.dtype.kind == "i"
        if given.shape != like.shape[1:] or not is_castable:
            raise InvalidInputError(
                f"fallback must be one action, {like.dtype}{list(like.shape[1:])}, "
                f"but is {given.dtype}{list(given.shape)}.",
                field="fallback",
            )
        self._fallback = given.astype(like.dtype)

    @property
    def memory_lost(self) -> list[int]:
        """The ids whose memory went with a server.

        `poll` begins a new episode for them, and they are listed until the next `poll`.
        `act` refuses them until they are reset.
        """
        table = self._table
        return [*self._restarted_ids.tolist(), *table.ids[table.location == LOST].tolist()]

    def reset(self, *, ids: Ids | None = None, seed: Seeds = None, rewards: Any = None) -> None:
        """Begin a new episode for these agents, or for all. A seed also reseeds action sampling.

        `rewards` are the last of the episodes that end. It drops the observations that these agents
        have submitted, unless those have been sent.
        """
        rows = self._table.rows_of(ids)
        rewards = as_rewards(rewards, len(self._table.ids[rows]))
        if seed is not None:
            self._table.reseed(rows, seed)
        self._table.add_rewards(rows, rewards)
        self._table.pending[rows] |= RESET if seed is None else RESET | RESEED
        self._queue.drop(rows)

    def join(self, ids: Ids, *, seed: Seeds = None) -> None:
        """Add agents as the last rows. By default they use the shared seed, if there is one."""
        self._table.join(ids, seed)

    def leave(self, ids: Ids, *, rewards: Any = None) -> None:
        """Remove these agents, with their rows, their state and what they have submitted.

        It ends their episodes, of which `rewards` are the last.
        """
        table, leaving = self._table, as_unsigned(ids, "agent_ids")
        rewards = as_rewards(rewards, len(leaving))
        if not len(leaving):
            return
        rows, is_here = table.look_up(leaving)
        if not is_here.all():
            unknown = leaving[~is_here].min()
            raise InvalidInputError(f"There is no agent {unknown} here.", field="agent_ids")
        if rewards is not None:
            table.add_rewards(table.rows_of(leaving), rewards)  # It refuses an id that comes twice.
        self._release(rows, table.rewards[rows])
        table.leave(rows)

    def upgrade(self) -> None:
        """Move each agent to the policy's current version when it next acts, which resets it."""
        self._table.pending |= UPGRADE

    def close(self) -> None:
        """Release the agents' state and stream. Acting again begins a new episode."""
        self._flight = None
        self._queue.drop(ALL)
        self._table.clear()

    @abstractmethod
    def _empty_actions(self) -> Array:
        """An array with the actions' shape and dtype, and no rows."""

    @abstractmethod
    def _release(self, rows: Array, rewards: Array) -> None:
        """End these agents' episodes, and let go of what is held for them outside the table."""

    @abstractmethod
    def _reward_leavers(self, serials: Array, rewards: Array) -> None:
        """Add to the last rewards of agents that have been released."""

    def _decisions(
        self, rows: Rows, observations: Any, mask: Any, preprocessed: bool, skip_invalid: bool
    ) -> Decisions:
        ids, serials = self._table.ids, self._table.serials
        if rows is not ALL:
            ids, serials = ids[rows], serials[rows]
        mask = None if mask is None else as_array(mask, "mask")
        return Decisions(
            ids, serials, as_named_arrays(observations), mask, preprocessed, skip_invalid
        )

    def _act_on_no_rows(self, rows: Rows) -> Array:
        if rows is ALL:
            raise InvalidInputError("There are no agents. Let one join first.", field="agent_ids")
        self.answer = Answer(self._table.ids[:0], None, {})
        self.outputs = {name: column[:0] for name, column in self.outputs.items()}
        return self._newest_actions(rows)[0]

    def _begin(self, decisions: Decisions, reset: Array | None, rewards: Array | None) -> Flight:
        """Start a flight, which takes over its agents' pending changes. None may have left."""
        table, pending, pending_rewards = self._table, None, None
        rows, _ = table.find(decisions.serials)
        if rewards is not None or table.has_rewards:
            table.has_rewards, pending_rewards = True, table.rewards[rows].copy()
            table.rewards[rows] = 0
            rewards = pending_rewards + (0 if rewards is None else rewards)
        if np.count_nonzero(table.pending[rows]):
            pending = table.pending[rows].copy()
            table.pending[rows] = 0
            flags = (pending & RESET).astype(bool)
            reset = flags if reset is None else flags | reset
            if (reseeds := (pending & RESEED).astype(bool)).any():
                reseeding = np.arange(len(table))[rows][reseeds]
                if rewards is None or pending_rewards is None:
                    self._release(reseeding, np.zeros(len(reseeding)))
                else:  # The old episode ends with a leave, so that is what carries its reward.
                    self._release(reseeding, rewards[reseeds])
                    rewards[reseeds] = pending_rewards[reseeds] = 0
                table.location[reseeding] = NEW
        seeds = table.seeds_of(rows)
        self._flight = Flight(decisions, reset, seeds, pending, rewards, pending_rewards)
        return self._flight

    def _cancel(self) -> None:
        """End the flight without an answer, which leaves its agents as they were."""
        flight, self._flight = self._flight, None
        if not flight:
            return
        rows, present = self._table.find(flight.decisions.serials)
        if flight.pending is not None:
            self._table.pending[rows] |= flight.pending[present]
        if flight.pending_rewards is not None:
            self._table.rewards[rows] += flight.pending_rewards[present]
            self._move_rewards_to_leaves(
                flight, np.delete(np.arange(len(flight.decisions.ids)), present)
            )

    def _move_rewards_to_leaves(self, flight: Flight, places: Array) -> None:
        """These rows were not taken and their agents have left, so the leaves get their rewards."""
        if flight.rewards is not None and len(places):
            self._reward_leavers(flight.decisions.serials[places], flight.rewards[places])
            flight.rewards[places] = 0

    def _commit(self, flight: Flight, result: Result, location: int) -> Array:
        """End the flight with its answer, and return the actions that the caller is to get."""
        decisions = flight.decisions
        actions, state, outputs, version, skipped, versions, _ = result
        rows, present = self._table.find(decisions.serials)
        self._flight = None
        delivered: Array = actions.copy()
        if skipped:
            self._commit_with_skipped(flight, result, location, delivered)
        elif present is ALL:
            self._table.record(rows, actions, state, location)
        else:
            kept = None if state is None else state[present]
            self._table.record(rows, actions[present], kept, location)
        ids, submissions = decisions.ids, decisions.submissions
        reasons = {int(ids[row]): reason for row, reason in skipped.items()}
        if submissions is not None and present is not ALL:  # `act` has a row per observation.
            ids, submissions, delivered = ids[present], submissions[present], delivered[present]
            outputs = {name: column[present] for name, column in outputs.items()}
            reasons = {each: reason for each, reason in reasons.items() if each in ids}
            versions = np.array(versions)[present].tolist() if versions else ()
        self.answer = Answer(ids, submissions, reasons)
        self.outputs, self.version, self._versions = outputs, version, versions
        if result.moved:
            self._report_moved(decisions.ids[present], result.moved)
        return delivered

    def _report_moved(self, staying: Array, moved: Sequence[int]) -> None:
        if ids := staying[np.isin(staying, np.array(moved, np.uint64))].tolist():
            self.moved = self.moved + ids
            logger.warning(
                "%d agents were forced onto another version of the policy, and lost their memory.",
                len(ids),
            )

    def _commit_with_skipped(
        self, flight: Flight, result: Result, location: int, delivered: Array
    ) -> None:
        """Record the good rows. The skipped ones get their fallback, and keep what was pending."""
        table, serials = self._table, flight.decisions.serials
        is_skipped = np.zeros(len(serials), bool)
        is_skipped[list(result.skipped)] = True
        rows, present = table.find(serials[good := np.flatnonzero(~is_skipped)])
        state = None if result.state is None else result.state[good[present]]
        table.record(rows, result.actions[good[present]], state, location)

        rows, present = table.find(serials[bad := np.flatnonzero(is_skipped)])
        self._move_rewards_to_leaves(flight, np.delete(bad, present))
        bad = bad[present]
        if flight.rewards is not None:
            table.rewards[rows] += flight.rewards[bad]
        if flight.pending is not None:
            table.pending[rows] |= flight.pending[bad]
        if flight.reset is not None:
            table.pending[rows] |= flight.reset[bad] * np.uint8(RESET)
        delivered[bad] = self._newest_actions(rows)[0] if self._fallback is None else self._fallback

    def _newest_actions(self, rows: Rows) -> tuple[Array, Array]:
        """A copy of these agents' actions, with zeros where they have none, and which have one."""
        has_action = self._table.has_action[rows]
        if self._table.actions is not None:
            return self._table.actions[rows].copy(), has_action
        like = self._empty_actions()
        return np.zeros((len(has_action), *like.shape[1:]), like.dtype), has_action
