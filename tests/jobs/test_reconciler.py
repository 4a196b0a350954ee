import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from rollcast.jobs.queue import JobQueue, Task
from rollcast.jobs.reconciler import MAX_FAILURES, MAX_RUNS, Reconciler, run_reconciler
from rollcast.settings import Limits
from rollcast.store.jobs import JobOutcome, JobRecord, id_prefix_at
from tests.support.processes import wait_for

DAY = 24 * 3600


@pytest.fixture
def reconciler(store, queue):
    return Reconciler(store.jobs, queue, Limits(max_job_seconds=77))


@pytest.fixture
def reconcile(reconciler):
    """Runs one round, in which nothing happens between the two looks."""
    return lambda: reconciler.reconcile(pause=lambda: None)


@pytest.fixture
def stored(store):
    """Stores a job that Redis never heard of. Takes the seconds since it began and ended."""

    def create(age, ended=None):
        job_id = id_prefix_at(time.time() - age).ljust(24, "0")
        store.jobs.create(JobRecord(id=job_id, spec={"policy": "cartpole"}, versions={}))
        if ended is not None:
            ended_at = datetime.fromtimestamp(time.time() - ended, UTC)
            store.jobs.finish(job_id, JobOutcome(status="cancelled", ended_at=ended_at))
        return job_id

    return create


def folder_of(data, job_id):
    (folder,) = data.glob(f"jobs/*/*/{job_id}")
    return folder


def test_waiting_and_running_jobs_are_left_alone_without_a_second_look(reconciler, submit, worker):
    _, waiting = submit(), submit()
    worker.start()
    reconciler.reconcile(pause=lambda: pytest.fail("there was nothing to look at again"))
    assert (worker.waiting(), worker.stop_requests()) == ([waiting], [])


def test_a_lost_job_is_queued_again_at_the_front(reconcile, submit, worker):
    lost, waiting = submit(), submit()
    worker.start()
    worker.die()
    reconcile()
    assert worker.waiting() == [lost, waiting]
    worker.take()
    assert worker.timeout == 77


def test_an_empty_redis_is_filled_with_the_open_jobs_oldest_first(reconcile, stored, worker):
    middle, oldest, newest = stored(age=20), stored(age=30), stored(age=10)
    stored(age=25, ended=0)
    reconcile()
    assert worker.waiting() == [oldest, middle, newest]


def test_a_job_that_is_lost_only_at_the_first_look_is_left(reconciler, queue, stored, worker):
    job_id = stored(age=0)
    reconciler.reconcile(pause=lambda: queue.enqueue(job_id, timeout=5))
    assert (worker.waiting(), queue.last_failure(Task(job_id)).tries) == ([job_id], 1)


def test_a_job_that_is_lost_only_at_the_second_look_is_left(reconciler, stored, submit, worker):
    lost, _ = stored(age=10), submit()
    worker.start()
    reconciler.reconcile(pause=worker.die)
    assert worker.waiting() == [lost]


@pytest.mark.parametrize(
    ("reasons", "error"),
    [
        ([None] * 6, "The job's worker was lost 6 times."),
        (["It crashed."] * 3, "It crashed."),
        (["It crashed.", None, None, "It crashed.", "It crashed."], "It crashed."),
    ],
)
def test_a_job_fails_at_its_third_failure_or_its_sixth_run(
    reconcile, manager, queue, store, submit, worker, reasons, error
):
    job_id = submit()
    for reason in reasons:
        assert worker.waiting() == [job_id]
        running = worker.start()
        if reason:
            queue.record_failure(running, reason)
        worker.die()
        reconcile()
    job = manager.get(job_id)
    assert (job.status, job.runs, job.error) == ("failed", len(reasons), error)
    assert (worker.waiting(), store.jobs.open_ids()) == ([], [])
    assert queue.stats().counters == {"failed": 1}


def test_tries_count_even_if_they_never_reach_the_store(reconcile, manager, queue, submit, worker):
    job_id = submit()
    for _ in range(MAX_FAILURES):
        queue.record_failure(worker.take(), "The store is down.")
        worker.die()
        reconcile()
    job = manager.get(job_id)
    assert (job.status, job.runs, job.error) == ("failed", 0, "The store is down.")


def test_runs_count_even_if_redis_forgets_them(reconcile, connection, manager, submit, worker):
    job_id = submit()
    for _ in range(MAX_RUNS):
        worker.start()
        connection.flushall()
        reconcile()
    assert (manager.get(job_id).status, worker.waiting()) == ("failed", [])


def test_a_final_failure_is_not_tried_again(reconcile, manager, queue, submit, worker):
    job_id = submit()
    queue.record_failure(worker.start(), "It hung.", is_final=True)
    worker.die()
    reconcile()
    job = manager.get(job_id)
    assert (job.status, job.runs, job.error, worker.waiting()) == ("failed", 1, "It hung.", [])


