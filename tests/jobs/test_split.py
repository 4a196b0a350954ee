"""Jobs that are cut into ranges, with every task run in this process, in an order of its choice."""

from contextlib import nullcontext

import pytest
from pydantic_core import to_json

from rollcast.errors import NotFoundError
from rollcast.jobs.manager import JobManager
from rollcast.jobs.queue import Task
from rollcast.jobs.reconciler import MAX_RUNS, Reconciler
from rollcast.rendering.ranges import Part
from rollcast.rendering.spec import JobSpec
from rollcast.settings import Limits
from tests.support import jobs, policies

pytestmark = pytest.mark.usefixtures("always_split")

LARGE = {"episodes": 200, "video": None}
SEARCH = {"policy": "lottery", "until": {"min_return": 140, "max_episodes": 400}, "video": None}


@pytest.fixture
def reconcile(store, queue):
    return lambda: Reconciler(store.jobs, queue, Limits()).reconcile(pause=lambda: None)


def starts(worker):
    return [Task.parse(each).start for each in worker.waiting()]


def stored_files(data, job_id):
    return {file.name: file.read_bytes() for file in data.glob(f"jobs/*/*/{job_id}/*/*")}


@pytest.mark.parametrize(
    "spec",
    [
        {"episodes": 150, "mode": "sample", "max_steps": 30, "video": None},
        {"episodes": 70, "compare": ["random"], "keep": "worst", "random_actions": 0.5},
        {"policy": "random", "compare": ["cartpole"], "until": {"min_return": 70}, "max_steps": 70},
        {"policy": "lottery", "until": {"min_return": 999, "max_episodes": 200}},
        {"episodes": 130, "reward_model": "judge", "video": None},
    ],
    ids=["evaluation", "comparison", "search", "search in vain", "reward model"],
)
def test_the_result_and_every_file_equal_a_single_processes(
    data, manager, store, submit, tmp_path, upload, worker, spec
):
    files = {"lottery": policies.lottery(), "judge": policies.reward_model()}
    for name, content in files.items():
        upload(name, content)
    job_id = submit(**spec)
    worker.run()
    tasks = [worker.take() for _ in worker.waiting()]
    for task in reversed(tasks):
        worker.run(task)
    worker.run_all()

    files["cartpole"], job = policies.CARTPOLE.read_bytes(), manager.get(job_id)
    (alone := tmp_path / "alone").mkdir()
    expected = jobs.run(alone, {name: files[name] for name in job.versions}, **dict(job.spec))
    assert len(tasks) > 1
    assert job.result.model_copy(update={"episodes": expected.episodes}) == expected
    assert manager.episodes_json(job_id) == to_json(expected.episodes)
    assert stored_files(data, job_id) == {file.name: file.read_bytes() for file in alone.iterdir()}
    assert (job.runs, store.jobs.open_ids()) == (1, [])


def test_progress_and_the_queues_depth_count_the_whole_job(manager, queue, submit, worker):
    job_id = submit(**LARGE)
    worker.run()
    assert (starts(worker), queue.stats().waiting) == ([64, 128, 192], 3)
    worker.run()
    progress = manager.get(job_id).progress
    assert (progress.episodes, progress.of_episodes, progress.steps) == (128, 200, 640)


def test_a_search_drops_the_later_ranges_and_waits_for_the_earlier(manager, submit, upload, worker):
    upload("lottery", policies.lottery())
    job_id = submit(**SEARCH)
    worker.run()
    earlier, second, third, later, last = (worker.take() for _ in range(5))
    worker.run(later)  # Seed 290 qualifies.
    assert (worker.waiting(), worker.stop_requests()) == ([], [last.id])
    worker.run(second)  # So does seed 140.
    assert worker.stop_requests() == [third.id, last.id]
    assert (worker.waiting(), manager.get(job_id).status) == ([], "running")
    worker.run(earlier)
    worker.run_all()
    result = manager.result(job_id)
    assert (result.found, result.kept, result.summary.episodes) == (True, 140, 141)


