"""The entry point to a store."""

from pathlib import Path

from rollcast.store.jobs import JobStore
from rollcast.store.objects import ObjectStore
from rollcast.store.policies import PolicyStore
from rollcast.store.recordings import RecordingStore
from rollcast.store.records import Record
from rollcast.store.stats import StatsStore
from rollcast.utils.offload import Call, call_here

_LAYOUT_KEY = "rollcast.json"


class Store:
    """The policies, jobs and live play in a folder or a bucket. Opening it checks its layout."""

    def __init__(self, location: str | Path, offload: Call = call_here) -> None:
        self._objects = ObjectStore.open(location)
        self.policies = PolicyStore(self._objects)
        self.jobs = JobStore(self._objects, offload)
        self.recordings, self.stats = RecordingStore(self._objects), StatsStore(self._objects)
        self.check()

    def check(self) -> None:
        """Raise unless the store answers and has a layout that this release knows."""
        if Record.read(self._objects, _LAYOUT_KEY) is None:
            self._objects.create(_LAYOUT_KEY, Record().to_bytes())

    def check_writes(self) -> None:
        """Raise unless the store can write an object only once, which is how a job ends once."""
        self._objects.check_create(_LAYOUT_KEY, Record().to_bytes())
