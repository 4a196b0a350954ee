"""Object storage in a local folder or a bucket."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, NamedTuple

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, from_url

from rollcast.errors import InvalidInputError, UnavailableError

if TYPE_CHECKING:
    from obstore.store import ObjectStore as Backend

LIVE = "live"
"""The only folder that Act servers write to."""
MAX_CONCURRENT_READS = 8
"""How many threads read the objects of one listing."""

_BUCKET_SCHEMES = ("s3", "gs", "az")
_MAX_CONCURRENT_PARTS = 2  # Each part of an upload is held in memory.
_CHUNK_BYTES = 1 << 20
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK, errno.EACCES)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class Entry(NamedTuple):
    """An object in a listing. `at` is when it was written, in seconds since 1970."""

    key: str
    size: int
    at: float


class ObjectStore:
    """Bytes by key, where a write appears whole or not at all.

    A missing object reads as None, and any failure of the backend raises `UnavailableError`.
    """

    def __init__(self, backend: "Backend") -> None:
        self._backend = backend

    @staticmethod
    def open(location: str | Path) -> "ObjectStore":
        """Open a bucket by its URL, or a folder, which is made if it is missing."""
        scheme, is_url, rest = str(location).partition("://")
        with _translate_errors():
            if is_url and scheme != "file":
                return ObjectStore(_open_bucket(str(location)))
            return _FolderStore(Path(rest if is_url else location).expanduser())

    def get(self, key: str) -> bytes | None:
        with _translate_errors(), suppress(FileNotFoundError):
            return bytes(self._backend.get(key).bytes())
        return None

    def size(self, key: str) -> int | None:
        with _translate_errors(), suppress(FileNotFoundError):
            return self._backend.head(key)["size"]
        return None

    def stream(self, key: str, start: int, end: int) -> Iterator[bytes]:
        """Yield an object's bytes from `start` up to `end`, in chunks.

        Each is a request of its own, so nothing stays open for a reader who is slow or has gone.
        """
        for at in range(start, end, _CHUNK_BYTES):
            with _translate_errors():
                chunk = self._backend.get_range(key, start=at, end=min(at + _CHUNK_BYTES, end))
            yield bytes(chunk)

    def put(self, key: str, content: bytes | Path, *, durable: bool = True) -> None:
        """Write an object, replacing any that has this key. If `durable`, wait for the disk."""
        with _translate_errors():
            self._backend.put(key, content, max_concurrency=_MAX_CONCURRENT_PARTS)
            if durable:
                self._sync(key)

    def create(self, key: str, content: bytes) -> bool:
        """Write an object only if its key is free. Of several writers, at most one gets True."""
        with _translate_errors(), suppress(AlreadyExistsError):
            self._backend.put(key, content, mode="create")
            self._sync(key)
            return True
        return False

    def check_create(self, key: str, content: bytes) -> None:
        """Raise unless `create` refuses `key`, which exists with this content."""
        try:
            is_replaced = self.create(key, content)
        except UnavailableError as error:
            raise UnavailableError(f"{error} Rollcast needs conditional writes.") from error
        if is_replaced:
            raise InvalidInputError(
                "The bucket ignores conditional writes (If-None-Match), so a job could end twice "
                "and lose its video. Use a bucket that has them, or a folder."
            )

    def keys(self, prefix: str) -> list[str]:
        """List the keys under a folder, at any depth, sorted."""
        with _translate_errors():
            return sorted(found["path"] for found in self._backend.list(prefix).collect())

    def entries(self, prefix: str) -> list[Entry]:
        """`keys`, with each object's size and age."""
        with _translate_errors():
            found = self._backend.list(prefix).collect()
        return sorted(Entry(e["path"], e["size"], e["last_modified"].timestamp()) for e in found)

    def folders(self, prefix: str) -> list[str]:
        """List the names of the folders directly inside a folder, sorted."""
        with _translate_errors():
            found = self._backend.list_with_delimiter(prefix)["common_prefixes"]
        return sorted(path.rpartition("/")[2] for path in found)

    def delete(self, *keys: str) -> None:
        """Delete objects in order, skipping those that are missing."""
        for key in keys:
            with _translate_errors(), suppress(FileNotFoundError):
                self._backend.delete(key)

    def delete_folder(self, prefix: str) -> None:
        self.delete(*self.keys(prefix))

    def _sync(self, key: str) -> None:
        """Flush an object to disk. A bucket has already done so when it answers a write."""


class _FolderStore(ObjectStore):
    """An object store in a local folder."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._root = folder.resolve()
        super().__init__(LocalStore(self._root, automatic_cleanup=True))

    def create(self, key: str, content: bytes) -> bool:
        try:
            return super().create(key, content)
        except UnavailableError:
            self.check_create(key, content)
            raise

    def check_create(self, key: str, content: bytes) -> None:
        """Raise unless the folder has hard links, which `create` needs.

        A full or a read-only disk passes, because what it holds can still be served.
        """
        with suppress(OSError), NamedTemporaryFile(dir=self._root, prefix=".probe-") as file:
            try:
                os.link(file.name, link := f"{file.name}-link")
            except OSError as error:
                if error.errno in _NO_HARD_LINKS:
                    raise InvalidInputError(
                        f"{self._root} has no hard links, as is usual for a mounted bucket or an "
                        "SMB share, so a job could end twice. Give --data the bucket's own URL, "
                        "or another folder."
                    ) from None
                raise
            Path(link).unlink()

    def folders(self, prefix: str) -> list[str]:
        # obstore would look at each entry in turn, which takes 10 times as long.
        with (
            _translate_errors(),
            suppress(FileNotFoundError),
            os.scandir(self._root / prefix) as entries,
        ):
            return sorted(entry.name for entry in entries if entry.is_dir())
        return []

    def delete_folder(self, prefix: str) -> None:
        super().delete_folder(prefix)
        # What is left are the hidden temp files of writers that were killed.
        shutil.rmtree(self._root / prefix, ignore_errors=True)

    def _sync(self, key: str) -> None:
        for path in (self._root / key, (self._root / key).parent):
            with suppress(FileNotFoundError):  # Someone has removed it already.
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def stem(key: str) -> str:
    """Return the last part of a key, without `.json`."""
    return key.rpartition("/")[2].removesuffix(".json")


def _open_bucket(url: str) -> "Backend":
    """Open a bucket, with the credentials and endpoint in its provider's usual variables."""
    if url.partition("://")[0] not in _BUCKET_SCHEMES:
        raise InvalidInputError("--data is a folder, or s3://bucket/prefix, gs://… or az://….")
    endpoint = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")
    if (
        endpoint
        and url.startswith("s3")
        and not endpoint.lower().startswith(("http://", "https://"))
    ):
        raise InvalidInputError(f"The S3 endpoint {endpoint} must begin with http:// or https://.")
    return from_url(
        url,
        client_options={
            "allow_http": endpoint.lower().startswith("http://"),
            "connect_timeout": "3s",
            "read_timeout": "30s",
            "timeout": "1h",  # The default of 30 s would cut off a large policy on a slow link.
        },
        # The default goes on for 3 minutes, which no caller would wait for.
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
    )


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise UnavailableError(f"The store failed: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """Shorten an obstore error to its summary and the innermost reason in its debug text."""
    summary, _, details = str(error).partition("\n\nDebug source:")
    reasons = re.findall(r'message: "([^"]+)"', details)[-1:]
    return " ".join([*summary.split(), *(f"({r})" for r in reasons if r not in summary)])[:600]
