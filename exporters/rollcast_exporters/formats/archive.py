"""Zip archives, held to a limit on what they unpack to."""

import io
import zipfile
from collections.abc import Iterator

from rollcast.errors import LimitError
from rollcast_exporters.formats.errors import parsing

ZIP_MAGIC = b"PK\x03\x04"


class SizeLimit:
    """The bytes that a checkpoint may still unpack to, across all the archives nested in it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.left = limit

    def spend(self, size: int, label: str) -> None:
        """Count `size` bytes against the limit, and raise `LimitError` once it is passed."""
        self.left -= size
        if self.left < 0:
            raise LimitError(
                f"{label} unpacks to more than the limit of {self._limit:,} bytes "
                "(--max-checkpoint-bytes)."
            )


class Archive:
    """A zip's members by name. If one folder holds them all, their names leave it out."""

    def __init__(self, data: bytes, label: str, size_limit: SizeLimit) -> None:
        self.label = label
        with parsing(label, "zip archive"):
            self._zip = zipfile.ZipFile(io.BytesIO(data))
            # With its own directory cut off, a zip opens as the last whole zip stored inside it.
            if min(member.header_offset for member in self._zip.infolist()) != 0:
                raise EOFError("its end is missing")
        files = [
            member
            for member in self._zip.infolist()
            if not member.is_dir() and not member.filename.startswith("__MACOSX/")
        ]
        size_limit.spend(sum(member.file_size for member in files), label)
        roots = {"".join(member.filename.partition("/")[:2]) for member in files}
        root = roots.pop() if len(roots) == 1 else ""
        self.folder = root if root.endswith("/") else ""
        self._members = {member.filename.removeprefix(self.folder): member for member in files}

    def __getitem__(self, name: str) -> bytes:
        member = self._members[name]
        with parsing(self.label, "zip archive"), self._zip.open(member) as file:
            return file.read(member.file_size)  # Bounded, in case the declared size is a lie.

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)
