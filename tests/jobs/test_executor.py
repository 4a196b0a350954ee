import pytest

from rollcast.errors import NotFoundError
from rollcast.jobs.queue import Task
from rollcast.settings import StorageSettings
from tests.jobs.manual_worker import ManualWorker
from tests.support import policies
from tests.support.videos import decode


def test_a_job_that_succeeds_is_published_and_counted(manager, queue, submit, worker):
    job_id = submit()
    worker.run()
    job = manager.get(job_id)
    assert (job.status, job.runs, job.progress.steps) == ("succeeded", 1, 5)
    video = manager.file(job_id, job.result.videos[0].url)
    assert decode(b"".join(video.read(0, video.size))).frames == 6
    assert queue.stats().counters.items() > {"succeeded": 1, "frames": 6, "steps": 5}.items()


def test_a_job_runs_the_version_that_it_was_given(manager, submit, upload, worker):
    first = upload("moving", policies.flicker())
    job_id = submit(policy="moving")
    upload("moving", policies.flicker("raise"))
    worker.run()
    job = manager.get(job_id)
    assert (job.status, job.versions) == ("succeeded", {"moving": first})


def test_a_jobs_own_error_is_its_outcome(manager, queue, store, submit, upload, worker):
    upload("lava", policies.flicker("raise"))
    job_id = submit(policy="lava")
    worker.run()
    job = manager.get(job_id)
    assert (job.status, job.runs, job.error) == ("failed", 1, "RuntimeError: the floor is lava")
    assert (store.jobs.open_ids(), queue.stats().counters) == ([], {"failed": 1})


def test_a_job_that_was_cancelled_on_its_way_does_not_run(manager, submit, worker):
    job_id, taken = submit(), worker.take()
    manager.cancel(job_id)
    worker.run(taken)
    job = manager.get(job_id)
    assert (job.status, job.runs) == ("cancelled", 0)


def test_a_worker_on_the_wrong_store_says_so(queue, redis, submit, tmp_path):
    elsewhere = StorageSettings(data=str(tmp_path / "elsewhere"), redis_url=redis.url)
    job_id, worker = submit(), ManualWorker(elsewhere, tmp_path)
    with pytest.raises(NotFoundError):
        worker.run()
    failure = queue.last_failure(Task(job_id))
    assert ("--data" in failure.reason, failure.is_final) == (True, False)
