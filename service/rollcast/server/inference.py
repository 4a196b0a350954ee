"""The part of a server that acts."""

import asyncio
import gc
from collections.abc import Sequence

from prometheus_client import CollectorRegistry

from rollcast.api.auth import Access
from rollcast.api.grpc.server import GrpcServer
from rollcast.policy.session import Compute, choose_device, limit_working_memory
from rollcast.serving.batcher import Arrivals, Shared
from rollcast.serving.cache import Catalog
from rollcast.serving.handler import Actor
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.sessions import Conversations
from rollcast.settings import Serving, Setup
from rollcast.store.store import Store
from rollcast.utils.system import usable_cpus

_MOST_USEFUL_THREADS = 4
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


class Acting:
    def __init__(
        self, setup: Setup, store: Store, access: Access, registry: CollectorRegistry
    ) -> None:
        serving, metrics = setup.serving, ActMetrics()
        compute = Compute(choose_device(serving.device), inference_threads(serving, usable_cpus()))
        limit_working_memory(setup.limits.max_graph_bytes)
        registry.register(metrics)
        self.catalog = Catalog(store.policies, compute, Shared(setup.limits, metrics, Arrivals()))
        self.actor = Actor(self.catalog)
        self.conversations = Conversations(self.actor, serving.max_connection_seconds)
        self._grpc = GrpcServer(self.actor, self.conversations, access, serving)

    async def start(self, port: int, preload: Sequence[str]) -> int:
        for name in preload:
            await self.catalog.find(name)
        # Or the collector would walk every module, for longer than a game's frame lasts.
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        port = await self._grpc.start(port)
        self._refreshing = asyncio.create_task(self.catalog.keep_fresh())
        return port

    async def stop(self, seconds: float) -> None:
        self._refreshing.cancel()
        await self._grpc.stop(seconds)


def inference_threads(serving: Serving, cpus: int) -> int:
    """Each process leaves a CPU to its event loop and to gRPC."""
    return serving.threads or max(1, min(_MOST_USEFUL_THREADS, cpus // serving.processes - 1))
