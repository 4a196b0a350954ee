"""Gathering the ticks that wait for one policy into one batch."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import NamedTuple

from rollcast.errors import OverloadedError
from rollcast.policy.batch import PolicyInput, PolicyOutput
from rollcast.policy.policy import Policy
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.pace import Pace
from rollcast.settings import Limits

# Work that is expected to take longer leaves the event loop. Less would cost more to hand over.
_INLINE_SECONDS = 0.001
_BATCH_SECONDS = 0.02
_ARRIVAL_SECONDS = 0.001
_GATHER_SECONDS = 0.002
_QUIET_TURNS = 1
_TURNS_TO_ARRIVE = 6  # Of the event loop, between gRPC accepting a call and its handler starting.

Share = tuple[PolicyOutput, slice]
"""A batch's decision, and one caller's rows of it."""

_Waiting = tuple[PolicyInput, asyncio.Future[Share]]


class Arrivals:
    """Unary calls that have begun, but whose requests are still being read.

    gRPC takes such calls up one by one, so unless a batch waited for them each would run alone.
    """

    def __init__(self) -> None:
        self._count = 0
        self._latest = 0.0

    def __enter__(self) -> None:
        self._count += 1
        self._latest = perf_counter()

    def __exit__(self, *_: object) -> None:
        self._count -= 1

    def __bool__(self) -> bool:
        return self._count > 0 and self.is_recent

    @property
    def is_recent(self) -> bool:
        return perf_counter() - self._latest < _ARRIVAL_SECONDS


class Shared(NamedTuple):
    """What all of a process's batchers have in common."""

    limits: Limits
    metrics: ActMetrics
    arrivals: Arrivals


class Batcher:
    """Runs one batch at a time, of whatever arrived meanwhile. Nobody waits for a batch to fill.

    It has a thread of its own, so a slow policy takes its share of the CPU and blocks no other.
    """

    def __init__(self, name: str, policy: Policy, shared: Shared) -> None:
        self.policy = policy
        self.last_used = perf_counter()
        self._name = name
        self._limits, self._metrics, self._arrivals = shared
        self.seconds = self._metrics.seconds[name]
        self._thread = ThreadPoolExecutor(1, f"inference-{name}")
        self._loop = asyncio.get_running_loop()
        self._pace = Pace()
        self._waiting: list[_Waiting] = []
        self._waiting_rows = 0
        self._is_busy = False
        self._row_bytes = policy.state_layout.width + policy.pipeline.row_bytes

    def submit(self, tick: PolicyInput) -> asyncio.Future[Share]:
        rows = len(tick.state)
        if rows * self._row_bytes > self._limits.max_graph_bytes and not tick.preprocessed:
            what = "The bytes that the pipeline would make of these observations"
            self._limits.enforce("max_graph_bytes", rows * self._row_bytes, what)
        if self._waiting:
            self._check_room()
        future = self._loop.create_future()
        self._waiting.append((tick, future))
        self._count_waiting(rows)
        if not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._gather, perf_counter() + _GATHER_SECONDS)
        return future

    def _check_room(self) -> None:
        if self._waiting_rows * self._pace.at_least > self._limits.max_wait_seconds:
            limit = f"{self._limits.max_wait_seconds:g} seconds of work (--max-wait-seconds)"
        elif self._waiting_rows * self._row_bytes > self._limits.max_waiting_bytes:
            limit = f"{self._limits.max_waiting_bytes:,} bytes (--max-waiting-bytes)"
        else:
            return
        raise OverloadedError(f"The queue for {self._name} is at its limit of {limit}. Try again.")

    def _count_waiting(self, rows: int) -> None:
        self._waiting_rows += rows
        self._metrics.waiting_rows += rows

    def _gather(self, deadline: float, seen: int = 0, quiet_turns: int = 0) -> None:
        """Let the event loop turn while it brings more ticks. It never sleeps for them."""
        quiet_turns = quiet_turns + 1 if len(self._waiting) == seen else 0
        patience = _TURNS_TO_ARRIVE if self._arrivals.is_recent else _QUIET_TURNS
        if perf_counter() < deadline and (quiet_turns < patience or self._arrivals):
            self._loop.call_soon(self._gather, deadline, len(self._waiting), quiet_turns)
        else:
            self._start_batch()

    def _start_batch(self) -> None:
        batch, rows = self._take()
        if not batch:
            self._is_busy = False
            return
        self._metrics.batch_rows[self._name].observe(rows)
        ticks = [tick for tick, _ in batch]
        if rows * self._pace.at_most < _INLINE_SECONDS:
            self._finish_batch(batch, self._decide(ticks))
        else:
            running = self._loop.run_in_executor(self._thread, self._decide, ticks)
            running.add_done_callback(lambda done: self._finish_batch(batch, done.result()))

    def _take(self) -> tuple[list[_Waiting], int]:
        """The oldest ticks that can share a batch. Those whose callers left are dropped."""
        batch: list[_Waiting] = []
        later: list[_Waiting] = []
        rows, rows_later, most_rows = 0, 0, _BATCH_SECONDS / self._pace.at_most
        for waiting in self._waiting:
            tick, future = waiting
            if future.done():
                continue
            if not batch or (rows < most_rows and tick.can_join(batch[0][0])):
                batch.append(waiting)
                rows += len(tick.state)
            else:
                later.append(waiting)
                rows_later += len(tick.state)
        self._waiting = later
        self._count_waiting(rows_later - self._waiting_rows)
        return batch, rows

    def _decide(self, ticks: list[PolicyInput]) -> list[Share | Exception]:
        self.last_used = started = perf_counter()
        try:
            decision = self.policy.infer(PolicyInput.concatenate(ticks))
        except Exception as error:
            if len(ticks) == 1:
                return [error]
            # One caller's input must not fail another's call.
            return [result for tick in ticks for result in self._decide([tick])]
        shares: list[Share | Exception] = []
        end = 0
        for tick in ticks:
            start, end = end, end + len(tick.state)
            shares.append((decision, slice(start, end)))
        self._pace.record(perf_counter() - started, end)
        return shares

    def _finish_batch(self, batch: list[_Waiting], results: list[Share | Exception]) -> None:
        for (_, future), result in zip(batch, results, strict=True):
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
        self._is_busy = bool(self._waiting)
        if self._is_busy:
            self._loop.call_soon(self._start_batch)
