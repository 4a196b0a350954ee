"""HDF5 files, and the `.keras` zip that holds one."""

import io
import json
import resource
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from math import prod
from multiprocessing import get_context
from typing import Any

import h5py
import numpy as np

from rollcast.errors import InvalidInputError
from rollcast_client.types import Array
from rollcast_exporters.formats.archive import Archive, SizeLimit
from rollcast_exporters.formats.errors import parsing
from rollcast_exporters.formats.names import natural_order

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
KERAS_WEIGHTS = "model.weights.h5"

_CPU_SECONDS, _BYTES_PER_SECOND = 10, 1 << 20
# Any other filter would make the library look for a plugin to load.
_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
    h5py.h5z.FILTER_SHUFFLE,
}


class Group(dict[str, Any]):
    """An HDF5 group: its arrays and groups by name, and its attributes."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        super().__init__()
        self.attributes = attributes


def read_hdf5(data: bytes, label: str, size_limit: SizeLimit) -> Group:
    """The root group. A file that refers to other files is refused.

    One wrong byte can make the HDF5 library loop forever, so a process of its own reads the file.
    """
    seconds = _CPU_SECONDS + len(data) // _BYTES_PER_SECOND
    with parsing(label, "HDF5 file"), ProcessPoolExecutor(1, get_context("fork")) as pool:
        try:
            root, size_limit.left = pool.submit(_read, data, label, size_limit, seconds).result()
        except BrokenProcessPool:
            raise ValueError("the HDF5 library crashed on it, or never finished") from None
    return root


def read_keras_archive(archive: Archive, size_limit: SizeLimit) -> Group:
    """The weights, with the model's config as the attribute that an `.h5` model keeps it in."""
    root = read_hdf5(archive[KERAS_WEIGHTS], archive.label, size_limit)
    with parsing(archive.label, "Keras file"):
        root.attributes["model_config"] = archive["config.json"].decode()
        root.attributes["keras_version"] = json.loads(archive["metadata.json"])["keras_version"]
    return root


def _read(data: bytes, label: str, size_limit: SizeLimit, seconds: int) -> tuple[Group, int]:
    with suppress(ValueError):  # The limit is lower already.
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    with h5py.File(io.BytesIO(data), "r") as file:
        return _Reader(label, size_limit).group(file), size_limit.left


class _Reader:
    def __init__(self, label: str, size_limit: SizeLimit) -> None:
        self._label, self._size_limit = label, size_limit
        self._seen: set[h5py.Group] = set()

    def group(self, saved: h5py.Group) -> Group:
        if saved in self._seen:
            raise self._refusal(saved.name, "is a group that the file holds twice")
        self._seen.add(saved)
        group = Group({name: _plain(value) for name, value in saved.attrs.items()})
        for name in sorted(saved, key=natural_order):
            if not isinstance(saved.get(name, getlink=True), h5py.HardLink):
                raise self._refusal(name, "is a link, and links are not followed")
            if isinstance(member := saved[name], h5py.Group):
                group[name] = self.group(member)
            elif isinstance(member, h5py.Dataset):
                group[name] = self._array(member)
        return group

    def _array(self, dataset: h5py.Dataset) -> Array | None:
        if dataset.is_virtual or dataset.external:
            raise self._refusal(dataset.name, "keeps its data in another file")
        if dataset.shape is None or dataset.dtype.kind in "OS":  # Text holds no weights.
            return None
        if dataset.dtype.kind not in "biuf":
            raise self._refusal(dataset.name, f"has the unsupported type {dataset.dtype}")
        properties = dataset.id.get_create_plist()
        if {properties.get_filter(i)[0] for i in range(properties.get_nfilters())} - _FILTERS:
            raise self._refusal(dataset.name, "is compressed with neither gzip nor LZF")
        # A chunk is unpacked whole, and may be larger than its dataset.
        size = max(prod(dataset.shape), prod(dataset.chunks or ()))
        self._size_limit.spend(size * dataset.dtype.itemsize, self._label)
        return np.asarray(dataset[()])

    def _refusal(self, name: str, fault: str) -> InvalidInputError:
        return InvalidInputError(f"{self._label} is refused: {name} {fault}.")


def _plain(value: Any) -> Any:
    """An attribute as text, a number or a list of those."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
