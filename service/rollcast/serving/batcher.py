"""Running the requests that wait for one policy version as one batch."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from time import perf_counter
from typing import NamedTuple

import numpy as np

from rollcast.errors import OverloadedError
from rollcast.policy.arrays import BadRowsError
from rollcast.policy.batch import PolicyInput, PolicyOutput
from rollcast.policy.policy import Policy
from rollcast.policy.state import HEADER_BYTES
from rollcast.serving.episodes import Ending, add_rewards, endings_in
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.recorder import Recorder
from rollcast.serving.state import StateTable
from rollcast.settings import Limits
from rollcast_client.types import Array

# A batch that should take longer runs on a thread. A shorter one is not worth the switch.
_MAX_INLINE_SECONDS = 0.001
_MAX_BATCH_SECONDS = 0.02
_MAX_BATCH_BYTES = 8 << 20  # Joining more would cost more in copies than it saves.
_MAX_OVERHEAD_SECONDS = 0.0005
_BATCHES_REMEMBERED = 8
_MAX_GATHER_SECONDS = 0.002
# Turns of the event loop without a new request. gRPC needs several to take up each unary call.
_STREAM_TURNS, _UNARY_TURNS = 2, 12


class BatchItem(NamedTuple):
    """The agents of one request that are on one policy version."""

    input: PolicyInput
    ids: Array
    reset: Array | None
    seeds: Array | None
    rewards: Array | None = None


class BatchSlice(NamedTuple):
    """A batch's output, and the rows of it that belong to one item."""

    output: PolicyOutput
    rows: slice
    endings: Sequence[Ending]
    """The item's episodes that its resets have ended."""
    recorded: Array | None
    """Those of `rows` that are to be recorded, if any are."""


class _Waiting(NamedTuple):
    item: BatchItem
    state: Array
    """Slots in the table if `is_held`, and otherwise the rows of state themselves."""
    is_held: bool
    future: asyncio.Future[BatchSlice]


class LatencyEstimator:
    """Bounds on the seconds that one row takes, from the last few batches.

    A batch has an overhead of its own, so a row's cost is known only between two bounds. The
    quickest batch sets both, so that one slow batch changes nothing.
    """

    def __init__(self) -> None:
        self.at_least, self.at_most = 0.0, float("inf")
        self._lows: deque[float] = deque(maxlen=_BATCHES_REMEMBERED)
        self._highs: deque[float] = deque(maxlen=_BATCHES_REMEMBERED)

    def record(self, seconds: float, rows: int) -> None:
        self._lows.append(max(0, seconds - _MAX_OVERHEAD_SECONDS) / rows)
        self._highs.append(seconds / rows)
        self.at_least, self.at_most = min(self._lows), min(self._highs)


