"""The reconciler, which makes the queue agree with the store so that every open job ends."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rollcast.errors import NotFoundError, RollcastError
from rollcast.jobs.queue import JobQueue
from rollcast.settings import Limits
from rollcast.store.jobs import JobOutcome, JobStore, id_prefix_at, job_age
from rollcast.store.records import UnreadableError
from rollcast.utils.logs import log_context

log = logging.getLogger(__name__)

MAX_RUNS = 3

_RECONCILE_INTERVAL = 1.5
_MAX_REMOVAL_INTERVAL = 600
_SUBMIT_TIMEOUT = 3600


class Reconciler:
    """Recovers the jobs that the queue has lost, stops those that have ended, and removes old ones.

    It keeps nothing between calls, so any server can run it.
    """

    def __init__(self, jobs: JobStore, queue: JobQueue, limits: Limits) -> None:
        self._jobs, self._queue, self._limits = jobs, queue, limits

    def reconcile(self, pause: Callable[[], object]) -> None:
        """Repair the differences between the store and the queue that outlast a call to `pause`.

        A job on its way into the queue or to a worker looks lost for a moment, so one look is
        not enough.
        """
        lost, stale = self._differences()
        if not (lost or stale):
            return
        pause()
        still_lost, still_stale = self._differences()
        for job_id in stale & still_stale:
            self._queue.cancel(job_id)
        for job_id in sorted(lost & still_lost, reverse=True):  # So the oldest ends up in front.
            with _skip_if_unreadable(job_id):
                self._recover(job_id)

    def remove_older_than(self, seconds: float) -> None:
        """Remove the jobs that ended more than this long ago, with their files."""
        cutoff = time.time() - seconds
        for job_id in self._jobs.ids(before=id_prefix_at(cutoff)):
            with _skip_if_unreadable(job_id):
                outcome = self._jobs.outcome(job_id)
                if outcome and outcome.ended_at.timestamp() < cutoff:
                    self._jobs.remove(job_id)

    def _differences(self) -> tuple[set[str], set[str]]:
        """Return the open jobs that Redis lacks, and the running jobs that are no longer open."""
        open_ids, snapshot = set(self._jobs.open_ids()), self._queue.snapshot()
        return open_ids - snapshot.waiting - snapshot.running, snapshot.running - open_ids

    def _recover(self, job_id: str) -> None:
        if self._jobs.outcome(job_id):  # Its process died before it could clean up.
            self._jobs.cleanup(job_id)
            return
        try:
            record = self._jobs.get(job_id)
        except NotFoundError:
            if job_age(job_id) > _SUBMIT_TIMEOUT:  # Its server died before it could answer 202.
                self._jobs.cleanup(job_id)
        else:
            self._retry_or_fail(job_id, record.runs)

    def _retry_or_fail(self, job_id: str, runs: int) -> None:
        # Redis forgets its tries when it is wiped, and the store misses those that never reach it.
        failure = self._queue.last_failure(job_id)
        if not failure.is_final and max(runs, failure.tries) < MAX_RUNS:
            log.warning("Queuing the job again. %s", failure.reason or "The queue had lost it.")
            self._queue.requeue(job_id, self._limits.max_job_seconds, failure.tries)
            return
        reason = failure.reason or f"The job's worker was lost {MAX_RUNS} times."
        if self._jobs.finish(job_id, JobOutcome(status="failed", error=reason)):
            log.warning("The job failed: %s", reason)
            self._queue.increment(failed=1)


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
            log.warning("%s", error)
