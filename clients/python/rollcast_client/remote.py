"""Agents whose policy runs on a server. When their stream ends, they continue on a new one."""

import asyncio
import logging
import random
import time
from collections.abc import Iterable
from contextlib import closing

import numpy as np

from rollcast_client.agents import AsyncVectorAgent, VectorAgent
from rollcast_client.decisions import Decisions
from rollcast_client.errors import ConflictError, OverloadedError, RollcastError, UnavailableError
from rollcast_client.leaves import warn_uncounted
from rollcast_client.session import Session, Wait
from rollcast_client.stream import AsyncStream, Stream, StreamEvent, no_answer
from rollcast_client.table import LOST, NEW, ON_CLIENT, is_anywhere
from rollcast_client.types import Array

logger = logging.getLogger("rollcast_client")

_MIN_BACKOFF, _MAX_BACKOFF = 0.05, 2.0
_MIN_SILENCE, _MAX_SILENCE = 5.0, 30.0
_MAX_FRAME_SECONDS = 1.0
_MAX_CLOSE_SECONDS = 1.0


class RemoteVectorAgent(Session[Stream], VectorAgent):
    """The `VectorAgent` of a `Client`."""

    _stream_type = Stream

    _backoff = _retry_at = _polled_at = 0.0
    _silent_seconds = 0.0
    _silent_streams = 0
    _send_error: Exception | None = None

    def close(self) -> None:
        self.close_all([self])

    @staticmethod
    def close_all(vectors: Iterable["RemoteVectorAgent"]) -> None:
        """Close them all, and wait up to 1 second in total for their returns to be counted."""
        deadline = time.monotonic() + _MAX_CLOSE_SECONDS
        in_flight_last = sorted(vectors, key=lambda each: each._is_sent)
        sent = [each._finish_flight_and_close(deadline) for each in in_flight_last]
        for stream, count in filter(None, sent):
            _check_counted(stream.receive(max(deadline - time.monotonic(), 0)), count)
            stream.close()

    def _finish_flight_and_close(self, deadline: float) -> tuple[Stream, int] | None:
        is_submitted = self._flight and self._flight.decisions.submissions is not None
        if self._table.has_rewards and is_submitted and self._is_sent and self._stream:
            event = self._stream.receive(max(deadline - time.monotonic(), 0))
            if event is not None:
                self._apply_abandoned(event)
        return self._close()

    def _act(self, decisions: Decisions, reset: Array | None, rewards: Array | None) -> Array:
        with closing(self._act_steps(decisions, reset, rewards)) as steps:
            step = next(steps)
            while isinstance(step, Wait):
                if step.for_event and self._stream:
                    step = steps.send(self._stream.receive(step.seconds))
                else:
                    time.sleep(step.seconds)
                    step = next(steps)
            next(steps, None)  # Ending it is cheaper than closing it.
            return step

    def _collect(self) -> Array | None:
        self._replicas.check_open()
        if error := self._send_error:
            self._send_error = None
            raise error
        now = time.monotonic()
        # The time for which the game itself was stopped is not held against the server.
        self._silent_seconds += min(now - self._polled_at, _MAX_FRAME_SECONDS)
        self._polled_at = now
        event = self._next_event()
        try:
            if event is not None and self._flight and self._flight.decisions.submissions is None:
                self._apply_abandoned(event)
            elif event is not None:
                return self._apply_or_retry(event)
            return None
        finally:
            if is_anywhere(LOST, self._table.location):
                self._restart(
                    self._table.location == LOST,
                    "The stream broke. With keep_state=True they would have carried on.",
                )

    def _dispatch(self) -> None:
        if self._is_sent or self._replicas.is_closed or time.monotonic() < self._retry_at:
            return
        if self._flight and not np.isin(self._flight.decisions.serials, self._table.serials).any():
            self._cancel()  # All of its agents have left.
        if not self._flight and self._queue:
            leaving = len(self._leaves)
            decisions = self._queue.take(lambda each: self._requests.max_rows(each, leaving))
            self._begin(decisions, None, None)
        if self._flight:
            self._silent_seconds, self._polled_at = 0, time.monotonic()
            try:
                self._send(self._flight)
            except Exception as error:
                # This poll may have an answer to return, so the next one raises.
                self._cancel()
                self._send_error = error

    def _next_event(self) -> StreamEvent | None:
        """What the stream has for us. One that has been silent for too long counts as broken."""
        if not self._stream:
            return None
        if (event := self._stream.receive(0)) is not None or not self._is_sent:
            return event
        limit = max(self._timeout, _MAX_SILENCE)
        if not self._only_server_has_state():
            # It doubles, or a request that takes longer would never be answered.
            limit = min(min(self._timeout, _MIN_SILENCE) * 2**self._silent_streams, limit)
        if self._silent_seconds < limit:
            return None
        self._silent_streams = min(self._silent_streams + 1, 16)
        return no_answer(self._stream.address)

    def _apply_or_retry(self, event: StreamEvent) -> Array | None:
        try:
            actions = self._apply(event)
        except (UnavailableError, OverloadedError) as error:
            is_hand_over = not isinstance(event, Exception) and event.HasField("draining")
            if is_hand_over and not self._backoff:
                self._backoff = _MIN_BACKOFF / 2  # Only the first is followed at once.
            else:
                if self._backoff < _MIN_BACKOFF:
                    cause = "The server is stopping." if is_hand_over else error
                    logger.warning("%s Trying again.", cause)
                self._back_off()
            return None
        except Exception as error:
            if (is_refused := self._flag_refused_state(error)).any():
                self._restart(is_refused, "This server does not have their version of the policy.")
                return None
            self._cancel()
            if not self._stream:
                self._back_off()
            raise
        self._backoff = self._silent_streams = 0
        return actions

    def _back_off(self) -> None:
        self._backoff = min(max(2 * self._backoff, _MIN_BACKOFF), _MAX_BACKOFF)
        self._retry_at = time.monotonic() + self._backoff * random.SystemRandom().uniform(0.5, 1)

    def _flag_refused_state(self, error: Exception) -> Array:
        """Flag the agents that brought state which, sent again, would fail every request."""
        table = self._table
        flags = np.zeros(len(table), bool)
        if self._flight and isinstance(error, RollcastError) and error.field == "state":
            decisions, reset, *_ = self._flight
            rows, _ = table.find(decisions.serials if reset is None else decisions.serials[~reset])
            flags[rows] = table.location[rows] == ON_CLIENT
        return flags

    def _restart(self, is_lost: Array, cause: str) -> None:
        table = self._table
        table.location[is_lost] = NEW
        self._restarted_ids = np.concatenate([self._restarted_ids, table.ids[is_lost]])
        logger.warning("%d agents lost their memory, and start again. %s", is_lost.sum(), cause)


