"""The `data` member of Stable Baselines' zips: JSON, in which some entries are pickles."""

import base64
import json
from collections.abc import Iterator, Mapping
from typing import Any

from rollcast_exporters.containers.archive import Archive
from rollcast_exporters.containers.unpickle import unpickle


class Entries(Mapping[str, Any]):
    """An entry is decoded only when asked for, so schedules, which are bytecode, never are."""

    def __init__(self, archive: Archive) -> None:
        self._label = archive.label
        self._entries: dict[str, Any] = json.loads(archive["data"])

    def __getitem__(self, name: str) -> Any:
        entry = self._entries[name]
        if isinstance(entry, dict) and ":serialized:" in entry:
            return unpickle(base64.b64decode(entry[":serialized:"]), f"{name} in {self._label}")
        return entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
