"""More processes on a server's gRPC port. The kernel deals connections out among them.

Run as a module, it is one of them.
"""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
    write_to_textfile,
)
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families

from rollcast.api.auth import Access
from rollcast.errors import UnavailableError
from rollcast.server.inference import InferenceService
from rollcast.server.signals import run_until_signalled
from rollcast.settings import Settings
from rollcast.store.store import Store
from rollcast.utils.process import ChildProcess
from rollcast.utils.system import reuse_message_buffers

_SETUP = "ROLLCAST_SIBLING_SETUP"  # Not an argument, which any user of the machine could read.
_SECONDS_BETWEEN_REPORTS = 2


class ReusePortWorkers:
    """Each writes its metrics to a file. They are shown beside ours, by `process`."""

    def __init__(self, settings: Settings, folder: Path, ours: CollectorRegistry) -> None:
        self._settings, self._ours = settings, ours
        self._reports = [folder / f"{n}.prom" for n in range(1, settings.serving.processes)]
        self.children: list[ChildProcess] = []

    async def start(self, port: int, preload: Sequence[str]) -> None:
        variables = {_SETUP: self._settings.model_dump_json()}
        for report in self._reports:
            command = [sys.executable, "-P", "-m", __name__, str(port), str(report), *preload]
            self.children.append(ChildProcess.run(command, variables))
        while not all(report.exists() for report in self._reports):
            if not all(child.alive for child in self.children):
                raise UnavailableError("One of the --processes did not start. Its log is above.")
            await asyncio.sleep(0.05)

    def collect(self) -> Iterator[Metric]:
        texts = [generate_latest(self._ours).decode(), *(r.read_text() for r in self._reports)]
        merged: dict[str, Metric] = {}
        for number, text in enumerate(texts):
            for family in text_string_to_metric_families(text):
                for sample in family.samples:
                    sample.labels["process"] = str(number)
                if merged.setdefault(family.name, family) is not family:
                    merged[family.name].samples += family.samples
        yield from merged.values()


async def _act(
    settings: Settings,
    port: int,
    report: str,
    preload: Sequence[str],
    patience: Callable[[], float],
) -> None:
    ProcessCollector(registry=(registry := CollectorRegistry()))
    acting = InferenceService(
        settings, Store(settings.storage.data), Access(settings.security), registry
    )
    await acting.start(port, preload)
    try:
        while True:
            with suppress(OSError):
                write_to_textfile(report, registry)
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)
    finally:
        await acting.stop(patience())


if __name__ == "__main__":
    reuse_message_buffers()
    given = Settings.model_validate_json(os.environ[_SETUP])
    given.start_logging()
    work = partial(_act, given, int(sys.argv[1]), sys.argv[2], sys.argv[3:])
    run_until_signalled(work, given.serving.drain_seconds)
