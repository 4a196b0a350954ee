"""A worker that a test moves one step at a time, in the test's own process."""

import tempfile
from pathlib import Path

from rollcast.jobs.executor import TaskExecutor
from rollcast.jobs.liveness import LivenessProbe
from rollcast.jobs.queue import Task, stop_key
from rollcast.jobs.worker import RenderWorker
from rollcast.settings import Limits
from rollcast.store.store import Store
from tests.support.jobs import OWN


class ManualWorker:
    """Leaves in Redis what a worker process would, by the same calls, but starts no process."""

    def __init__(self, storage, folder):
        self.executor, self._folder = TaskExecutor(storage, OWN, Limits()), folder
        self._worker = RenderWorker(self.executor, LivenessProbe(), folder, lambda: None)
        (self._queue,), self._redis = self._worker.queues, self._worker.connection
        self._worker.register_birth()
        self._leases = {}
        self.timeout = None

    def waiting(self):
        """The ids on the queue, front first."""
        return self._queue.job_ids

    def take(self):
        """Take the next task under a lease."""
        job, _ = self._worker.dequeue_job_and_maintain_ttl(timeout=None)
        self._leases[task := Task.parse(job.id)] = lease = self._worker.take_lease(job)
        self._redis.persist(lease.key)  # No heartbeat renews it, however slowly a test runs.
        self.timeout = job.timeout
        return task

    def start(self):
        """Take the next job, and count a run in the store."""
        task, jobs = self.take(), Store(self.executor.storage.data).jobs
        jobs.count_run(jobs.get(task.job_id))
        return task

    def run(self, task=None):
        """Run a task that it has taken, or else the next, and give up its lease."""
        task = task or self.take()
        self.executor.execute(task, Path(tempfile.mkdtemp(dir=self._folder)), self.timeout)
        self._redis.delete(self._leases.pop(task).key)
        return task

    def run_all(self):
        """Run tasks until none waits, and return them."""
        return [self.run() for _ in iter(self.waiting, [])]

    def die(self):
        """Let its leases expire."""
        while self._leases:
            self._redis.delete(self._leases.popitem()[1].key)

    def stop_requests(self):
        """The ids of the tasks that it has been told to stop."""
        stopped = (self._redis.exists(stop_key(e.composite_key)) for e in self._leases.values())
        return [
            task.id for task, is_stopped in zip(self._leases, stopped, strict=True) if is_stopped
        ]