class Batcher:
    """Runs one version's requests in batches, each of those that arrived during the one before.

    It never sleeps to fill a batch. It has a thread of its own, so a slow policy blocks no other.
    """

    def __init__(
        self, name: str, policy: Policy, table: StateTable, limits: Limits, metrics: ActMetrics
    ) -> None:
        self.name, self.policy, self.table = name, policy, table
        self.metrics = metrics.for_policy(name)
        self.version_metrics = metrics.for_version(name, policy.version, table)
        self.recorder: Recorder | None = None
        self.last_used = perf_counter()
        self._limits, self._waiting_gauge = limits, metrics.waiting_rows
        self._thread = ThreadPoolExecutor(1, f"inference-{name}")
        self._loop = asyncio.get_running_loop()
        self._latency = LatencyEstimator()
        self._waiting: list[_Waiting] = []
        self._waiting_rows = self._reported_rows = 0
        self._is_on_thread = self._had_several_requests = False
        self._task: asyncio.Task[None] | None = None
        self._waiting_bytes = 0
        self._observation_bytes = {
            preprocessed: sum(s.example().nbytes for s in policy.input_specs(preprocessed).values())
            for preprocessed in (False, True)
        }
        graph_inputs = self._observation_bytes[True]
        self._row_bytes = {
            preprocessed: policy.state_layout.width + size
            for preprocessed, size in ((False, policy.pipeline.row_bytes), (True, graph_inputs))
        }

    def submit(
        self, item: BatchItem, state: Array, *, is_held: bool = False
    ) -> asyncio.Future[BatchSlice]:
        """Queue an item. If `is_held`, `state` is its slots, and the batch updates the table."""
        size = item.input.rows * self._row_bytes[item.input.preprocessed]
        if size > self._limits.max_graph_bytes and not item.input.preprocessed:
            what = "The bytes that the pipeline would make of these observations"
            self._limits.enforce("max_graph_bytes", size, what)
        if self._waiting:
            self._check_room()
        future = self._loop.create_future()
        self._waiting.append(_Waiting(item, state, is_held, future))
        self._waiting_rows += item.input.rows
        self._waiting_bytes += size
        if self._task is None:
            self._task = self._loop.create_task(self._run())
        elif self._is_on_thread:  # Otherwise it is gone before anybody can read the gauge.
            self._report_waiting()
        return future

    def _check_room(self) -> None:
        if self._waiting_rows * self._latency.at_least > self._limits.max_wait_seconds:
            limit = f"{self._limits.max_wait_seconds:g} seconds of work (--max-wait-seconds)"
        elif self._waiting_bytes > self._limits.max_waiting_bytes:
            limit = f"{self._limits.max_waiting_bytes:,} bytes (--max-waiting-bytes)"
        else:
            return
        self.version_metrics.errors += 1
        raise OverloadedError(f"The queue for {self.name} is at its limit of {limit}. Try again.")

    def _report_waiting(self) -> None:
        if change := self._waiting_rows - self._reported_rows:
            self._waiting_gauge.inc(change)
            self._reported_rows = self._waiting_rows

    async def _run(self) -> None:
        while self._waiting:
            await self._gather()
            await self._run_batch(self._take())
        self._task = None

    async def _gather(self) -> None:
        """Let the event loop turn while it brings more requests. A lone stream skips this."""
        turns = (
            _STREAM_TURNS * self._had_several_requests if self._waiting[0].is_held else _UNARY_TURNS
        )
        quiet, deadline = 0, perf_counter() + _MAX_GATHER_SECONDS
        while quiet < turns and perf_counter() < deadline:
            seen = len(self._waiting)
            await asyncio.sleep(0)
            quiet = quiet + 1 if len(self._waiting) == seen else 0
        self._had_several_requests = len(self._waiting) > 1

    def _take(self) -> list[_Waiting]:
        """Remove the oldest items that can share a batch from the queue."""
        first, queue, self._waiting = self._waiting[0], self._waiting, []
        kind = first.is_held, first.item.input.preprocessed
        row_bytes = self._row_bytes[first.item.input.preprocessed]
        max_rows = min(_MAX_BATCH_SECONDS / self._latency.at_most, _MAX_BATCH_BYTES / row_bytes)
        batch, rows = [], 0
        for each in queue:
            if rows <= max_rows and (each.is_held, each.item.input.preprocessed) == kind:
                batch.append(each)
                rows += each.item.input.rows
            else:
                self._waiting.append(each)
        self._waiting_rows -= rows
        self._waiting_bytes -= rows * row_bytes
        self._report_waiting()
        return batch

    async def _run_batch(self, batch: list[_Waiting]) -> None:
        batch = [each for each in batch if not each.future.done()]  # Some callers have gone.
        try:
            if batch:
                await self._answer(batch)
        except Exception as error:
            if half := len(batch) // 2:  # One caller's input must not fail another's call.
                await self._run_batch(batch[:half])
                await self._run_batch(batch[half:])
            elif not batch[0].future.done():
                self.version_metrics.errors += 1
                if isinstance(error, BadRowsError):
                    error.ids = batch[0].item.ids[error.rows]
                batch[0].future.set_exception(error)

    async def _answer(self, batch: list[_Waiting]) -> None:
        items, states, (is_held, *_), futures = zip(*batch, strict=True)
        ends = list(accumulate(item.input.rows for item in items))
        slices = list(map(slice, [0, *ends], ends))
        layout = self.policy.state_layout
        slots = state = states[0] if is_held and len(states) == 1 else np.concatenate(states)
        if is_held:
            state = self.table.gather(slots)
        endings: list[Sequence[Ending]] = [()] * len(items)
        starts = 0
        for index, (item, rows) in enumerate(zip(items, slices, strict=True)):
            if item.rewards is not None:
                add_rewards(state[rows], item.rewards)
            if item.reset is not None and 1 in item.reset.tobytes():
                old = layout.reset_in_place(state[rows], item.reset, item.ids, item.seeds)
                endings[index] = endings_in(old, item.reset, item.ids, item.rewards)
                starts += len(old) // HEADER_BYTES
        if not is_held:
            layout.check_memory(state)

        self.metrics.batch_rows.observe(len(state))
        inputs = [item.input for item in items]
        if len(state) * self._latency.at_most < _MAX_INLINE_SECONDS:
            output = self._infer(inputs, state)
        else:
            self._is_on_thread = True
            try:
                output = await self._loop.run_in_executor(self._thread, self._infer, inputs, state)
            finally:
                self._is_on_thread = False

        recorded = None
        if self.recorder:
            size = self._observation_bytes[inputs[0].preprocessed]
            recorded = self.recorder.select(output.state, starts, size)
        gone = [future.done() for future in futures]
        if is_held:  # A session that has closed meanwhile has given up its slots.
            kept = ~np.repeat(gone, np.diff([0, *ends])) if any(gone) else slice(None)
            self.table.scatter(slots[kept], output.state[kept])
        for future, rows, ended in zip(futures, slices, endings, strict=True):
            if not future.done():
                own = recorded if recorded is None or len(items) == 1 else _within(recorded, rows)
                future.set_result(BatchSlice(output, rows, ended, own))

    def _infer(self, inputs: list[PolicyInput], state: Array) -> PolicyOutput:
        self.last_used = began = perf_counter()
        output = self.policy.advance(PolicyInput.concatenate(inputs), state)
        self._latency.record(perf_counter() - began, len(state))
        return output


def _within(ordered: Array, rows: slice) -> Array | None:
    first, last = ordered.searchsorted(rows.start), ordered.searchsorted(rows.stop)
    return ordered[first:last] if last > first else None
