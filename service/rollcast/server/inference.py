"""The part of a server that answers requests for actions."""

import asyncio
import gc
import sys
import time
from collections.abc import Sequence

from rollcast.api.auth import Access
from rollcast.api.grpc.server import GrpcServer
from rollcast.errors import UnavailableError, format_error
from rollcast.policy.runtime import choose_device, limit_working_memory
from rollcast.policy.session import SessionConfig
from rollcast.serving.cache import PolicyCache
from rollcast.serving.handler import InferenceHandler
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.recorder import Recorder
from rollcast.serving.reporter import StatsReporter
from rollcast.serving.sessions import SessionManager
from rollcast.settings import ServerSettings, Settings
from rollcast.store.store import Store
from rollcast.utils.system import raise_open_file_limit, usable_cpus
from rollcast.utils.threads import DaemonThreads

_MAX_USEFUL_THREADS = 4
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000
_SWITCH_SECONDS = 0.0005
_OTHER_FILES = 8192
_MIN_FLUSH_SECONDS = 1
_STORE_CHECK_INTERVAL, _STORE_CHECK_TIMEOUT = 1, 2


class InferenceService:
    """The policy cache, the handler and the sessions of one process, behind its gRPC port."""

    def __init__(self, settings: Settings, store: Store, metrics: ActMetrics) -> None:
        server = settings.server
        threads = inference_threads(server, cpus := usable_cpus())
        pipeline_threads = server.threads or max(1, cpus // server.processes)
        config = SessionConfig(choose_device(server.device), threads, pipeline_threads)
        limit_working_memory(settings.limits.max_graph_bytes)
        self.open_files = raise_open_file_limit(settings.limits.max_streams + _OTHER_FILES)
        self._store, self._store_failure = store, ""
        recording = settings.recording
        recorder = Recorder(store.recordings, recording, metrics) if recording.record else None
        self.cache = PolicyCache(store.policies, config, settings.limits, metrics, recorder)
        self.reporter = StatsReporter(store.stats, metrics)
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
        # A message takes the interpreter's lock many times, and may wait this long each time.
        sys.setswitchinterval(_SWITCH_SECONDS)
        port = await self._grpc.start(port)
        loops = self.cache.poll(), self.reporter.poll(), self._watch_store()
        self._polling = list(map(asyncio.create_task, loops))
        return port

    def check(self) -> None:
        """Raise while no request could be answered."""
        if self._store_failure and not self.cache.loaded:
            raise UnavailableError(f"No policy is loaded. {self._store_failure}")

    async def stop(self, grace_period: float) -> None:
        for task in self._polling:
            task.cancel()
        deadline = time.monotonic() + grace_period
        await self._grpc.stop(grace_period)
        flushing = [self.reporter.flush()]
        if recorder := self.cache.recorder:
            seconds = max(deadline - time.monotonic(), _MIN_FLUSH_SECONDS)
            flushing.append(asyncio.to_thread(recorder.writer.close, seconds))
        await asyncio.gather(*flushing)

    async def _watch_store(self) -> None:
        """While nothing is loaded, be ready only if the store answers."""
        threads = DaemonThreads(4, "store-check")
        while True:
            await asyncio.sleep(_STORE_CHECK_INTERVAL)
            try:
                if not self.cache.loaded:
                    await asyncio.wait_for(threads.run(self._store.check), _STORE_CHECK_TIMEOUT)
                self._store_failure = ""
            except TimeoutError:
                self._store_failure = "The store is too slow to answer."
            except Exception as error:
                self._store_failure = format_error(error)
            await self._grpc.set_ready(bool(self.cache.loaded) or not self._store_failure)


def inference_threads(server: ServerSettings, cpus: int) -> int:
    """How many threads one network gets. Each process leaves a CPU to its event loop and gRPC."""
    return server.threads or max(1, min(_MAX_USEFUL_THREADS, cpus // server.processes - 1))
