import json
import time

import pytest

from rollcast.jobs.metrics import JobMetrics
from rollcast.jobs.queue import FailureInfo, Task
from rollcast.rendering.result import Progress
from rollcast.store.jobs import id_prefix_at


def test_redis_holds_the_keys_and_fields_that_earlier_releases_read(connection, queue, worker):
    """Processes of two releases share one Redis during a rolling upgrade."""
    queue.enqueue("first", timeout=5)
    queue.enqueue("second", timeout=5)
    queue.try_lock(600)
    queue.increment(failed=1)
    task = worker.take()
    queue.record_progress(task, Progress(steps=3))
    queue.record_failure(task, "It hung.", is_final=True)

    assert connection.lrange("rq:queue:render", 0, -1) == [b"second"]
    assert connection.hgetall("rollcast:counts") == {b"failed": b"1"}
    assert connection.exists("rollcast:keeper")
    meta = json.loads(connection.hget("rq:job:first", "meta"))
    assert meta.pop("progress")["steps"] == 3
    assert meta.items() >= {"tries": 1, "reason": "It hung.", "is_final": True}.items()


def test_new_jobs_go_ahead_of_ranges_and_the_ranges_of_jobs_take_turns(queue, worker):
    queue.split(Task("a"), [range(n, n + 1) for n in (1, 2, 3)], timeout=5)
    queue.enqueue("first", timeout=5)
    queue.split(Task("b"), [range(n, n + 1) for n in (1, 2, 3, 4)], timeout=5)
    queue.enqueue("second", timeout=5)
    assert " ".join(worker.waiting()) == "first second a-1 b-1 a-2 b-2 a-3 b-3 b-4"
    assert (queue.has_waiting_jobs(4), queue.has_waiting_jobs(5)) == (True, False)
    assert queue.stats().waiting == 9


def test_tasks_are_taken_by_kind_and_then_in_order(queue, worker):
    queue.split(Task("a"), [range(1, 2)], timeout=5)
    for job_id in ("long1", "large1", "small1", "small2"):
        queue.enqueue(job_id, timeout=5, size=job_id[:-1])
    for tries in (1, 2):
        queue.requeue("b", range(tries, tries + 1), 5, FailureInfo(tries))
    taken = iter(lambda: queue.take("lost", "small", "large"), None)
    assert [job.id for job in taken] == ["b-1", "small1", "small2", "large1"]
    assert worker.waiting() == ["b-2", "long1", "a-1"]


@pytest.mark.parametrize("seconds", [-3600, 3600])
def test_a_lease_lasts_as_long_as_redis_says_whatever_other_clocks_do(
    connection, queue, worker, seconds
):
    queue.enqueue("job", timeout=5)
    task = worker.take()
    (lease,) = connection.zrange("rq:wip:render", 0, -1)
    connection.zadd("rq:wip:render", {lease: time.time() + seconds})  # As its worker stamps it.
    assert queue.snapshot().running == {task}
    worker.die()
    assert (queue.snapshot().running, connection.zcard("rq:wip:render")) == (set(), 0)


def collect(queue):
    """The metrics' values, by name and labels."""
    samples = [sample for metric in JobMetrics(queue).collect() for sample in metric.samples]
    return {" ".join([each.name, *each.labels.values()]): each.value for each in samples}


def test_the_metrics_count_waiting_running_and_ended_jobs(queue, worker):
    for age in (9000, 2000, 100):
        queue.enqueue(id_prefix_at(time.time() - age).ljust(24, "0"), timeout=5)
    worker.take()
    for _ in range(3):
        queue.increment(succeeded=1, frames=11, steps=10, seconds=0.5)
    metrics = collect(queue)
    assert 2000 <= metrics.pop("rollcast_queue_age_seconds") < 9000
    assert metrics == {
        "rollcast_queue_up": 1,
        "rollcast_queue_depth": 2,
        "rollcast_jobs_running": 1,
        "rollcast_workers": 1,
        "rollcast_jobs_total succeeded": 3,
        "rollcast_jobs_total failed": 0,
        "rollcast_jobs_total cancelled": 0,
        "rollcast_job_frames_total": 33,
        "rollcast_job_steps_total": 30,
        "rollcast_job_seconds_total": 1.5,
    }


def test_with_redis_down_the_metrics_say_only_that(queue, redis):
    redis.stop()
    assert collect(queue) == {"rollcast_queue_up": 0}
