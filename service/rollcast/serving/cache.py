"""The policies that this process has loaded, kept in step with the store."""

import asyncio
import logging
from collections.abc import Callable
from typing import NamedTuple

from rollcast.errors import NotFoundError, RollcastError
from rollcast.policy.session import SessionConfig
from rollcast.serving.batcher import Batcher, BatchItem
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.state import StateBudget, StateTables
from rollcast.settings import Limits
from rollcast.store.policies import LATEST, PolicyRef, PolicyStore
from rollcast_client.validation import as_ids

log = logging.getLogger(__name__)

_POLL_INTERVAL = 1


class LoadedPolicy(NamedTuple):
    """A reference to a policy, and the batcher of the version that it means now."""

    ref: PolicyRef
    batcher: Batcher


class PolicyCache:
    """Loads policies on first use, follows their aliases, and evicts the least recently used."""

    def __init__(
        self, store: PolicyStore, config: SessionConfig, limits: Limits, metrics: ActMetrics
    ) -> None:
        self.store, self.limits, self.metrics = store, limits, metrics
        self.tables = StateTables(StateBudget(limits, metrics.state_bytes))
        self._config = config
        self.loaded: dict[str, LoadedPolicy] = {}
        """By the text that names each. Every version is also here as `name@version`."""
        self._loading: dict[str, asyncio.Task[Batcher]] = {}
        self._refreshing = asyncio.Lock()
        self._last_error: str | None = None

    async def get(self, text: str) -> LoadedPolicy:
        """Find `name`, `name@alias` or `name@version`. Only the first call reads the store."""
        if loaded := self.loaded.get(text):
            return loaded
        ref = PolicyRef.parse(text)
        version = await asyncio.to_thread(self.store.resolve, ref)
        loaded = LoadedPolicy(ref, await self._batcher(ref.name, version))
        return self.loaded.setdefault(text, loaded)

    async def refresh(self) -> None:
        """Follow moved aliases. A new version takes over only once it is loaded and warm."""
        async with self._refreshing:
            # A version never changes, but it goes when its name does.
            aliases = {
                ref._replace(label=LATEST) if ref.is_version else ref
                for ref, _ in self.loaded.values()
            }
            errors = await asyncio.gather(*map(self._refresh_alias, aliases))
            error = min(filter(None, errors), default=None)
            if error and not self._last_error:
                log.warning("Still serving the last known versions. %s", error)
            self._last_error = error

    async def poll(self) -> None:
        """Refresh every second, until cancelled."""
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            await self.refresh()

    async def _refresh_alias(self, alias: PolicyRef) -> str | None:
        try:
            version = await asyncio.to_thread(self.store.resolve, alias)
            if texts := [text for text, each in self.loaded.items() if each.ref == alias]:
                batcher = await self._batcher(alias.name, version)
                self.loaded |= dict.fromkeys(texts, LoadedPolicy(alias, batcher))
        except NotFoundError:
            if alias.label == LATEST:
                self._drop(lambda each: each.ref.name == alias.name)
            self._drop(lambda each: each.ref == alias)
        except RollcastError as error:
            return str(error)
        return None

    async def _batcher(self, name: str, version: str) -> Batcher:
        text = f"{name}@{version}"
        if loaded := self.loaded.get(text):
            return loaded.batcher
        if text not in self._loading:
            self._loading[text] = asyncio.create_task(self._load(name, version))
            self._loading[text].add_done_callback(lambda _: self._loading.pop(text))
        # Shielded, because other callers may wait for the same load when this one gives up.
        return await asyncio.shield(self._loading[text])

    async def _load(self, name: str, version: str) -> Batcher:
        policy = await asyncio.to_thread(self.store.load, name, version, self._config)
        batcher = Batcher(name, policy, self.tables.of(policy), self.limits, self.metrics)
        example, state = policy.example(1)  # A first batch tells it how long a row takes.
        await batcher.submit(BatchItem(example, as_ids(1, None), None, None), state)
        self._evict(policy.size)
        self.loaded[f"{name}@{version}"] = LoadedPolicy(PolicyRef(name, version), batcher)
        self.metrics.loaded_policies.set(len(self._batchers()))
        log.info("Loaded %s@%s on the %s", name, version, policy.devices)
        return batcher

    def _evict(self, size: int) -> None:
        """Make room for one more. An agent that was on an evicted version has it loaded again."""
        limits, total = self.limits, size
        staying: set[Batcher] = set()
        for batcher in sorted(self._batchers(), key=lambda each: each.last_used, reverse=True):
            total += batcher.policy.size
            if total <= limits.max_loaded_bytes and len(staying) + 1 < limits.max_loaded_policies:
                staying.add(batcher)
        self._drop(lambda each: each.batcher not in staying)

    def _drop(self, is_going: Callable[[LoadedPolicy], bool]) -> None:
        self.loaded = {text: each for text, each in self.loaded.items() if not is_going(each)}
        self.metrics.loaded_policies.set(len(self._batchers()))

    def _batchers(self) -> set[Batcher]:
        return {each.batcher for each in self.loaded.values()}
