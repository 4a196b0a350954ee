"""What each version has done lately. Every Act process writes its own report to the store."""

import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate
from math import sqrt

from pydantic import Field

from rollcast.store.objects import LIVE, MAX_CONCURRENT_READS, ObjectStore
from rollcast.store.records import Record, UnreadableError
from rollcast.utils.model import FrozenModel

LATENCY_BUCKETS = (0.0002, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.033, 0.1, 0.25, 1, 5)
"""The upper bound of each bucket, in seconds."""
REPORT_INTERVAL = 5
MAX_MINUTES = 60

_FOLDER = f"{LIVE}/stats"
_MISSED_REPORTS = 3
_BUCKETS = len(LATENCY_BUCKETS) + 1


class Totals(FrozenModel):
    """Sums over some time, for one version."""

    requests: tuple[int, ...] = Field((0,) * _BUCKETS, min_length=_BUCKETS, max_length=_BUCKETS)
    """How many fell into each latency bucket."""
    actions: int = 0
    errors: int = 0
    episodes: int = 0
    returns: float = 0
    squared_returns: float = 0

    def plus(self, other: "Totals", sign: int = 1) -> "Totals":
        requests = (a + sign * b for a, b in zip(self.requests, other.requests, strict=True))
        sums = {name: n + sign * getattr(other, name) for name, n in self if name != "requests"}
        return Totals(requests=tuple(requests), **sums)

    def milliseconds(self, quantile: float) -> float | None:
        """A quantile of the latency, interpolated within its bucket as Prometheus does."""
        rank, low = quantile * sum(self.requests), 0.0
        for high, count, total in zip(
            LATENCY_BUCKETS, self.requests, accumulate(self.requests), strict=False
        ):
            if count and total >= rank:
                return 1000 * (high - (high - low) * (total - rank) / count)
            low = high
        return 1000 * low if rank else None


class Report(Record):
    """One process's figures, by `name@version`."""

    at: float
    agents: dict[str, int]
    minutes: dict[int, dict[str, Totals]]
    """By the minute since 1970."""


class VersionStats(FrozenModel):
    """A version's live traffic, over all processes."""

    agents: int = Field(description="Those that streams hold now.")
    requests: int
    actions: int
    share: float = Field(description="Of the name's actions, from 0 to 1.")
    errors: int
    p50_ms: float | None
    p99_ms: float | None
    episodes: int = Field(description="Those that ended with a reported return.")
    mean_return: float | None
    return_std: float | None


class LiveStats(FrozenModel):
    """The live traffic of a name's versions."""

    minutes: int
    processes: int = Field(description="How many Act processes reported on this name.")
    versions: dict[str, VersionStats]


class StatsStore:
    """The reports of the Act processes."""

    def __init__(self, objects: ObjectStore) -> None:
        self._objects = objects

    def write(self, process: str, report: Report) -> None:
        self._objects.put(f"{_FOLDER}/{process}.json", report.to_bytes(), durable=False)

    def remove_old(self) -> None:
        """Delete the reports that no summary would count."""
        cutoff = time.time() - 60 * (MAX_MINUTES + 1)
        self._objects.delete(*(e.key for e in self._objects.entries(_FOLDER) if e.at < cutoff))

    def summary(self, name: str, minutes: int) -> LiveStats:
        """Add up this minute and the `minutes` before it."""
        now, processes = time.time(), 0
        totals, agents = defaultdict[str, Totals](Totals), defaultdict[str, int](int)

        def own(figures: dict[str, Totals] | dict[str, int]) -> Iterator[tuple[str, str]]:
            prefix = f"{name}@"
            return ((t, t.removeprefix(prefix)) for t in figures if t.startswith(prefix))

        for report in self._reports(since=now - 60 * (minutes + 1)):
            is_counted = False
            for minute, figures in report.minutes.items():
                for text, version in own(figures) if minute >= now // 60 - minutes else ():
                    totals[version], is_counted = totals[version].plus(figures[text]), True
            if now - report.at < _MISSED_REPORTS * REPORT_INTERVAL:
                for text, version in own(report.agents):
                    agents[version], is_counted = agents[version] + report.agents[text], True
            processes += is_counted
        actions = sum(each.actions for each in totals.values())
        versions = {v: _stats(totals[v], agents[v], actions) for v in sorted({*totals, *agents})}
        return LiveStats(minutes=minutes, processes=processes, versions=versions)

    def _reports(self, since: float) -> list[Report]:
        def read(key: str) -> Report | None:
            with suppress(UnreadableError):  # Its process then does not count among `processes`.
                return Report.read(self._objects, key)
            return None

        keys = [each.key for each in self._objects.entries(_FOLDER) if each.at >= since]
        with ThreadPoolExecutor(MAX_CONCURRENT_READS) as threads:
            return list(filter(None, threads.map(read, keys)))


def _stats(totals: Totals, agents: int, all_actions: int) -> VersionStats:
    mean = std = None
    if totals.episodes:
        mean = totals.returns / totals.episodes
        std = sqrt(max(0, totals.squared_returns / totals.episodes - mean**2))
    return VersionStats(
        agents=agents,
        requests=sum(totals.requests),
        actions=totals.actions,
        share=totals.actions / (all_actions or 1),
        errors=totals.errors,
        p50_ms=totals.milliseconds(0.5),
        p99_ms=totals.milliseconds(0.99),
        episodes=totals.episodes,
        mean_return=mean,
        return_std=std,
    )