@pytest.mark.parametrize(
    ("seed", "error"), [(200, None), (100, "RuntimeError: seed 100 is unlucky")]
)
def test_an_error_fails_a_search_only_if_one_process_would_have_met_it(
    manager, submit, upload, worker, seed, error
):
    upload("lottery", policies.lottery(breaks_on=seed))
    job_id = submit(**SEARCH)
    worker.run()
    for task in reversed([worker.take() for _ in worker.waiting()]):
        worker.run(task)
    worker.run_all()
    job = manager.get(job_id)
    assert (job.error, job.result and job.result.kept) == (error, None if error else 140)


def test_an_error_in_one_range_ends_the_job_and_its_other_ranges(
    data, manager, submit, upload, worker
):
    upload("lottery", policies.lottery(breaks_on=130))
    job_id = submit(policy="lottery", **LARGE)
    worker.run()
    running, _ = worker.take(), worker.run()
    assert manager.get(job_id).error == "RuntimeError: seed 130 is unlucky"
    assert (worker.waiting(), worker.stop_requests()) == ([], [running.id])
    assert stored_files(data, job_id) == {}


@pytest.mark.parametrize("method", ["cancel", "remove"])
def test_cancelling_stops_every_range_and_leaves_no_part(data, manager, submit, worker, method):
    job_id = submit(**LARGE)
    worker.run()
    running = worker.take()
    getattr(manager, method)(job_id)
    assert (worker.waiting(), worker.stop_requests()) == ([], [running.id])
    with pytest.raises(NotFoundError) if method == "remove" else nullcontext():
        worker.run(running)
    assert stored_files(data, job_id) == {}


def test_a_killed_worker_costs_only_its_range(manager, reconcile, submit, worker):
    job_id = submit(**LARGE)
    for step in (worker.run, worker.run, worker.take, worker.die, reconcile):
        step()
    assert [task.start for task in worker.run_all()] == [128, 192, 200]
    assert manager.result(job_id).summary.episodes == 200


def test_a_range_that_is_lost_6_times_fails_its_job(manager, reconcile, submit, worker):
    job_id = submit(**LARGE)
    worker.run()
    for _ in range(MAX_RUNS):
        assert worker.take().start == 64
        worker.die()
        reconcile()
    assert (manager.get(job_id).error, worker.waiting()) == (
        "The job's worker was lost 6 times.",
        [],
    )


def test_a_worker_from_before_ranges_uses_up_none_of_their_tries(
    connection, manager, reconcile, submit, worker
):
    job_id = submit(episodes=70, video=None)
    worker.run()
    for _ in range(MAX_RUNS):
        assert connection.lpop("rq:queue:render") == f"{job_id}-64".encode()
        reconcile()
    worker.run_all()
    assert manager.result(job_id).summary.episodes == 70


def test_after_redis_has_lost_everything_only_the_missing_episodes_are_played(
    connection, manager, reconcile, submit, worker
):
    job_id = submit(**LARGE)
    worker.run()
    _, _ = worker.take(), worker.run()
    connection.flushall()
    reconcile()
    assert starts(worker) == [64, 192]
    worker.run_all()
    assert manager.result(job_id).summary.episodes == 200


def test_the_time_limit_counts_every_range(data, queue, store, worker):
    manager = JobManager(store, queue, jobs.OWN, Limits(max_job_seconds=100))
    job_id = manager.submit(JobSpec(policy="cartpole", max_steps=5, **LARGE)).id
    worker.run()
    (part,) = data.rglob("*.tsv")
    part.rename(part.with_name(Part(0, 64, 64, 320, 100_001, 0).name))
    worker.run()
    assert "limit of 100 seconds (--max-job-seconds)" in manager.get(job_id).error
    assert worker.waiting() == []


def test_a_damaged_part_fails_the_job_by_name(data, manager, submit, worker):
    job_id = submit(**LARGE)
    worker.run()
    (part,) = data.rglob("*.tsv")
    part.write_bytes(part.read_bytes().rpartition(b"\n9\t")[0] + b"\n")
    worker.run_all()
    assert f"The part {part.name} is damaged" in manager.get(job_id).error
