"""A worker that a test moves one step at a time, in the test's own process."""

import json

from rollcast.jobs.worker import LivenessProbe, RenderWorker


class ManualWorker:
    """Leaves in Redis what a worker process would, by the same RQ calls, but runs no job."""

    def __init__(self, connection, store):
        self._connection, self._jobs = connection, store.jobs
        self._worker = RenderWorker(connection, LivenessProbe())
        (self._queue,) = self._worker.queues
        self._commands = connection.pubsub()
        self._commands.subscribe(self._worker.pubsub_channel_name)
        assert self._commands.get_message(timeout=60)["type"] == "subscribe"

    def waiting(self):
        """The ids on the queue, front first."""
        return self._queue.job_ids

    def take(self):
        """Take the next job under a lease, and return RQ's object for it."""
        job, _ = self._worker.dequeue_job_and_maintain_ttl(timeout=None)
        self._worker.prepare_execution(job)
        self._worker.prepare_job_execution(job, remove_from_intermediate_queue=True)
        self._set_lease_end(2**40)  # No heartbeat renews it, however slowly a test runs.
        return job

    def start(self):
        """Take the next job, and count a run in its record."""
        job = self.take()
        record = self._jobs.get(job.id)
        self._jobs.update(record.model_copy(update={"runs": record.runs + 1}))
        return job

    def die(self):
        """Let its leases expire."""
        self._set_lease_end(0)

    def stop_requests(self):
        """The ids of the jobs that it has been told to stop since the last call."""
        self._commands.ping()  # The answer arrives after every command that has been published.
        ids = []
        while (message := self._commands.get_message(timeout=60))["type"] != "pong":
            command = json.loads(message["data"])
            assert command["command"] == "stop-job"
            ids.append(command["job_id"])
        return ids

    def _set_lease_end(self, timestamp):
        key = self._queue.started_job_registry.key
        self._connection.zadd(key, dict.fromkeys(self._connection.zrange(key, 0, -1), timestamp))
