"""The part of a server that takes jobs: the queue, its reconciler and the local workers."""

import sys
from contextlib import ExitStack, suppress

from prometheus_client import CollectorRegistry

from rollcast.envs.allow_list import import_allowed
from rollcast.errors import InvalidInputError, UnavailableError
from rollcast.jobs.connection import connect
from rollcast.jobs.embedded import embedded_redis
from rollcast.jobs.manager import JobManager
from rollcast.jobs.metrics import JobMetrics
from rollcast.jobs.queue import JobQueue
from rollcast.jobs.reconciler import run_reconciler
from rollcast.settings import Settings, as_variables
from rollcast.store.store import Store
from rollcast.utils.process import ChildProcess


class JobService:
    """The job manager, the reconciler, and Redis itself where no URL is given.

    All of them stop when `stack` closes. The workers are left to the caller, who drains them.
    """

    def __init__(
        self, settings: Settings, store: Store, registry: CollectorRegistry, stack: ExitStack
    ) -> None:
        server, storage = settings.server, settings.storage
        import_allowed(settings.allow_list)
        self.embedded_redis: list[ChildProcess] = []
        if storage.redis_url is None:
            if server.role == "api":
                raise InvalidInputError(
                    "--role api runs no workers, so it needs their --redis-url."
                )
            url, redis = stack.enter_context(embedded_redis())
            storage = storage.model_copy(update={"redis_url": url, "redis_password": None})
            self.embedded_redis.append(redis)
        self.queue = JobQueue(connect(storage, retries=0))
        store.check_writes()
        with suppress(UnavailableError):  # Redis may start later. Cluster mode is refused now.
            self.queue.check()
        self.manager = JobManager(store, self.queue, settings.allow_list, settings.limits)
        registry.register(JobMetrics(self.queue))
        stack.enter_context(
            run_reconciler(store.jobs, self.queue, settings.limits, server.keep_jobs_days)
        )
        self._variables = as_variables(
            storage, settings.allow_list, settings.limits, settings.logging
        )
        self._count = server.workers if server.role == "all" else 0

    def start_workers(self) -> list[ChildProcess]:
        command = [sys.executable, "-P", "-m", "rollcast", "worker"]
        return [ChildProcess.run(command, self._variables) for _ in range(self._count)]
