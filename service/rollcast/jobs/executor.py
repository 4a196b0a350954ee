"""Running one task of a job, in the process that a worker starts for it."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from rollcast.errors import NotFoundError, RollcastError, UnavailableError, format_error
from rollcast.jobs.connection import connect
from rollcast.jobs.queue import JobQueue, Task
from rollcast.policy.policy import Policy
from rollcast.rendering.agreement import replay_recording
from rollcast.rendering.evaluate import evaluate, seconds_spent
from rollcast.rendering.ranges import Part, missing, parts_named, total_progress
from rollcast.rendering.result import Progress, Result
from rollcast.rendering.run import RunContext, finish_job, make_runners, policies_to_load, run_job
from rollcast.rendering.spec import JobSpec
from rollcast.settings import AllowList, Limits, StorageSettings
from rollcast.store.jobs import JobOutcome, JobRecord
from rollcast.store.policies import PolicyRef
from rollcast.store.store import Store
from rollcast.utils.logs import log_context

log = logging.getLogger(__name__)


class _OutOfTime(BaseException):
    """The job's time is up. It is not an `Exception`, so no environment can swallow it."""


def timeout_message(seconds: int) -> str:
    """The error of a job that has run out of time."""
    return f"The job ran past its limit of {seconds:,} seconds (--max-job-seconds)."


@dataclass(frozen=True)
class TaskExecutor:
    """Runs a task, and stores its part or its job's outcome."""

    storage: StorageSettings
    allow_list: AllowList
    limits: Limits

    def execute(self, task: Task, folder: Path, timeout: int, *, may_split: bool = True) -> None:
        """Run a task, and raise only if the store is at fault, so that it is tried again.

        The job's own failure becomes its outcome: with its seed fixed, a retry would repeat it.
        """
        queue = JobQueue(connect(self.storage, retries=0))  # A task never waits for Redis.
        limits = self.limits.model_copy(update={"max_job_seconds": timeout})
        with log_context(job_id=task.job_id):
            try:
                store = Store(self.storage.data)  # Its threads would not survive a fork.
                if (record := _open_record(store, task.job_id)) is None:
                    return
                runs = (store.jobs.runs if task.start else store.jobs.count_run)(record)
                with _in_background(partial(queue.record_progress, task)) as report:
                    context = RunContext(folder, self.allow_list, limits, report)
                    context = replace(context, started_at=runs.started_at.timestamp())
                    _TaskRun(task, record, store, queue, context, may_split).run()
            except RollcastError as error:
                log.warning("The job has no outcome yet. %s", error)
                queue.record_failure(task, str(error))
                raise

    def clean_up(self, job_id: str) -> None:
        """Delete what a stopped task has written since its job was cancelled or removed."""
        jobs = Store(self.storage.data).jobs
        if not jobs.is_open(job_id):
            jobs.cleanup(job_id)


def _open_record(store: Store, job_id: str) -> JobRecord | None:
    try:
        record = store.jobs.get(job_id)
    except NotFoundError:
        raise NotFoundError(
            "The worker's store lacks this job. Unless it was removed, check the worker's --data."
        ) from None
    return record if store.jobs.is_open(job_id) else None


