"""Holding the queue to what the store says, so that every open job ends, whatever died."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rollcast.errors import NotFoundError, RollcastError
from rollcast.jobs.queue import JobQueue
from rollcast.settings import Limits
from rollcast.store.jobs import JobOutcome, JobStore, age_of, first_id_at
from rollcast.store.records import UnreadableError
from rollcast.utils.logs import log_context

log = logging.getLogger(__name__)

MAX_RUNS = 3

_SECONDS_BETWEEN_ROUNDS = 1.5
_MAX_SECONDS_BETWEEN_CLEARINGS = 600
_SECONDS_TO_SUBMIT = 3600


class Reconciler:
    def __init__(self, jobs: JobStore, queue: JobQueue, limits: Limits) -> None:
        self._jobs, self._queue, self._limits = jobs, queue, limits

    def reconcile(self, pause: Callable[[], object]) -> None:
        """A job that is between two places looks lost for a moment, so it takes two looks."""
        lost, unwanted = self._discrepancies()
        if not (lost or unwanted):
            return
        pause()
        still_lost, still_unwanted = self._discrepancies()
        for job_id in unwanted & still_unwanted:
            self._queue.withdraw(job_id)
        for job_id in sorted(lost & still_lost, reverse=True):  # Each goes to the front.
            with log_context(job_id=job_id), _skipping_damage():
                self._recover(job_id)

    def remove_older_than(self, seconds: float) -> None:
        for job_id in self._jobs.ids(before=first_id_at(time.time() - seconds)):
            with log_context(job_id=job_id), _skipping_damage():
                outcome = self._jobs.outcome(job_id)
                if outcome and time.time() - outcome.ended_at.timestamp() > seconds:
                    self._jobs.remove(job_id)

    def _discrepancies(self) -> tuple[set[str], set[str]]:
        """Open jobs that nobody holds, and running ones that have ended or been removed."""
        wanted, held = set(self._jobs.open_ids()), self._queue.holdings()
        return wanted - held.waiting - held.running, held.running - wanted

    def _recover(self, job_id: str) -> None:
        if self._jobs.outcome(job_id):
            return self._jobs.close(job_id)
        try:
            runs = self._jobs.submission(job_id).runs
        except NotFoundError:
            if age_of(job_id) > _SECONDS_TO_SUBMIT:  # Its server died before it could say 202.
                self._jobs.close(job_id)
            return None
        mishap = self._queue.mishap(job_id)
        if not mishap.is_final and max(runs, mishap.tries) < MAX_RUNS:
            log.warning("Queuing the job again. %s", mishap.reason or "The queue had lost it.")
            return self._queue.add_again(job_id, self._limits.max_job_seconds, mishap.tries)
        reason = mishap.reason or f"The job's worker was lost {MAX_RUNS} times."
        if self._jobs.end(job_id, JobOutcome(status="failed", error=reason)):
            log.warning("The job failed: %s", reason)
            self._queue.count(failed=1)
        return None


@contextmanager
def run_reconciler(
    jobs: JobStore, queue: JobQueue, limits: Limits, days: float | None
) -> Iterator[None]:
    """In threads, while the block runs. Servers that share a queue take turns."""
    keeper, stopped = Reconciler(jobs, queue, limits), threading.Event()

    def reconcile() -> None:
        if queue.take_turn(_SECONDS_BETWEEN_ROUNDS):
            keeper.reconcile(lambda: time.sleep(_SECONDS_BETWEEN_ROUNDS))

    chores: dict[Callable[[], None], float] = {reconcile: _SECONDS_BETWEEN_ROUNDS}
    if days:
        age = days * 24 * 3600
        chores[lambda: keeper.remove_older_than(age)] = min(age, _MAX_SECONDS_BETWEEN_CLEARINGS)
    for chore, seconds in chores.items():
        threading.Thread(target=_repeat, args=(chore, seconds, stopped), daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _repeat(chore: Callable[[], None], seconds: float, stopped: threading.Event) -> None:
    was_failing = False
    while not stopped.is_set():
        try:
            chore()
            was_failing = False
        except Exception as error:
            if not (was_failing or stopped.is_set()):
                unexpected = not isinstance(error, RollcastError)
                log.warning("Jobs cannot be looked after for now. %s", error, exc_info=unexpected)
            was_failing = True
        stopped.wait(seconds)


@contextmanager
def _skipping_damage() -> Iterator[None]:
    """One record that cannot be read must not hold up the others."""
    try:
        yield
    except UnreadableError as error:
        log.warning("%s", error)
