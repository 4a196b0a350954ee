"""The reconciler, which makes the queue agree with the store so that every open job ends."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from rollcast.errors import NotFoundError, RollcastError
from rollcast.jobs.queue import JobQueue, Task
from rollcast.jobs.views import spec_of
from rollcast.rendering.ranges import gaps, missing, parts_named, seeds_reached
from rollcast.settings import Limits
from rollcast.store.jobs import JobOutcome, JobStore, id_prefix_at, job_age
from rollcast.store.records import UnreadableError
from rollcast.utils.logs import log_context

log = logging.getLogger(__name__)

MAX_FAILURES = 3
MAX_RUNS = 6  # A lost worker is seldom its task's fault, and preemptible machines are lost often.

_RECONCILE_INTERVAL = 1.5
_MAX_REMOVAL_INTERVAL = 600
_SUBMIT_TIMEOUT = 3600


class Reconciler:
    """Recovers the tasks that the queue has lost, stops needless ones, and removes old jobs.

    It keeps nothing between calls, so any server can run it.
    """

    def __init__(self, jobs: JobStore, queue: JobQueue, limits: Limits) -> None:
        self._jobs, self._queue, self._limits = jobs, queue, limits

    def reconcile(self, pause: Callable[[], object]) -> None:
        """Repair the differences between the store and the queue that outlast a call to `pause`.

        A task on its way into the queue or to a worker looks lost for a moment, so one look is
        not enough.
        """
        lost, stale = self._differences()
        if not (lost or stale):
            return
        pause()
        still_lost, still_stale = self._differences()
        for job_id, starts in _by_job(stale & still_stale).items():
            self._queue.cancel(job_id, starts)
        for task in sorted(lost.keys() & still_lost.keys(), reverse=True):  # The oldest in front.
            with _skip_if_unreadable(task.job_id):
                self._recover(task, still_lost[task])

    def remove_older_than(self, seconds: float) -> None:
        """Remove the jobs that ended more than this long ago, with their files."""
        cutoff = time.time() - seconds
        for job_id in self._jobs.ids(before=id_prefix_at(cutoff)):
            with _skip_if_unreadable(job_id):
                outcome = self._jobs.outcome(job_id)
                if outcome and outcome.ended_at.timestamp() < cutoff:
                    self._jobs.remove(job_id)
                elif job_age(job_id) > _SUBMIT_TIMEOUT and not self._jobs.exists(job_id):
                    self._jobs.cleanup(job_id)  # A worker wrote to it after its removal, and died.

    def _differences(self) -> tuple[dict[Task, range | None], set[Task]]:
        """Return the tasks that Redis lacks, with their ranges, and those that it need not have."""
        open_ids, (waiting, running) = set(self._jobs.open_ids()), self._queue.snapshot()
        held = _by_job(waiting | running)
        lost: dict[Task, range | None] = {}
        stale = {task for task in waiting | running if task.job_id not in open_ids}
        for job_id in open_ids:
            starts = held.get(job_id, set())
            if starts == {0} and Task(job_id) in waiting:
                continue
            if not (ends := self._queue.range_ends(job_id)) and starts == {0}:
                continue
            with _skip_if_unreadable(job_id):
                if not self._jobs.is_open(job_id):
                    lost[Task(job_id)] = None
                    continue
                spans, unneeded = self._compare_ranges(job_id, starts, ends)
                lost |= {Task(job_id, span.start): span for span in spans}
                stale |= {Task(job_id, start) for start in unneeded}
        return lost, stale

    def _compare_ranges(
        self, job_id: str, starts: set[int], ends: dict[int, int]
    ) -> tuple[list[range], list[int]]:
        """Return the ranges that no part and no task covers, and the tasks past a search's end."""
        spec, parts = spec_of(self._jobs.get(job_id)), parts_named(self._jobs.part_names(job_id))
        reached = seeds_reached(spec, parts)
        unneeded = [start for start in starts if start >= reached and spec.is_searched(start)]
        if not (todo := missing(spec, parts)):
            return [] if spec.final_range.start in starts else [spec.final_range], unneeded
        lost = []
        for gap in todo:  # A task whose end Redis has forgotten may go on to the gap's.
            covered = [range(start, ends.get(start, gap.stop)) for start in starts if start in gap]
            lost += gaps(gap, covered)
        return lost, unneeded

    def _recover(self, task: Task, span: range | None) -> None:
        job_id, jobs = task.job_id, self._jobs
        if span is None or not jobs.is_open(job_id):
            # Its process died before it could clean up, or its server before it could answer 202.
            if jobs.exists(job_id) or job_age(job_id) > _SUBMIT_TIMEOUT:
                jobs.cleanup(job_id)
                jobs.outcome(job_id)  # One that cannot be read is logged.
            return
        # Redis forgets its tries when it is wiped, and the store misses those that never reach it.
        record, failure = jobs.get(job_id), self._queue.last_failure(task)
        runs = 0 if task.start else jobs.runs(record).runs
        has_tries_left = max(runs, failure.tries) < MAX_RUNS and failure.failures < MAX_FAILURES
        if has_tries_left and not failure.is_final:
            log.warning("Queuing %s again. %s", task.id, failure.reason or "The queue had lost it.")
            timeout, size = self._limits.max_job_seconds, spec_of(record).size
            self._queue.requeue(job_id, span, timeout, failure, size)
            return
        reason = failure.reason or f"The job's worker was lost {MAX_RUNS} times."
        if jobs.finish(job_id, JobOutcome(status="failed", error=reason)):
            log.warning("The job failed: %s", reason)
            self._queue.increment(failed=1)
            self._queue.cancel(job_id)


