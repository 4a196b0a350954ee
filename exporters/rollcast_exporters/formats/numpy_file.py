"""NumPy's .npy and .npz files."""

import io
from typing import Any

import numpy as np
from numpy.lib import format as npy

from rollcast_exporters.formats.archive import Archive
from rollcast_exporters.formats.errors import parsing
from rollcast_exporters.formats.unpickle import unpickle

NPY_MAGIC = npy.MAGIC_PREFIX


def read_npz(archive: Archive) -> dict[str, Any]:
    """The arrays of an .npz file, by name."""
    return {
        archive.folder + name.removesuffix(".npy"): read_npy(archive[name], archive.label)
        for name in archive
    }


def read_npy(data: bytes, label: str) -> Any:
    """An array, or the one object that was saved in an array's place."""
    with parsing(label, "NumPy file"):
        stream = io.BytesIO(data)
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
        if dtype.hasobject:
            objects = unpickle(stream.read(), label)
            return objects if shape else objects.item()
        flat = np.frombuffer(stream.read(), dtype)
        return flat.reshape(shape, order="F" if fortran else "C")
