"""The part of a server that acts."""

import asyncio
import gc
from collections.abc import Sequence

from prometheus_client import CollectorRegistry

from rollcast.api.auth import Access
from rollcast.api.grpc.server import GrpcServer
from rollcast.policy.session import SessionConfig, choose_device, limit_working_memory
from rollcast.serving.batcher import Arrivals, Shared
from rollcast.serving.cache import PolicyCache
from rollcast.serving.handler import InferenceHandler
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.sessions import SessionManager
from rollcast.settings import ServerSettings, Settings
from rollcast.store.store import Store
from rollcast.utils.system import usable_cpus

_MAX_USEFUL_THREADS = 4
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


class InferenceService:
    def __init__(
        self, settings: Settings, store: Store, access: Access, registry: CollectorRegistry
    ) -> None:
        serving, metrics = settings.serving, ActMetrics()
        compute = SessionConfig(
            choose_device(serving.device), inference_threads(serving, usable_cpus())
        )
        limit_working_memory(settings.limits.max_graph_bytes)
        registry.register(metrics)
        self.catalog = PolicyCache(
            store.policies, compute, Shared(settings.limits, metrics, Arrivals())
        )
        self.actor = InferenceHandler(self.catalog)
        self.conversations = SessionManager(self.actor, serving.max_connection_seconds)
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


def inference_threads(serving: ServerSettings, cpus: int) -> int:
    """Each process leaves a CPU to its event loop and to gRPC."""
    return serving.threads or max(1, min(_MAX_USEFUL_THREADS, cpus // serving.processes - 1))
