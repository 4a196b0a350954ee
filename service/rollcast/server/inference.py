"""The part of a server that answers requests for actions."""

import asyncio
import gc
from collections.abc import Sequence

from rollcast.api.auth import Access
from rollcast.api.grpc.server import GrpcServer
from rollcast.policy.runtime import choose_device, limit_working_memory
from rollcast.policy.session import SessionConfig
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
    """The policy cache, the handler and the sessions of one process, behind its gRPC port."""

    def __init__(self, settings: Settings, store: Store, metrics: ActMetrics) -> None:
        server = settings.server
        threads = inference_threads(server, cpus := usable_cpus())
        pipeline_threads = server.threads or max(1, cpus // server.processes)
        config = SessionConfig(choose_device(server.device), threads, pipeline_threads)
        limit_working_memory(settings.limits.max_graph_bytes)
        self.cache = PolicyCache(store.policies, config, settings.limits, metrics)
        self.handler = InferenceHandler(self.cache)
        self.sessions = SessionManager(self.handler, server.max_connection_seconds)
        self._grpc = GrpcServer(self.handler, self.sessions, Access(settings.security), server)

    async def start(self, port: int, preload: Sequence[str]) -> int:
        """Load the named policies, and then listen. Returns the port."""
        for name in preload:
            await self.cache.get(name)
        # Or the collector would walk every module, for longer than a game's frame lasts.
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        port = await self._grpc.start(port)
        self._polling = asyncio.create_task(self.cache.poll())
        return port

    async def stop(self, grace_period: float) -> None:
        self._polling.cancel()
        await self._grpc.stop(grace_period)


def inference_threads(server: ServerSettings, cpus: int) -> int:
    """How many threads one network gets. Each process leaves a CPU to its event loop and gRPC."""
    return server.threads or max(1, min(_MAX_USEFUL_THREADS, cpus // server.processes - 1))
