"""Files that were compressed whole, as joblib's `compress` and `gzip.open` do."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable

from rollcast.errors import InvalidInputError
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.formats.errors import parsing

_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
    "bzip2": rb"BZh\d",
    "xz": rb"\xfd7zXZ",
    "LZMA": rb"\x5d\x00\x00",
    "LZ4": rb"\x04\x22\x4d\x18",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "the format of joblib before 0.10": rb"ZF0x",
}
_OPENERS: dict[str, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    "gzip": lambda file: gzip.GzipFile(fileobj=file),
    "bzip2": bz2.BZ2File,
    "xz": lzma.LZMAFile,
    "LZMA": lzma.LZMAFile,
}
_CHUNK_BYTES = 1 << 20


def compression_of(data: bytes) -> str | None:
    """The name of the method that the bytes were compressed with, if they were."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, data)), None)


def decompress(data: bytes, method: str, label: str, size_limit: SizeLimit) -> bytes:
    """The bytes that were compressed, which count against the size limit."""
    if method != "zlib" and method not in _OPENERS:
        raise InvalidInputError(
            f"{label} is compressed with {method}, which Rollcast does not read. "
            "Save it again with gzip, or uncompressed."
        )
    with parsing(label, f"{method} file"):
        if method == "zlib":
            return _inflate(data, label, size_limit)
        file, chunks = _OPENERS[method](io.BytesIO(data)), []
        while chunk := file.read(_CHUNK_BYTES):
            size_limit.spend(len(chunk), label)
            chunks.append(chunk)
        return b"".join(chunks)


def _inflate(data: bytes, label: str, size_limit: SizeLimit) -> bytes:
    stream = zlib.decompressobj()
    unpacked = stream.decompress(data, size_limit.left + 1)
    size_limit.spend(len(unpacked), label)
    if not stream.eof:
        raise EOFError("its end is missing")
    return unpacked