def test_a_job_that_has_ended_but_still_runs_is_stopped(reconcile, store, submit, worker):
    job_id = submit()
    worker.start()
    store.jobs.finish(job_id, JobOutcome(status="cancelled"))
    reconcile()
    assert worker.stop_requests() == [job_id]


def test_a_job_that_has_been_removed_but_still_runs_is_stopped(reconcile, store, submit, worker):
    job_id = submit()
    worker.start()
    store.jobs.remove(job_id)
    reconcile()
    assert worker.stop_requests() == [job_id]


def test_a_worker_that_is_just_finishing_is_not_stopped(reconciler, store, submit, worker):
    job_id = submit()
    worker.start()
    store.jobs.finish(job_id, JobOutcome(status="failed"))
    reconciler.reconcile(pause=worker.die)
    assert worker.stop_requests() == []


def test_a_job_whose_process_died_after_its_outcome_is_cleaned_up(
    reconcile, data, store, stored, worker
):
    folder = folder_of(data, stored(age=10))
    (folder / "outcome.json").write_bytes(JobOutcome(status="succeeded", run="run-a").to_bytes())
    for run in ("run-a", "run-b"):
        (folder / run).mkdir()
        (folder / run / "trace.json").write_text("{}")
    reconcile()
    assert (worker.waiting(), store.jobs.open_ids()) == ([], [])
    assert [run.name for run in folder.glob("run-*")] == ["run-a"]


def test_a_half_submitted_job_is_never_queued_and_is_forgotten_after_an_hour(
    reconcile, data, store, stored, worker
):
    recent, old = stored(age=60), stored(age=3700)
    for job_id in (recent, old):
        (folder_of(data, job_id) / "job.json").unlink()
    reconcile()
    assert (worker.waiting(), store.jobs.open_ids()) == ([], [recent])


@pytest.mark.parametrize("content", ["{", '{"format_version": 2}'], ids=["damaged", "newer"])
@pytest.mark.parametrize("name", ["job.json", "outcome.json"])
def test_an_unreadable_record_does_not_hold_up_the_others(
    reconcile, caplog, data, stored, worker, name, content
):
    older, unreadable, newer = stored(age=30), stored(age=20), stored(age=10)
    (folder_of(data, unreadable) / name).write_text(content)
    reconcile()
    assert worker.waiting() == [older, newer]
    assert f"{unreadable}/{name} in the store" in caplog.text


def test_jobs_are_removed_by_the_age_of_their_outcome(reconciler, data, store, stored):
    old = stored(age=5 * DAY, ended=4 * DAY)
    still_open, just_ended = stored(age=4 * DAY), stored(age=3 * DAY, ended=60)
    damaged, new = stored(age=2 * DAY, ended=2 * DAY), stored(age=60, ended=0)
    (folder_of(data, damaged) / "outcome.json").write_text("{")
    reconciler.remove_older_than(DAY)
    assert list(store.jobs.ids()) == [new, damaged, just_ended, still_open]
    assert not list(data.rglob(old))


def test_files_that_outlived_their_job_are_removed_too(reconciler, data, store, stored):
    record = store.jobs.get(stored(age=2 * DAY))
    store.jobs.remove(record.id)
    store.jobs.count_run(record)
    reconciler.remove_older_than(DAY)
    assert not list(data.rglob(record.id))


def test_in_the_background_it_queues_lost_jobs_and_removes_old_ones(queue, store, stored, worker):
    lost, kept = stored(age=5 * DAY), stored(age=DAY, ended=DAY)
    stored(age=3 * DAY, ended=3 * DAY)
    with run_reconciler(store.jobs, queue, Limits(), keep_days=2):
        assert wait_for(worker.waiting) == [lost]
        wait_for(lambda: len(list(store.jobs.ids())) < 3)
    assert list(store.jobs.ids()) == [kept, lost]


def test_only_one_server_takes_the_lock(redis):
    queues = [JobQueue(redis.client()) for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(lambda queue: queue.try_lock(600), queues)) == 1


def test_the_lock_expires(queue):
    assert queue.try_lock(0.01)
    assert wait_for(lambda: queue.try_lock(600))


def test_a_server_without_the_lock_does_not_reconcile(connection, queue, store, stored, worker):
    stored(age=10)
    assert queue.try_lock(600)
    with run_reconciler(store.jobs, queue, Limits(), keep_days=None):
        # Each try is 2 SETs. The server's second try shows that its first round is over.
        wait_for(lambda: connection.info("commandstats")["cmdstat_set"]["calls"] >= 6)
        assert worker.waiting() == []
