"""More processes on a server's gRPC port. The kernel shares connections out among them."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.synchronize import Event
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, values
from prometheus_client.multiprocess import MultiProcessCollector

from rollcast.errors import UnavailableError
from rollcast.server.inference import InferenceService
from rollcast.server.signals import run_until_signalled
from rollcast.serving.metrics import ActMetrics
from rollcast.settings import Settings
from rollcast.store.store import Store
from rollcast.utils.process import SPAWN, ChildProcess
from rollcast.utils.system import reuse_message_buffers


class ReusePortWorkers:
    """Runs processes 1 and up of `--processes`, and collects the metrics of all of them.

    Make it before any metric: from then on this process, number 0, keeps its values in `folder`.
    """

    def __init__(self, settings: Settings, folder: Path, registry: CollectorRegistry) -> None:
        self.children: list[ChildProcess] = []
        self._settings, self._registry = settings, registry
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)
        _share_metrics(0)
        MultiProcessCollector(registry)

    async def start(self, port: int, preload: Sequence[str]) -> None:
        """Start the processes, and wait until each of them listens."""
        ready = {number: SPAWN.Event() for number in range(1, self._settings.server.processes)}
        for number, event in ready.items():
            self.children.append(ChildProcess(_serve, self._settings, number, port, preload, event))
        while not all(event.is_set() for event in ready.values()):
            if not all(child.alive for child in self.children):
                raise UnavailableError("One of the --processes did not start. Its log is above.")
            await asyncio.sleep(0.05)

    def collect(self) -> Iterator[Metric]:
        """Label each series with its process, and add the children's CPU and memory."""
        usage = [ProcessCollector(pid=child.pid, registry=None) for child in self.children]
        families: dict[str, Metric] = {}
        for number, collector in enumerate([self._registry, *usage]):
            for family in collector.collect():
                for sample in family.samples:
                    sample.labels.setdefault("process", str(number))
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
        yield from families.values()


def _share_metrics(number: int) -> None:
    # By number and not by pid, so that a restarted process takes over the files of the last.
    values.ValueClass = values.MultiProcessValue(lambda: number)


def _serve(
    settings: Settings, number: int, port: int, preload: Sequence[str], ready: Event
) -> None:
    async def run(grace_period: Callable[[], float]) -> None:
        service = InferenceService(settings, Store(settings.storage.data), ActMetrics(None, number))
        await service.start(port, preload)
        ready.set()
        try:
            await asyncio.Future()
        finally:
            await service.stop(grace_period())

    reuse_message_buffers()
    settings.start_logging()
    _share_metrics(number)
    run_until_signalled(run, settings.server.drain_seconds)