def _by_job(tasks: Iterable[Task]) -> dict[str, set[int]]:
    starts = defaultdict(set)
    for task in tasks:
        starts[task.job_id].add(task.start)
    return starts


@contextmanager
def run_reconciler(
    jobs: JobStore, queue: JobQueue, limits: Limits, keep_days: float | None
) -> Iterator[None]:
    """Run a reconciler in background threads until the block ends.

    Servers that share a queue take turns to reconcile. Without `keep_days`, no job is removed.
    """
    reconciler, stopped = Reconciler(jobs, queue, limits), threading.Event()

    def start_periodic(task: Callable[[], None], interval: float) -> None:
        threading.Thread(target=_repeat, args=(task, interval, stopped), daemon=True).start()

    def reconcile() -> None:
        if queue.try_lock(_RECONCILE_INTERVAL):
            reconciler.reconcile(lambda: time.sleep(_RECONCILE_INTERVAL))

    start_periodic(reconcile, _RECONCILE_INTERVAL)
    if keep_days:
        age = keep_days * 24 * 3600
        start_periodic(lambda: reconciler.remove_older_than(age), min(age, _MAX_REMOVAL_INTERVAL))
    try:
        yield
    finally:
        stopped.set()


def _repeat(task: Callable[[], None], interval: float, stopped: threading.Event) -> None:
    """Call `task` until `stopped` is set. Of several failures in a row, log only the first."""
    was_failing = False
    while not stopped.is_set():
        try:
            task()
            was_failing = False
        except Exception as error:
            if not (was_failing or stopped.is_set()):
                unexpected = not isinstance(error, RollcastError)
                log.warning("Jobs cannot be reconciled for now. %s", error, exc_info=unexpected)
            was_failing = True
        stopped.wait(interval)


@contextmanager
def _skip_if_unreadable(job_id: str) -> Iterator[None]:
    """Tag log lines with the job's id, and keep a damaged record from holding up other jobs."""
    with log_context(job_id=job_id):
        try:
            yield
        except UnreadableError as error:
            _warn_once(str(error))
        except NotFoundError:
            pass  # It has just been removed.


@lru_cache(1024)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
