"""The policies that this process has loaded, kept in step with the store."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

from rollcast.errors import NotFoundError, RollcastError, format_error
from rollcast.policy.session import SessionConfig
from rollcast.serving.batcher import Batcher, BatchItem
from rollcast.serving.eviction import Eviction
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.recorder import Recorder
from rollcast.serving.routing import Split, as_numbers
from rollcast.serving.state import StateBudget, StateTables
from rollcast.settings import Limits
from rollcast.store.aliases import Alias
from rollcast.store.policies import LATEST, PolicyRef, PolicyStore
from rollcast.utils.threads import DaemonThreads
from rollcast_client.types import Array
from rollcast_client.validation import as_ids

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_POLL_INTERVAL = 1
_STORE_THREADS = 8


class LoadedPolicy(NamedTuple):
    """A reference to a policy, and the batchers of the versions that it means now."""

    ref: PolicyRef
    batcher: Batcher
    """That of the primary version, which is the only one unless the alias is split."""
    others: tuple[Batcher, ...] = ()
    split: Split | None = None
    withdrawn: Array | None = None
    """The versions whose agents must move at once."""

    @property
    def batchers(self) -> tuple[Batcher, ...]:
        return (self.batcher, *self.others)


class PolicyCache:
    """Loads policies on first use, follows their aliases, and evicts the least recently used."""

    def __init__(
        self,
        store: PolicyStore,
        config: SessionConfig,
        limits: Limits,
        metrics: ActMetrics,
        recorder: Recorder | None = None,
    ) -> None:
        self.store, self.limits, self.metrics, self.recorder = store, limits, metrics, recorder
        self.tables = StateTables(StateBudget(limits, metrics.state_bytes))
        self.store_threads = DaemonThreads(_STORE_THREADS, "store")
        self._config, self._eviction = config, Eviction(limits)
        self.loaded: dict[str, LoadedPolicy] = {}
        """By reference, as callers wrote it. Every version is also here as `name@version`."""
        self._finding: dict[str, asyncio.Task[LoadedPolicy]] = {}
        self._loading: dict[str, asyncio.Task[Batcher]] = {}
        self._refreshing = asyncio.Lock()
        self._failures: set[type] = set()

    async def get(self, text: str) -> LoadedPolicy:
        """Find `name`, `name@alias` or `name@version`. Only the first call reads the store."""
        return self.loaded.get(text) or await _single_flight(
            self._finding, text, lambda: self._find(text)
        )

    async def refresh(self) -> None:
        """Follow moved aliases. A new version takes over only once it is loaded and warm."""
        async with self._refreshing:
            # A version never changes, but it goes when its name does.
            aliases = {
                each.ref._replace(label=LATEST) if each.ref.is_version else each.ref
                for each in self.loaded.values()
            }
            ends = await asyncio.gather(*map(self._refresh_alias, aliases), return_exceptions=True)
            errors = {type(error): error for error in ends if error is not None}
            for kind in errors.keys() - self._failures:
                trace = None if issubclass(kind, RollcastError) else errors[kind]
                cause = format_error(errors[kind])
                log.warning("Still serving the last known versions. %s", cause, exc_info=trace)
            self._failures = set(errors)

    async def poll(self) -> None:
        """Refresh every second, until cancelled."""
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            await self.refresh()

    async def _find(self, text: str) -> LoadedPolicy:
        ref = PolicyRef.parse(text)
        target = await self.store_threads.run(self.store.target, ref)
        for pinned in (f"{ref.name}@{version}" for version in target.versions):
            if pinned not in self.loaded.keys() | self._loading.keys():
                self._eviction.check_reload(pinned, self._batchers())
        loaded = await self._load_target(ref, target)
        return self.loaded.setdefault(text, loaded)

    async def _refresh_alias(self, alias: PolicyRef) -> None:
        try:
            target = await self.store_threads.run(self.store.target, alias)
            if texts := [text for text, each in self.loaded.items() if each.ref == alias]:
                loaded = await self._load_target(alias, target)
                self.loaded |= dict.fromkeys(texts, loaded)
        except NotFoundError:
            self._drop(lambda each: each.ref == alias)
            try:
                await self.store_threads.run(self.store.check_exists, alias.name)
            except NotFoundError:
                self._drop(lambda each: each.ref.name == alias.name)

    async def _load_target(self, ref: PolicyRef, target: Alias) -> LoadedPolicy:
        first, *others = [await self._batcher(ref.name, version) for version in target.versions]
        split = Split(target.weights) if target.weights else None
        withdrawn = as_numbers(target.withdrawn) if target.withdrawn else None
        return LoadedPolicy(ref, first, tuple(others), split, withdrawn)

    async def _batcher(self, name: str, version: str) -> Batcher:
        if loaded := self.loaded.get(text := f"{name}@{version}"):
            return loaded.batcher
        return await _single_flight(self._loading, text, lambda: self._load(name, version))

    async def _load(self, name: str, version: str) -> Batcher:
        policy = await self.store_threads.run(self.store.load, name, version, self._config)
        batcher = Batcher(name, policy, self.tables.of(name, policy), self.limits, self.metrics)
        example, state = policy.example(1)  # A first batch tells it how long a row takes.
        await batcher.submit(BatchItem(example, as_ids(1, None), None, None), state)
        batcher.recorder = self.recorder
        # An agent that was on an evicted version has it loaded again.
        evicted = self._eviction.make_room(self._batchers(), policy.size)
        self.loaded[f"{name}@{version}"] = LoadedPolicy(PolicyRef(name, version), batcher)
        self._drop(lambda each: not evicted.isdisjoint(each.batchers))
        log.info("Loaded %s@%s on the %s", name, version, policy.devices)
        return batcher

    def _drop(self, should_drop: Callable[[LoadedPolicy], bool]) -> None:
        self.loaded = {text: each for text, each in self.loaded.items() if not should_drop(each)}
        self.metrics.loaded_policies.set(len(self._batchers()))
        loading = (text for text, task in self._loading.items() if not task.done())
        self.metrics.keep_only({*self.loaded, *loading})

    def _batchers(self) -> set[Batcher]:
        return {batcher for each in self.loaded.values() for batcher in each.batchers}


async def _single_flight(
    running: dict[str, asyncio.Task[Result]],
    key: str,
    start: Callable[[], Coroutine[Any, Any, Result]],
) -> Result:
    """Wait for the task under this key, which the first caller starts."""
    if key not in running:
        running[key] = asyncio.create_task(start())
        running[key].add_done_callback(lambda _: running.pop(key))
    # Shielded, because other callers may still wait when this one gives up.
    return await asyncio.shield(running[key])