class _TaskRun:
    """One run of a task. A job that is never split runs whole here, and stores no parts."""

    def __init__(
        self,
        task: Task,
        record: JobRecord,
        store: Store,
        queue: JobQueue,
        context: RunContext,
        may_split: bool,
    ) -> None:
        self._task, self._record, self._id = task, record, record.id
        self._store, self._jobs, self._queue = store, store.jobs, queue
        self._context, self._timeout = context, context.limits.max_job_seconds
        self._may_split, self._has_split = may_split, False
        self._stored = parts_named(self._jobs.part_names(self._id))
        self._played: list[Part] = []

    def run(self) -> None:
        began = time.monotonic()
        try:
            spec = JobSpec.model_validate(self._record.spec)
            spent = seconds_spent(spec, self._stored, self._context.limits)
            with _time_limit(self._timeout - spent):
                result = self._work(spec)
        except UnavailableError:
            raise
        except _OutOfTime:
            self._fail(timeout_message(self._timeout))
        except Exception as error:
            self._fail(format_error(error), None if isinstance(error, RollcastError) else error)
        else:
            if result:
                self._publish(result, spent + time.monotonic() - began)
            else:
                self._store_parts(spec)

    def _work(self, spec: JobSpec) -> Result | None:
        """Return the job's result, or None if other tasks have yet to add to it."""
        context, versions = self._context, self._record.versions
        if spec.recording is not None:
            recording = self._store.recordings.read(spec.recording)
            return replay_recording(spec, recording, self._load(versions), context)
        if spec.records_live:
            return run_job(spec, self._load(versions), context)
        if not (todo := missing(spec, self._stored)):
            if self._task.start < spec.total_episodes:
                return None  # Its range was played twice.
            runners = make_runners(spec, self._load(versions), context)
            fetch = partial(self._jobs.fetch_part, self._id, context.folder)
            return finish_job(spec, runners, self._stored, fetch, context)
        if not (span := self._own_range(todo)):
            return None
        if self._stored or span != todo[0]:
            loaded = self._load(policies_to_load(spec, span, versions))
            runners = make_runners(spec, loaded, context, span)
            self._played.append(evaluate(spec, runners, span, self._stored, context, self._split))
            return None
        runners = make_runners(spec, self._load(versions), context)
        while not self._has_split and (todo := missing(spec, self._played)):
            counting = replace(context, on_progress=partial(self._report_with_played, spec))
            part = evaluate(spec, runners, todo[0], self._played, counting, self._split)
            self._played.append(part)
        if self._has_split:
            return None
        return finish_job(spec, runners, self._played, context.folder.joinpath, context)

    def _own_range(self, todo: list[range]) -> range | None:
        """This task's episodes. If Redis does not say where they end, they fill their gap."""
        start, ends = self._task.start, {}
        with suppress(UnavailableError):
            ends = self._queue.range_ends(self._id)
        gap = next((gap for gap in todo if start in gap), None)
        return gap and range(start, min(gap.stop, ends.get(start, gap.stop)))

    def _load(self, names: Iterable[str]) -> dict[str, Policy]:
        load, versions = self._store.policies.load, self._record.versions
        return {text: load(PolicyRef.parse(text).name, versions[text]) for text in names}

    def _report_with_played(self, spec: JobSpec, progress: Progress) -> None:
        self._context.on_progress(total_progress(spec, self._played, {-1: progress}))

    def _split(self, ranges: list[range]) -> bool:
        if self._may_split:
            with suppress(UnavailableError):
                self._queue.split(self._task, ranges, self._timeout)
                self._has_split = True
                log.info("The job is split into %d more ranges", len(ranges))
        return self._has_split

    def _store_parts(self, spec: JobSpec) -> None:
        """Store what was played, and queue the job's next stage if this one is now complete."""
        for part in self._played:
            self._jobs.add_part(self._id, self._context.folder / part.name)
        if not self._jobs.is_open(self._id):
            self._jobs.cleanup(self._id)
            return
        todo = missing(spec, parts_named(self._jobs.part_names(self._id)))
        with suppress(UnavailableError):  # The reconciler then does the same.
            for part in (part for part in self._played if part.ends_search):
                later = (s for s in self._queue.range_ends(self._id) if s > part.start)
                self._queue.cancel(self._id, filter(spec.is_searched, later))
            if not todo:
                self._queue.enqueue_once(self._id, spec.final_range, self._timeout)
            elif spec.until and todo[0].start == len(spec.seeds):
                self._queue.enqueue_once(self._id, todo[0], self._timeout)

    def _publish(self, result: Result, seconds: float) -> None:
        if self._jobs.publish(self._id, result.model_dump(mode="json"), self._context.folder):
            log.info("The job succeeded")
            self._queue.increment(
                succeeded=1,
                frames=sum(video.frames for video in result.videos),
                steps=sum(episode.steps for episode in result.episodes),
                seconds=seconds,
            )
        self._queue.cancel(self._id, spared=self._task)

    def _fail(self, reason: str, unexpected: Exception | None = None) -> None:
        if self._jobs.finish(self._id, JobOutcome(status="failed", error=reason)):
            log.warning("The job failed: %s", reason, exc_info=unexpected)
            self._queue.increment(failed=1)
        self._queue.cancel(self._id, spared=self._task)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _OutOfTime

    if seconds <= 0:
        raise _OutOfTime
    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@contextmanager
def _in_background(send: Callable[[Progress], None]) -> Iterator[Callable[[Progress], None]]:
    """Send the latest progress from a thread, so that a silent Redis holds nothing up."""
    reports: SimpleQueue[Progress | None] = SimpleQueue()

    def run() -> None:
        while progress := reports.get():
            if reports.empty():
                send(progress)

    threading.Thread(target=run, daemon=True).start()
    try:
        yield reports.put
    finally:
        reports.put(None)
