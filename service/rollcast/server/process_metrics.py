"""One page of metrics for all of `--processes`. Each child gives its own on a Unix socket."""

import asyncio
import json
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.registry import Collector

_TIMEOUT = 1


async def offer_metrics(metrics: Collector, path: Path) -> asyncio.Server:
    """Write this process's metrics to whoever connects to `path`."""

    def write(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        families = [(f.name, f.documentation, f.type, f.samples) for f in metrics.collect()]
        with closing(writer):
            writer.write(json.dumps(families).encode())

    path.unlink(missing_ok=True)  # A restarted process finds that of the one before it.
    return await asyncio.start_unix_server(write, path)


class AllProcesses:
    """A collector of this process's series and its children's, each labelled with its process."""

    def __init__(self, own: Collector, children: Sequence[Path]) -> None:
        self._own, self._children = own, children

    def collect(self) -> Iterator[Metric]:
        merged: dict[str, Metric] = {}
        for number, families in enumerate([self._own.collect(), *map(_fetch, self._children)]):
            for family in families:
                empty = Metric(family.name, family.documentation, family.type)
                merged.setdefault(family.name, empty).samples += [
                    sample._replace(labels=sample.labels | {"process": str(number)})
                    for sample in family.samples
                ]
        yield from merged.values()


def _fetch(path: Path) -> Iterator[Metric]:
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as file:
            connection.settimeout(_TIMEOUT)
            connection.connect(str(path))
            families = json.load(file)
    except (OSError, ValueError):  # It is restarting or stuck, which must not hide the others.
        return
    for name, documentation, kind, samples in families:
        family = Metric(name, documentation, kind)
        for sample in samples:
            family.add_sample(*sample)
        yield family
