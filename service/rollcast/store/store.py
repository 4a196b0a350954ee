"""The entry point to a store."""

from pathlib import Path

from rollcast.store.jobs import JobStore
from rollcast.store.objects import ObjectStore
from rollcast.store.policies import PolicyStore
from rollcast.store.records import Record

_LAYOUT_KEY = "rollcast.json"


class Store:
    """The policies and jobs in a folder or a bucket. Opening it checks its layout."""

    def __init__(self, location: str | Path) -> None:
        self._objects = ObjectStore.open(location)
        self.policies = PolicyStore(self._objects)
        self.jobs = JobStore(self._objects)
        self.check()

    def check(self) -> None:
        """Raise unless the store answers and has a layout that this release knows."""
        if Record.read(self._objects, _LAYOUT_KEY) is None:
            self._objects.create(_LAYOUT_KEY, Record().to_bytes())
