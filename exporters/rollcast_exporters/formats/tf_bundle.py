"""TensorFlow's tensor bundle: a LevelDB table of protobuf entries, and shards of raw bytes."""

import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import ml_dtypes
import numpy as np

from rollcast_client.files import read_file
from rollcast_client.types import Array
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.formats.errors import parsing

INDEX = ".index"
"""A bundle goes by the path of this one of its files."""

_MAGIC = 0xDB4775248B80FB57.to_bytes(8, "little")
_FOOTER_BYTES = 48
_DTYPES: dict[int, Any] = {1: "<f4", 2: "<f8", 3: "<i4", 4: "u1", 5: "<i2", 6: "i1", 9: "<i8"}
_DTYPES |= {10: "?", 14: ml_dtypes.bfloat16, 19: "<f2"}
_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CHECKSUM, _SLICES = range(1, 8)


def index_of(path: Path) -> Path | None:
    """The index of the bundle that a path is another file of, or that a `checkpoint` file names."""
    if part := re.fullmatch(r"(.+)\.(data-\d+-of-\d+|meta)", path.name):
        return path.with_name(part[1] + INDEX)
    return latest_bundle(path.parent) if path.name == "checkpoint" else None


def latest_bundle(folder: Path) -> Path | None:
    """The index that the folder's `checkpoint` file names, or else that of the highest step."""
    if (folder / "checkpoint").is_file():
        text = read_file(folder / "checkpoint")[:4096].decode(errors="replace")
        # Only the name counts: the rest of the path is from the machine that trained it.
        named = re.search(r'^\W?model_checkpoint_path: *"(?:.*[/\\])?([^"]+)"', text, re.M)
        if named and (index := folder / (named[1] + INDEX)).is_file():
            return index
    return max(sorted(folder.glob(f"*{INDEX}")), key=_step, default=None)


def read_bundle(
    read_part: Callable[[str], bytes], label: str, size_limit: SizeLimit
) -> dict[str, Array]:
    """A bundle's arrays by name. `read_part` gives the bytes of its file with a suffix."""
    with parsing(label, "TensorFlow checkpoint"):
        entries = dict(_table(read_part(INDEX)))
        count = dict(_fields(entries.pop(b"")))[1]
        shards = [read_part(f".data-{shard:05}-of-{count:05}") for shard in range(count)]
        arrays = {}
        for name, encoded in entries.items():
            entry = dict(_fields(encoded))
            if entry.get(_DTYPE) in _DTYPES and _SLICES not in entry:  # Strings hold no weights.
                size_limit.spend(entry.get(_SIZE, 0), label)
                arrays[name.decode()] = _tensor(entry, shards[entry.get(_SHARD, 0)])
        return arrays


def _step(file: Path) -> int:
    return int(["0", *re.findall(r"\d+", file.name)][-1])


def _tensor(entry: dict[int, Any], shard: bytes) -> Array:
    start = entry.get(_OFFSET, 0)
    data = shard[start : start + entry.get(_SIZE, 0)]
    _verify(data, entry.get(_CHECKSUM, 0))
    dimensions = (value for number, value in _fields(entry.get(_SHAPE, b"")) if number == 2)
    shape = [dict(_fields(dimension)).get(1, 0) for dimension in dimensions]
    return np.frombuffer(data, _DTYPES[entry[_DTYPE]]).reshape(shape)


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    if not data.endswith(_MAGIC):
        raise ValueError("its index does not end as a table does")
    footer = io.BytesIO(data[-_FOOTER_BYTES:])
    _varint(footer), _varint(footer)  # Where the metadata block is.
    for _, handle in _block(data, footer):
        yield from _block(data, io.BytesIO(handle))


def _block(table: bytes, handle: io.BytesIO) -> Iterator[tuple[bytes, bytes]]:
    start = _varint(handle)
    end = start + _varint(handle)
    _verify(table[start : end + 1], int.from_bytes(table[end + 1 : end + 5], "little"))
    if table[end]:
        raise ValueError("its index is compressed")
    restart_points = int.from_bytes(table[end - 4 : end], "little")
    records = table[start : end - 4 * (restart_points + 1)]
    stream, key = io.BytesIO(records), b""
    while stream.tell() < len(records):
        shared, own, size = _varint(stream), _varint(stream), _varint(stream)
        key = key[:shared] + stream.read(own)
        yield key, stream.read(size)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protobuf message's field numbers and values. Reading these few needs no schema."""
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        number, wire_type = divmod(_varint(stream), 8)
        if wire_type == 0:
            yield number, _varint(stream)
        elif wire_type == 2:
            yield number, stream.read(_varint(stream))
        else:
            yield number, int.from_bytes(stream.read({1: 8, 5: 4}[wire_type]), "little")


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a number never ends")


def _verify(data: bytes, masked: int) -> None:
    crc = google_crc32c.value(data)
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != masked:
        raise ValueError("a checksum does not match")
