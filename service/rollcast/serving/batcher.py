"""Gathering the ticks that wait for one policy into one batch."""

import asyncio
import time
from concurrent.futures import Executor
from typing import NamedTuple

from rollcast.policy.policy import Policy
from rollcast.policy.tick import Decision, Tick

# Work that is expected to take longer leaves the event loop. Less would cost more to hand over.
_INLINE_SECONDS = 0.002
_BATCH_SECONDS = 0.02


class Share(NamedTuple):
    """One caller's rows of a batch's decision."""

    decision: Decision
    rows: slice


class _Waiting(NamedTuple):
    tick: Tick
    future: asyncio.Future[Share]


class Batcher:
    """Runs one batch at a time, of whatever arrived meanwhile. Nobody waits for a batch to fill."""

    def __init__(self, policy: Policy, threads: Executor) -> None:
        self.policy = policy
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_Waiting] = []
        self._busy = False
        self._seconds_a_row = _BATCH_SECONDS  # Slow until it shows otherwise.

    def submit(self, tick: Tick) -> asyncio.Future[Share]:
        future = self._loop.create_future()
        self._waiting.append(_Waiting(tick, future))
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._start_batch)
        return future

    def _start_batch(self) -> None:
        batch, rows = self._take()
        ticks = [waiting.tick for waiting in batch]
        if rows * self._seconds_a_row < _INLINE_SECONDS:
            self._finish_batch(batch, self._decide(ticks) if ticks else [])
        else:
            running = self._loop.run_in_executor(self._threads, self._decide, ticks)
            running.add_done_callback(lambda done: self._finish_batch(batch, done.result()))

    def _take(self) -> tuple[list[_Waiting], int]:
        """The oldest ticks that can share a batch. Those whose callers left are dropped."""
        batch: list[_Waiting] = []
        later, rows, most_rows = [], 0, _BATCH_SECONDS / self._seconds_a_row
        for waiting in self._waiting:
            if waiting.future.done():
                continue
            tick = waiting.tick
            if not batch or (rows < most_rows and tick.preprocessed == batch[0].tick.preprocessed):
                batch.append(waiting)
                rows += len(tick.state)
            else:
                later.append(waiting)
        self._waiting = later
        return batch, rows

    def _decide(self, ticks: list[Tick]) -> list[Share | Exception]:
        started = time.thread_time()
        try:
            decision = self.policy.decide(Tick.join(ticks))
        except Exception as error:
            if len(ticks) == 1:
                return [error]
            # One caller's input must not fail another's call.
            return [result for tick in ticks for result in self._decide([tick])]
        self._seconds_a_row = max(time.thread_time() - started, 1e-6) / len(decision.actions)
        shares: list[Share | Exception] = []
        end = 0
        for tick in ticks:
            start, end = end, end + len(tick.state)
            shares.append(Share(decision, slice(start, end)))
        return shares

    def _finish_batch(self, batch: list[_Waiting], results: list[Share | Exception]) -> None:
        for (_, future), result in zip(batch, results, strict=True):
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
        self._busy = bool(self._waiting)
        if self._busy:
            self._loop.call_soon(self._start_batch)
