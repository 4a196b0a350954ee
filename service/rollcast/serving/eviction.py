"""Choosing the policy versions to unload, and noticing when that has become thrashing."""

from collections.abc import Iterable
from time import perf_counter
from typing import NamedTuple

from rollcast.errors import OverloadedError
from rollcast.serving.batcher import Batcher
from rollcast.settings import Limits

IN_USE_SECONDS = 10
_REMEMBERED_SECONDS = 60


class _Unloaded(NamedTuple):
    times: int
    size: int
    at: float


class Eviction:
    """Keeps the loaded versions within their limits, by unloading the least recently used."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._unloaded: dict[str, _Unloaded] = {}

    def make_room(self, loaded: Iterable[Batcher], size: int) -> set[Batcher]:
        """Return the versions that must go so that one of this size fits."""
        evicted, now = self._to_evict(loaded, size), perf_counter()
        self._unloaded = {
            text: each for text, each in self._unloaded.items() if _is_recent(each, now)
        }
        for batcher in evicted:
            last = self._unloaded.get(text := f"{batcher.name}@{batcher.policy.version}")
            self._unloaded[text] = _Unloaded(
                last.times + 1 if last else 1, batcher.policy.size, now
            )
        return evicted

    def check_reload(self, text: str, loaded: set[Batcher]) -> None:
        """Refuse a `name@version` that keeps being unloaded, if it would displace one in use."""
        last, now = self._unloaded.get(text), perf_counter()
        if last is None or last.times < 2 or not _is_recent(last, now):
            return
        evicted = self._to_evict(loaded, last.size)
        if any(now - batcher.last_used < IN_USE_SECONDS for batcher in evicted):
            self._unloaded[text] = last._replace(at=now)
            limit = f"{self._limits.max_loaded_bytes:,} bytes (--max-loaded-bytes)"
            if len(loaded) >= self._limits.max_loaded_policies:
                limit = f"{self._limits.max_loaded_policies:,} (--max-loaded-policies)"
            raise OverloadedError(
                f"There is no room for {text}: the versions in use fill the limit of {limit}."
            )

    def _to_evict(self, loaded: Iterable[Batcher], size: int) -> set[Batcher]:
        limits, evicted = self._limits, set()
        newest_first = sorted(loaded, key=lambda each: each.last_used, reverse=True)
        for count, batcher in enumerate(newest_first, 2):
            size += batcher.policy.size
            if size > limits.max_loaded_bytes or count > limits.max_loaded_policies:
                evicted.add(batcher)
        return evicted


def _is_recent(unloaded: _Unloaded, now: float) -> bool:
    return now - unloaded.at < _REMEMBERED_SECONDS