class AsyncRemoteVectorAgent(Session[AsyncStream], AsyncVectorAgent):
    """The `AsyncVectorAgent` of an `AsyncClient`."""

    _stream_type = AsyncStream
    _is_acting = False

    closing_tasks: set["asyncio.Task[None]"]
    """The client's tasks that wait for closed agents' last returns to be counted."""

    def close(self) -> None:
        if not (last := self._close()):
            return
        try:
            task = asyncio.get_running_loop().create_task(self._finish_stream(*last))
        except RuntimeError:  # Its event loop has ended.
            _check_counted(None, last[1])
        else:
            self.closing_tasks.add(task)
            task.add_done_callback(self.closing_tasks.discard)

    async def __aexit__(self, *_: object) -> None:
        self.close()
        if self.closing_tasks:
            await asyncio.wait(self.closing_tasks)

    @staticmethod
    async def _finish_stream(stream: AsyncStream, count: int) -> None:
        event = None
        try:
            event = await stream.receive(_MAX_CLOSE_SECONDS)
        finally:
            _check_counted(event, count)
            stream.close()

    async def _act(self, decisions: Decisions, reset: Array | None, rewards: Array | None) -> Array:
        if self._is_acting:
            raise ConflictError("These agents are still waiting for their last act().")
        self._is_acting = True
        try:
            with closing(self._act_steps(decisions, reset, rewards)) as steps:
                step = next(steps)
                while isinstance(step, Wait):
                    if step.for_event and self._stream:
                        step = steps.send(await self._stream.receive(step.seconds))
                    else:
                        await asyncio.sleep(step.seconds)
                        step = next(steps)
                next(steps, None)
                return step
        finally:
            self._is_acting = False


def _check_counted(event: StreamEvent | None, count: int) -> None:
    """Warn unless `event` says that the server took a stream's last leaves."""
    if event is None:
        warn_uncounted(count, "The server did not answer before their agents closed.")
    elif isinstance(event, Exception):
        warn_uncounted(count, str(event))
    elif event.HasField("error"):
        warn_uncounted(count, event.error.message)
