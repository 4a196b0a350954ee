"""The policies that this process has loaded, kept in step with the store."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from rollcast.errors import NotFoundError, RollcastError
from rollcast.policy.policy import Policy
from rollcast.serving.batcher import Batcher
from rollcast.store.policies import PolicyStore, Reference, check_name

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 1


class Served(NamedTuple):
    """What a reference means now."""

    reference: Reference
    batcher: Batcher


class Catalog:
    """A call reads the store only the first time that it names something."""

    def __init__(self, store: PolicyStore) -> None:
        self.store = store
        self.served: dict[str, Served] = {}
        self._loads: dict[str, asyncio.Task[Batcher]] = {}
        self._threads = ThreadPoolExecutor(thread_name_prefix="inference")
        self._refreshing = asyncio.Lock()

    async def find(self, text: str) -> Served:
        if served := self.served.get(text):
            return served
        served = await self._resolve(Reference.parse(text))
        return self.served.setdefault(text, served)

    async def publish(self, name: str, data: bytes, label: str) -> tuple[str, bool]:
        """Store a policy file once it has loaded and run. Gives its version, and if it is new."""
        check_name(name)
        policy = await asyncio.to_thread(Policy, data, label)
        is_new = await asyncio.to_thread(self.store.add, name, data, policy)
        await self.refresh()
        return policy.version, is_new

    async def refresh(self) -> None:
        """Follow moved aliases. A new version takes over only once it is loaded and warm."""
        async with self._refreshing:
            for text, served in list(self.served.items()):
                try:
                    self.served[text] = await self._resolve(served.reference)
                except NotFoundError:
                    del self.served[text]
                except RollcastError as error:
                    log.warning("Still serving the last known %s: %s", text, error)
            in_use = {served.batcher.policy.version for served in self.served.values()}
            self._loads = {
                v: load for v, load in self._loads.items() if v in in_use or not load.done()
            }

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            await self.refresh()

    async def _resolve(self, reference: Reference) -> Served:
        version = await asyncio.to_thread(self.store.resolve, reference)
        if version not in self._loads:
            self._loads[version] = asyncio.create_task(self._load(reference.name, version))
        # Shielded, because other callers may wait for the same load when this one gives up.
        return Served(reference, await asyncio.shield(self._loads[version]))

    async def _load(self, name: str, version: str) -> Batcher:
        try:
            return Batcher(await asyncio.to_thread(self.store.load, name, version), self._threads)
        except RollcastError:
            del self._loads[version]
            raise
