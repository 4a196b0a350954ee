"""Named bytes in a folder. A write appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore

from rollcast.errors import UnavailableError, one_line


class Blobs:
    def __init__(self, folder: Path) -> None:
        with _reported():
            folder.mkdir(parents=True, exist_ok=True)
            self._store = LocalStore(folder.resolve(), automatic_cleanup=True)

    def get(self, key: str) -> bytes | None:
        with _reported(), suppress(FileNotFoundError):
            return bytes(self._store.get(key).bytes())
        return None

    def size(self, key: str) -> int | None:
        with _reported(), suppress(FileNotFoundError):
            return self._store.head(key)["size"]
        return None

    def stream(self, key: str, start: int, end: int) -> Iterator[bytes]:
        with _reported():
            for chunk in self._store.get(key, options={"range": (start, end)}).stream(1 << 20):
                yield bytes(chunk)

    def put(self, key: str, content: bytes | Path) -> None:
        with _reported():
            self._store.put(key, content)

    def create(self, key: str, content: bytes) -> bool:
        """Write only if nothing is there. Of several writers, exactly one gets True."""
        with _reported(), suppress(AlreadyExistsError):
            self._store.put(key, content, mode="create")
            return True
        return False

    def keys(self, prefix: str) -> list[str]:
        with _reported():
            return sorted(found["path"] for found in self._store.list(prefix).collect())

    def folders(self, prefix: str) -> list[str]:
        with _reported():
            found = self._store.list_with_delimiter(prefix)["common_prefixes"]
        return sorted(path.rpartition("/")[2] for path in found)

    def delete(self, *keys: str) -> None:
        for key in keys:
            with _reported(), suppress(FileNotFoundError):
                self._store.delete(key)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise UnavailableError(f"The store failed: {one_line(error)}") from error
