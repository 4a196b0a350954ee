"""Writing this process's figures by version to the store, where any server can add them up."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from rollcast.errors import format_error
from rollcast.serving.metrics import ActMetrics, VersionMetrics
from rollcast.store.stats import MAX_MINUTES, REPORT_INTERVAL, Report, StatsStore, Totals
from rollcast.utils.threads import DaemonThreads

log = logging.getLogger(__name__)

_MAX_FLUSH_SECONDS = 2


class StatsReporter:
    """Writes each version's figures to the store while there is traffic. Failures are logged."""

    def __init__(self, store: StatsStore, metrics: ActMetrics) -> None:
        self._store, self._metrics, self._process = store, metrics, secrets.token_hex(8)
        self._thread = DaemonThreads(1, "stats")
        self._counted = WeakKeyDictionary[VersionMetrics, Totals]()
        self._minutes: dict[int, dict[str, Totals]] = {}
        self._is_stale = self._has_written = self._is_failing = False

    async def poll(self) -> None:
        """Report every few seconds, until cancelled."""
        while True:
            await asyncio.sleep(REPORT_INTERVAL)
            await self._report()

    async def flush(self) -> None:
        """Report now, without waiting long for the store."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._report(), _MAX_FLUSH_SECONDS)

    async def _report(self) -> None:
        report = self._collect()
        if not (self._is_stale or report.agents):
            return
        try:
            await self._thread.run(self._write, report)
            self._is_stale, self._is_failing = bool(report.agents), False
        except Exception as error:
            if not self._is_failing:
                cause = format_error(error)
                log.warning("`policies show` will lack this server's figures. %s", cause)
            self._is_failing = True

    def _collect(self) -> Report:
        minute, agents = int((now := time.time()) // 60), {}
        self._minutes = {m: each for m, each in self._minutes.items() if m >= minute - MAX_MINUTES}
        for text, metrics in self._metrics.versions.items():
            totals, counted = metrics.totals(), self._counted.get(metrics, Totals())
            if totals != counted:
                figures = self._minutes.setdefault(minute, {})
                figures[text] = figures.get(text, Totals()).plus(totals).plus(counted, -1)
                self._counted[metrics], self._is_stale = totals, True
            if count := len(metrics.agents):
                agents[text] = count
        return Report(at=now, agents=agents, minutes=self._minutes)

    def _write(self, report: Report) -> None:
        self._store.write(self._process, report)
        if not self._has_written:
            self._has_written = True
            self._store.remove_old()
