"""The agents' stream, and where their state goes when it ends. Nothing here waits."""

import time
from collections.abc import Generator, Iterator
from itertools import cycle
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rollcast_client.batch_state import AgentBatchState, Flight, Ids
from rollcast_client.decisions import Decisions
from rollcast_client.errors import ConflictError, RollcastError, UnavailableError
from rollcast_client.leaves import Leaves, warn_uncounted
from rollcast_client.messages import AgentOptions, RequestBuilder, read_result
from rollcast_client.replicas import Replicas
from rollcast_client.stream import AsyncStream, Stream, StreamEvent, no_answer
from rollcast_client.table import ALL, LOST, ON_BOTH, ON_CLIENT, ON_SERVER, RESET, Rows, is_anywhere
from rollcast_client.tensors import DTYPES, read_tensor
from rollcast_client.types import Array, Seeds
from rollcast_client.v1 import policy_pb2 as pb

AnyStream = TypeVar("AnyStream", Stream, AsyncStream)

_IMMEDIATE_ATTEMPTS = 4
_RETRY_INTERVAL = 0.05
_STILL_WAITING = (
    " Only it has the agents' memory, so the next act() goes on waiting for it. "
    "Call reset() to begin again without it."
)
_LEFT_TOO_SOON = "Some of these agents left before their act() could be sent."
_STREAM_ENDED = "The stream that held their agents has ended."


class Wait(NamedTuple):
    """A pause that `act` must make: until the stream's next event, or else a plain sleep."""

    seconds: float
    for_event: bool = True


Steps = Generator[Wait | Array, StreamEvent | None, None]


