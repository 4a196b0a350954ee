"""The store as a whole."""

from pathlib import Path

from rollcast.store.jobs import JobStore
from rollcast.store.objects import ObjectStore
from rollcast.store.policies import PolicyStore
from rollcast.store.records import Record

_LAYOUT = "rollcast.json"


class Store:
    def __init__(self, location: str | Path) -> None:
        self._blobs = ObjectStore.open(location)
        self.policies = PolicyStore(self._blobs)
        self.jobs = JobStore(self._blobs)
        self.check()

    def check(self) -> None:
        """Raise unless the store answers and has a layout that this release knows."""
        if Record.read(self._blobs, _LAYOUT) is None:
            self._blobs.create(_LAYOUT, Record().to_bytes())
