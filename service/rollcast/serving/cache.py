"""The policies that this process has loaded, kept in step with the store."""

import asyncio
import logging
from collections.abc import Callable
from typing import NamedTuple

from rollcast.errors import NotFoundError, RollcastError
from rollcast.policy.session import SessionConfig
from rollcast.serving.batcher import Batcher, Shared
from rollcast.store.policies import LATEST, PolicyRef, PolicyStore

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 1


class LoadedPolicy(NamedTuple):
    """What a reference means now."""

    reference: PolicyRef
    batcher: Batcher


class PolicyCache:
    """A call reads the store only the first time that it names something."""

    def __init__(self, store: PolicyStore, compute: SessionConfig, shared: Shared) -> None:
        self.store, self.shared = store, shared
        self.served: dict[str, LoadedPolicy] = {}
        """By the text that names it. Every loaded version is here as `name@version`."""
        self._compute = compute
        self._loading: dict[str, asyncio.Task[Batcher]] = {}
        self._refreshing = asyncio.Lock()
        self._complaint: str | None = None

    async def find(self, text: str) -> LoadedPolicy:
        if served := self.served.get(text):
            return served
        reference = PolicyRef.parse(text)
        version = await asyncio.to_thread(self.store.resolve, reference)
        served = LoadedPolicy(reference, await self._batcher(reference.name, version))
        return self.served.setdefault(text, served)

    async def refresh(self) -> None:
        """Follow moved aliases. A new version takes over only once it is loaded and warm."""
        async with self._refreshing:
            # A version never changes, but it goes when its name does.
            watched = {
                reference._replace(label=LATEST) if reference.is_version else reference
                for reference, _ in self.served.values()
            }
            complaints = await asyncio.gather(*map(self._follow, watched))
            complaint = min(filter(None, complaints), default=None)
            if complaint and not self._complaint:
                log.warning("Still serving the last known versions. %s", complaint)
            self._complaint = complaint

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            await self.refresh()

    async def _follow(self, watched: PolicyRef) -> str | None:
        try:
            version = await asyncio.to_thread(self.store.resolve, watched)
            if texts := [text for text, each in self.served.items() if each.reference == watched]:
                batcher = await self._batcher(watched.name, version)
                self.served |= dict.fromkeys(texts, LoadedPolicy(watched, batcher))
        except NotFoundError:
            whole_name = watched.label == LATEST
            self._drop(
                lambda each: (
                    each.reference == watched
                    or (whole_name and each.reference.name == watched.name)
                )
            )
        except RollcastError as error:
            return str(error)
        return None

    async def _batcher(self, name: str, version: str) -> Batcher:
        text = f"{name}@{version}"
        if served := self.served.get(text):
            return served.batcher
        if text not in self._loading:
            self._loading[text] = asyncio.create_task(self._load(PolicyRef(name, version)))
            self._loading[text].add_done_callback(lambda _: self._loading.pop(text))
        # Shielded, because other callers may wait for the same load when this one gives up.
        return await asyncio.shield(self._loading[text])

    async def _load(self, reference: PolicyRef) -> Batcher:
        name, version = reference
        policy = await asyncio.to_thread(self.store.load, name, version, self._compute)
        batcher = Batcher(name, policy, self.shared)
        await batcher.submit(policy.example_input(1))  # So that it knows the policy's pace.
        self._make_room(policy.size)
        self.served[f"{name}@{version}"] = LoadedPolicy(reference, batcher)
        self.shared.metrics.loaded_policies = len(self._loaded())
        log.info("Loaded %s@%s on the %s", name, version, self._compute.device)
        return batcher

    def _make_room(self, size: int) -> None:
        """The least recently used leave. An agent that was on one has it loaded again."""
        limits, total = self.shared.limits, size
        staying: set[Batcher] = set()
        for batcher in sorted(self._loaded(), key=lambda each: each.last_used, reverse=True):
            total += batcher.policy.size
            if total <= limits.max_loaded_bytes and len(staying) + 1 < limits.max_loaded_policies:
                staying.add(batcher)
        self._drop(lambda served: served.batcher not in staying)

    def _drop(self, is_going: Callable[[LoadedPolicy], bool]) -> None:
        self.served = {text: each for text, each in self.served.items() if not is_going(each)}
        self.shared.metrics.loaded_policies = len(self._loaded())

    def _loaded(self) -> set[Batcher]:
        return {served.batcher for served in self.served.values()}