class Session(AgentBatchState, Generic[AnyStream]):
    """The stream of a remote vector agent, which sends each request and applies its response.

    Subclasses do the waiting.
    """

    _stream_type: type[AnyStream]

    def __init__(
        self,
        count: int,
        ids: Ids | None,
        seed: Seeds,
        options: AgentOptions,
        replicas: Replicas,
        timeout: float,
    ) -> None:
        super().__init__(count, ids, seed)
        self._requests = RequestBuilder(options, self._table)
        self._action_spec = options.info.action
        self._replicas, self._turns = replicas, cycle(replicas.round_robin())
        self._timeout = timeout
        self._stream: AnyStream | None = None
        self._stream_reads_packed = False
        self._is_sent = False
        """Whether the stream owes the flight a response."""
        self._sent_rows: Rows = ALL
        """The flight's rows that its request has."""
        self._leaves = Leaves()

    def _close(self) -> tuple[AnyStream, int] | None:
        """Close, but first send as leaves the episodes that have ended and are not counted yet.

        If there are any, this returns their stream, which the caller must close, and their number.
        """
        table, last = self._table, None
        if table.has_rewards:
            is_waiting = self._is_sent
            self._cancel()
            ended = np.flatnonzero(table.pending & RESET)
            self._release(ended, table.rewards[ended])
            # Without the flight's answer it is not known which of its rewards are still to send.
            if self._stream and self._leaves and not is_waiting:
                self._stream.send(self._requests.build_leave(self._leaves))
                last = self._stream, len(self._leaves)
                self._stream, self._leaves = None, Leaves()
        super().close()
        self._close_stream()
        return last

    def _empty_actions(self) -> Array:
        return np.zeros((0, *self._action_spec.shape), DTYPES[self._action_spec.dtype])

    def _release(self, rows: Array, rewards: Array) -> None:
        table = self._table
        serials, location = table.serials[rows], table.location[rows]
        held = location >= ON_BOTH  # Or it will be, once the request under way is answered.
        if self._flight and self._is_sent and not held.all():
            held |= np.isin(serials, self._flight.decisions.serials)
        self._leaves.add(table.ids[rows[held]], serials[held], rewards[held])
        if table.has_rewards:
            warn_uncounted(int((location[~held] == ON_CLIENT).sum()), _STREAM_ENDED)

    def _reward_leavers(self, serials: Array, rewards: Array) -> None:
        self._leaves.add_rewards(serials, rewards)

    def _send(self, flight: Flight) -> None:
        ids, serials = flight.decisions.ids, flight.decisions.serials
        _, present = self._table.find(serials)
        gone, self._sent_rows = None, ALL
        if not isinstance(present, slice):
            gone = np.delete(np.arange(len(ids)), present)
            if self._table.has_rewards:  # To bring them back would count an episode that never was.
                if not len(present):
                    raise ConflictError(_LEFT_TOO_SOON)
                self._move_rewards_to_leaves(flight, gone)
                flight, gone, self._sent_rows = flight.select(present), None, present
        request = self._requests.build(flight, self._leaves, self._stream_reads_packed)
        self._stream = self._stream or self._stream_type(next(self._turns))
        self._is_sent = True
        self._stream.send(request)
        if gone is not None:  # The request brings back those that have left.
            self._leaves.add(ids[gone], serials[gone], np.zeros(len(gone)))

    def _apply(self, event: StreamEvent) -> Array:
        """Commit the flight and return its actions, or raise. The flight outlasts an error."""
        self._is_sent = False
        if isinstance(event, Exception):
            self._close_stream()
            raise event
        if event.HasField("draining"):
            self._take_state(event.draining)
            self._close_stream()
            raise UnavailableError(event.error.message)
        result = read_result(event)
        assert self._flight
        if not isinstance(self._sent_rows, slice):
            result = result.spread(self._sent_rows, len(self._flight.decisions.ids))
        self._leaves.confirm()
        self._stream_reads_packed = event.reads_packed
        return self._commit(self._flight, result, ON_SERVER if result.state is None else ON_BOTH)

    def _take_state(self, draining: pb.Draining) -> None:
        table = self._table
        for agents in draining.agents:
            rows, is_here = table.look_up(np.array(agents.agent_ids, np.uint64))
            is_held = table.location[rows] >= ON_BOTH  # Or the id is another agent's by now.
            table.set_state(rows[is_held], read_tensor(agents.state)[is_here][is_held], ON_CLIENT)

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.close()
        if self._table.has_rewards:
            warn_uncounted(len(self._leaves), _STREAM_ENDED)
        self._stream, self._leaves = None, Leaves()
        self._is_sent = self._stream_reads_packed = False
        location = self._table.location
        location[location == ON_BOTH] = ON_CLIENT
        location[location == ON_SERVER] = LOST

    def _only_server_has_state(self) -> bool:
        return is_anywhere(ON_SERVER, self._table.location)

    def _act_steps(self, decisions: Decisions, reset: Array | None, rewards: Array | None) -> Steps:
        """`act`, blocking or awaited: yields what to wait for, and at last the actions.

        To close it early is to give up. If that would cost any agent its memory, the request stays
        under way, and the next call waits for it first.
        """
        self._replicas.check_open()
        decisions.check_rows()
        deadline = time.monotonic() + self._timeout
        if self._flight:
            yield from self._finish_abandoned(decisions, reset)
            if self._table.find(decisions.serials)[1] is not ALL:
                raise ConflictError(_LEFT_TOO_SOON)
        flight = self._begin(decisions, reset, rewards)
        try:
            for delay, wait in self._attempts(deadline):
                if delay:
                    yield from self._wait(Wait(delay, for_event=False))
                self._check_memory(flight)
                self._send(flight)
                event = yield from self._wait(Wait(wait))
                if event is None:
                    failure = self._give_up_on_stream()
                    continue
                try:
                    actions = self._apply(event)
                except UnavailableError as error:
                    if self._stream:  # It is the server's answer, and no fault of the stream.
                        raise
                    failure = error
                else:
                    yield actions
                    return
            raise failure
        finally:
            if self._is_sent and not self._only_server_has_state():
                self._close_stream()
            if not self._is_sent:
                self._cancel()
            elif rewards is not None and self._flight is flight:
                self._offset_rewards(flight, rewards)

    def _offset_rewards(self, flight: Flight, rewards: Array) -> None:
        """Take back the rewards of an `act` that raises but stays under way: they are given again.

        One that ends an episode cannot be taken back.
        """
        assert flight.pending_rewards is not None
        offset = rewards if flight.reset is None else rewards * ~flight.reset
        rows, present = self._table.find(flight.decisions.serials)
        self._table.rewards[rows] -= offset[present]
        flight.pending_rewards[:] += offset

    def _attempts(self, deadline: float) -> Iterator[tuple[float, float]]:
        """Yield the seconds to wait before each attempt and for its answer, until the deadline."""
        for attempt, wait in enumerate(self._replicas.waits(self._timeout)):
            delay = _RETRY_INTERVAL if attempt >= _IMMEDIATE_ATTEMPTS else 0
            if self._only_server_has_state():  # There is no other replica to try.
                wait = max(deadline - time.monotonic(), 0)
            yield delay, wait
            if time.monotonic() >= deadline:
                return

    def _wait(self, wait: Wait) -> Generator[Wait, StreamEvent | None, StreamEvent | None]:
        event = yield wait
        if not self._flight:
            self._replicas.check_open()
            raise ConflictError("These agents were closed while they waited for act().")
        return event

    def _finish_abandoned(self, decisions: Decisions, reset: Array | None) -> Steps:
        """Wait for the request of an `act` that gave up, unless no memory depends on it now."""
        needs_memory = self._needs_memory(decisions, reset)
        event = yield from self._wait(Wait(self._timeout if needs_memory else 0))
        if event is not None:
            self._apply_abandoned(event)
        elif needs_memory:
            assert self._stream
            raise no_answer(self._stream.address, _STILL_WAITING)
        else:
            self._close_stream()
            self._cancel()

    def _apply_abandoned(self, event: StreamEvent) -> None:
        try:
            self._apply(event)
        except RollcastError:
            pass  # Its caller has had an error already.
        finally:
            self._cancel()

    def _needs_memory(self, decisions: Decisions, reset: Array | None) -> bool:
        """Whether an agent whose state only the server has is to go on with its episode."""
        assert self._flight
        table = self._table
        goes_on = (table.location == ON_SERVER) & (table.pending & RESET == 0)
        if reset is not None:
            goes_on[table.find(decisions.serials[reset])[0]] = False
        if (pending := self._flight.pending) is not None:
            goes_on[table.find(self._flight.decisions.serials[pending & RESET != 0])[0]] = False
        return bool(goes_on.any())

    def _give_up_on_stream(self) -> UnavailableError:
        assert self._stream
        address = self._stream.address
        if self._only_server_has_state():
            raise no_answer(address, _STILL_WAITING)
        self._close_stream()
        return no_answer(address)

    def _check_memory(self, flight: Flight) -> None:
        if not is_anywhere(LOST, self._table.location):
            return
        rows, present = self._table.find(flight.decisions.serials)
        is_lost = self._table.location[rows] == LOST
        if (is_lost if flight.reset is None else is_lost & ~flight.reset[present]).any():
            raise UnavailableError(
                "The stream broke, and the agents' memory with it. Call reset(). "
                "With keep_state=True they would have carried on."
            )
