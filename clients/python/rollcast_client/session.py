"""The agents' stream, and where their state goes when it ends. Nothing here waits."""

import time
from collections.abc import Generator, Iterator
from itertools import cycle
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rollcast_client.batch_state import AgentBatchState, Flight, Ids
from rollcast_client.decisions import Decisions
from rollcast_client.errors import ConflictError, RollcastError, UnavailableError
from rollcast_client.messages import AgentOptions, RequestBuilder, read_result
from rollcast_client.replicas import Replicas
from rollcast_client.stream import AsyncStream, Stream, StreamEvent, no_answer
from rollcast_client.table import ALL, LOST, ON_BOTH, ON_CLIENT, ON_SERVER, RESET, is_anywhere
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


class Wait(NamedTuple):
    """Asks `act` to wait for the stream's next event, or else to sleep."""

    seconds: float
    for_event: bool = True


Steps = Generator[Wait | Array, StreamEvent | None, None]


class Session(AgentBatchState, Generic[AnyStream]):
    """Sends flights and applies what comes back. Subclasses do the waiting."""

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
        self._requests, self._action_spec = (
            RequestBuilder(options, self._table),
            options.info.action,
        )
        self._replicas, self._turns = replicas, cycle(replicas.round_robin())
        self._timeout = timeout
        self._stream: AnyStream | None = None
        self._stream_reads_packed = False
        self._is_sent = False
        """Whether the stream owes the flight a response."""
        self._leaving: list[int] = []
        self._leaving_sent = 0

    def close(self) -> None:
        super().close()
        self._close_stream()

    def _empty_actions(self) -> Array:
        return np.zeros((0, *self._action_spec.shape), DTYPES[self._action_spec.dtype])

    def _release(self, ids: Array) -> None:
        if self._stream:
            self._leaving += ids.tolist()

    def _send(self, flight: Flight) -> None:
        request = self._requests.build(flight, self._leaving, self._stream_reads_packed)
        self._stream = self._stream or self._stream_type(next(self._turns))
        self._is_sent, self._leaving_sent = True, len(self._leaving)
        self._stream.send(request)
        _, present = self._table.find(flight.decisions.serials)
        if present is not ALL:  # The request brings back those that have left.
            self._release(np.delete(flight.decisions.ids, present))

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
        del self._leaving[: self._leaving_sent]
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
        self._stream, self._leaving = None, []
        self._is_sent = self._stream_reads_packed = False
        location = self._table.location
        location[location == ON_BOTH] = ON_CLIENT
        location[location == ON_SERVER] = LOST

    def _only_server_has_state(self) -> bool:
        return is_anywhere(ON_SERVER, self._table.location)

    def _act_steps(self, decisions: Decisions, reset: Array | None) -> Steps:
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
                raise ConflictError("Some of these agents left before their act() could be sent.")
        flight = self._begin(decisions, reset)
        try:
            for delay, wait in self._attempts(deadline):
                if delay:
                    yield from self._wait(Wait(delay, for_event=False))
                self._check_memory(flight)
                self._send(flight)
                event = yield from self._wait(Wait(wait))
                if event is None:
                    failure = self._pass_over_silent_server()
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

    def _pass_over_silent_server(self) -> UnavailableError:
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
