import json
import time

from rollcast.jobs.queue import JobMetrics, record_failure, record_progress
from rollcast.rendering.result import Progress
from rollcast.store.jobs import id_prefix_at


def test_redis_holds_the_keys_and_fields_that_earlier_releases_read(connection, queue, worker):
    """Processes of two releases share one Redis during a rolling upgrade."""
    queue.enqueue("first", timeout=5)
    queue.enqueue("second", timeout=5)
    queue.try_lock(600)
    queue.increment(failed=1)
    job = worker.take()
    record_progress(job, Progress(steps=3))
    record_failure(job, "It hung.", is_final=True)

    assert connection.lrange("rq:queue:render", 0, -1) == [b"second"]
    assert connection.hgetall("rollcast:counts") == {b"failed": b"1"}
    assert connection.exists("rollcast:keeper")
    meta = json.loads(connection.hget("rq:job:first", "meta"))
    assert meta.pop("progress")["steps"] == 3
    assert meta == {"tries": 1, "reason": "It hung.", "is_final": True}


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
        "rollcast_workers": 0,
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
