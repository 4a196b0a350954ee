"""The part of a server that takes jobs: the queue, its keeper and the local workers."""

import sys
from contextlib import ExitStack

from prometheus_client import CollectorRegistry

from rollcast.envs.allow_list import import_allowed
from rollcast.errors import InvalidInputError
from rollcast.jobs.connection import connect
from rollcast.jobs.embedded import embedded_redis
from rollcast.jobs.manager import JobBoard
from rollcast.jobs.metrics import JobMetrics
from rollcast.jobs.queue import JobQueue
from rollcast.jobs.reconciler import keeping
from rollcast.settings import Setup, as_variables
from rollcast.store.store import Store
from rollcast.utils.process import Child


class Rendering:
    """Whatever it starts, other than its `workers`, stops when `stack` closes."""

    def __init__(
        self, setup: Setup, store: Store, registry: CollectorRegistry, stack: ExitStack
    ) -> None:
        serving, backing = setup.serving, setup.backing
        import_allowed(setup.trust)
        self.servers: list[Child] = []
        if backing.redis_url is None:
            if serving.role == "api":
                raise InvalidInputError(
                    "--role api runs no workers, so it needs their --redis-url."
                )
            url, redis = stack.enter_context(embedded_redis())
            backing = backing.model_copy(update={"redis_url": url, "redis_password": None})
            self.servers.append(redis)
        self.queue = JobQueue(connect(backing, retries=0))
        self.board = JobBoard(store, self.queue, setup.trust, setup.limits)
        registry.register(JobMetrics(self.queue))
        stack.enter_context(keeping(store.jobs, self.queue, setup.limits, serving.keep_jobs_days))
        self._variables = as_variables(backing, setup.trust, setup.limits, setup.logging)
        self._count = serving.workers if serving.role == "all" else 0

    def start_workers(self) -> list[Child]:
        command = [sys.executable, "-P", "-m", "rollcast", "worker"]
        return [Child(command, self._variables) for _ in range(self._count)]
