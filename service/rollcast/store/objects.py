"""Named bytes in a folder or a bucket. A write appears whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, from_url

from rollcast.errors import InvalidInputError, UnavailableError

if TYPE_CHECKING:
    from obstore.store import ObjectStore as Backend

_BUCKET_SCHEMES = ("s3", "gs", "az")
_PARTS_AT_ONCE = 2  # Each is held in memory.


class ObjectStore:
    def __init__(self, store: "Backend") -> None:
        self._store = store

    @staticmethod
    def open(location: str | Path) -> "ObjectStore":
        scheme, is_url, rest = str(location).partition("://")
        with _translate_errors():
            if is_url and scheme != "file":
                return ObjectStore(_bucket(str(location)))
            return _Folder(Path(rest if is_url else location).expanduser())

    def get(self, key: str) -> bytes | None:
        with _translate_errors(), suppress(FileNotFoundError):
            return bytes(self._store.get(key).bytes())
        return None

    def size(self, key: str) -> int | None:
        with _translate_errors(), suppress(FileNotFoundError):
            return self._store.head(key)["size"]
        return None

    def stream(self, key: str, start: int, end: int) -> Iterator[bytes]:
        with _translate_errors():
            for chunk in self._store.get(key, options={"range": (start, end)}).stream(1 << 20):
                yield bytes(chunk)

    def put(self, key: str, content: bytes | Path) -> None:
        with _translate_errors():
            self._store.put(key, content, max_concurrency=_PARTS_AT_ONCE)
            self._make_durable(key)

    def create(self, key: str, content: bytes) -> bool:
        """Write only if nothing is there. Of several writers, at most one gets True."""
        with _translate_errors(), suppress(AlreadyExistsError):
            self._store.put(key, content, mode="create")
            self._make_durable(key)
            return True
        return False

    def keys(self, prefix: str) -> list[str]:
        with _translate_errors():
            return sorted(found["path"] for found in self._store.list(prefix).collect())

    def folders(self, prefix: str) -> list[str]:
        with _translate_errors():
            found = self._store.list_with_delimiter(prefix)["common_prefixes"]
        return sorted(path.rpartition("/")[2] for path in found)

    def delete(self, *keys: str) -> None:
        for key in keys:
            with _translate_errors(), suppress(FileNotFoundError):
                self._store.delete(key)

    def delete_folder(self, prefix: str) -> None:
        self.delete(*self.keys(prefix))

    def _make_durable(self, key: str) -> None:
        """A bucket has done so by the time that it answers."""


class _Folder(ObjectStore):
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._root = folder.resolve()
        super().__init__(LocalStore(self._root, automatic_cleanup=True))

    def folders(self, prefix: str) -> list[str]:
        # The library would look at each entry in turn, which takes ten times as long.
        with (
            _translate_errors(),
            suppress(FileNotFoundError),
            os.scandir(self._root / prefix) as entries,
        ):
            return sorted(entry.name for entry in entries if entry.is_dir())
        return []

    def delete_folder(self, prefix: str) -> None:
        super().delete_folder(prefix)
        # What is left are the hidden drafts of writers that were killed.
        shutil.rmtree(self._root / prefix, ignore_errors=True)

    def _make_durable(self, key: str) -> None:
        for path in (self._root / key, (self._root / key).parent):
            with suppress(FileNotFoundError):  # Someone has removed it already.
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def _bucket(url: str) -> "Backend":
    """Credentials and the endpoint come from the provider's usual variables."""
    if url.partition("://")[0] not in _BUCKET_SCHEMES:
        raise InvalidInputError("--data is a folder, or s3://bucket/prefix, gs://… or az://….")
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    return from_url(
        url,
        client_options={"allow_http": endpoint.startswith("http://"), "connect_timeout": "3s"},
        # The default goes on for three minutes, which no caller would wait for.
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
    )


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise UnavailableError(f"The store failed: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """The library's first paragraph, and the system's reason from the depths of its second."""
    summary, _, details = str(error).partition("\n\nDebug source:")
    reasons = re.findall(r'message: "([^"]+)"', details)[-1:]
    return " ".join([*summary.split(), *(f"({r})" for r in reasons if r not in summary)])[:600]
