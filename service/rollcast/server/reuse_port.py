"""More processes on a server's gRPC port. The kernel shares connections out among them."""

import asyncio
from collections.abc import Callable, Sequence
from multiprocessing.synchronize import Event
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics

from rollcast.errors import UnavailableError
from rollcast.server.inference import InferenceService
from rollcast.server.process_metrics import AllProcesses, offer_metrics
from rollcast.server.signals import run_until_signalled
from rollcast.serving.metrics import ActMetrics
from rollcast.settings import Settings
from rollcast.store.store import Store
from rollcast.utils.process import SPAWN, ChildProcess
from rollcast.utils.system import reuse_message_buffers


class ReusePortWorkers:
    """Runs processes 1 and up of `--processes`. `metrics` collects theirs with `registry`'s."""

    def __init__(self, settings: Settings, folder: Path, registry: CollectorRegistry) -> None:
        self.children: list[ChildProcess] = []
        self._settings = settings
        self._sockets = [folder / str(number) for number in range(1, settings.server.processes)]
        self.metrics = AllProcesses(registry, self._sockets)

    async def start(self, port: int, preload: Sequence[str]) -> None:
        """Start the processes, and wait until each of them listens."""
        ready = {path: SPAWN.Event() for path in self._sockets}
        for path, event in ready.items():
            self.children.append(ChildProcess(_serve, self._settings, path, port, preload, event))
        while not all(event.is_set() for event in ready.values()):
            if not all(child.alive for child in self.children):
                raise UnavailableError("One of the --processes did not start. Its log is above.")
            await asyncio.sleep(0.05)


def _serve(
    settings: Settings, metrics_socket: Path, port: int, preload: Sequence[str], ready: Event
) -> None:
    async def run(grace_period: Callable[[], float]) -> None:
        ProcessCollector(registry=(registry := CollectorRegistry()))
        service = InferenceService(settings, Store(settings.storage.data), ActMetrics(registry))
        async with await offer_metrics(registry, metrics_socket):
            # After a restart, a name that has since been removed must not keep it from starting.
            await service.start(port, () if ready.is_set() else preload)
            ready.set()
            try:
                await asyncio.Future()
            finally:
                await service.stop(grace_period())

    reuse_message_buffers()
    settings.start_logging()
    disable_created_metrics()
    run_until_signalled(run, settings.server.drain_seconds)
