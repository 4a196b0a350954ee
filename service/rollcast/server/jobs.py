"""The part of a server that takes jobs: the queue, its keeper and the local workers."""

import sys
from contextlib import ExitStack

from prometheus_client import CollectorRegistry

from rollcast.envs.allow_list import import_allowed
from rollcast.errors import InvalidInputError
from rollcast.jobs.connection import connect
from rollcast.jobs.embedded import embedded_redis
from rollcast.jobs.manager import JobManager
from rollcast.jobs.queue import JobMetrics, JobQueue
from rollcast.jobs.reconciler import run_reconciler
from rollcast.settings import Settings, as_variables
from rollcast.store.store import Store
from rollcast.utils.process import ChildProcess


class JobService:
    """Whatever it starts, other than its `workers`, stops when `stack` closes."""

    def __init__(
        self, settings: Settings, store: Store, registry: CollectorRegistry, stack: ExitStack
    ) -> None:
        serving, storage = settings.serving, settings.storage
        import_allowed(settings.allow_list)
        self.servers: list[ChildProcess] = []
        if storage.redis_url is None:
            if serving.role == "api":
                raise InvalidInputError(
                    "--role api runs no workers, so it needs their --redis-url."
                )
            url, redis = stack.enter_context(embedded_redis())
            storage = storage.model_copy(update={"redis_url": url, "redis_password": None})
            self.servers.append(redis)
        self.queue = JobQueue(connect(storage, retries=0))
        self.board = JobManager(store, self.queue, settings.allow_list, settings.limits)
        registry.register(JobMetrics(self.queue))
        stack.enter_context(
            run_reconciler(store.jobs, self.queue, settings.limits, serving.keep_jobs_days)
        )
        self._variables = as_variables(
            storage, settings.allow_list, settings.limits, settings.logging
        )
        self._count = serving.workers if serving.role == "all" else 0

    def start_workers(self) -> list[ChildProcess]:
        command = [sys.executable, "-P", "-m", "rollcast", "worker"]
        return [ChildProcess.run(command, self._variables) for _ in range(self._count)]
