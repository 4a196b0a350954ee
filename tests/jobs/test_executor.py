import pytest

from rollcast.errors import NotFoundError
from rollcast.jobs.worker import JobExecutor
from rollcast.settings import Limits
from tests.support import policies
from tests.support.jobs import OWN
from tests.support.videos import decode


@pytest.fixture
def execute(data, tmp_path):
    """Runs one job in this process, as a worker's forked process would."""

    def run(job, data=data):
        (output_dir := tmp_path / "output").mkdir()
        JobExecutor(str(data), output_dir, OWN, Limits()).execute(job)

    return run


def test_a_job_that_succeeds_is_published_and_counted(execute, manager, queue, submit, worker):
    job_id = submit()
    execute(worker.take())
    job = manager.get(job_id)
    assert (job.status, job.runs, job.progress.steps) == ("succeeded", 1, 5)
    video = manager.file(job_id, job.result.videos[0].url)
    assert decode(b"".join(video.read(0, video.size))).frames == 6
    assert queue.stats().counters.items() > {"succeeded": 1, "frames": 6, "steps": 5}.items()


def test_a_job_runs_the_version_that_it_was_given(execute, manager, submit, upload, worker):
    first = upload("moving", policies.flicker())
    job_id = submit(policy="moving")
    upload("moving", policies.flicker("raise"))
    execute(worker.take())
    job = manager.get(job_id)
    assert (job.status, job.versions) == ("succeeded", {"moving": first})


def test_a_jobs_own_error_is_its_outcome(execute, manager, queue, store, submit, upload, worker):
    upload("lava", policies.flicker("raise"))
    job_id = submit(policy="lava")
    execute(worker.take())
    job = manager.get(job_id)
    assert (job.status, job.runs, job.error) == ("failed", 1, "RuntimeError: the floor is lava")
    assert (store.jobs.open_ids(), queue.stats().counters) == ([], {"failed": 1})


def test_a_job_that_was_cancelled_on_its_way_does_not_run(execute, manager, submit, worker):
    job_id, taken = submit(), worker.take()
    manager.cancel(job_id)
    execute(taken)
    job = manager.get(job_id)
    assert (job.status, job.runs) == ("cancelled", 0)


def test_a_worker_on_the_wrong_store_says_so(execute, queue, submit, tmp_path, worker):
    job_id = submit()
    with pytest.raises(NotFoundError):
        execute(worker.take(), data=tmp_path / "elsewhere")
    failure = queue.last_failure(job_id)
    assert ("--data" in failure.reason, failure.is_final) == (True, False)
