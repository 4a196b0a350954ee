"""What joblib writes: a pickle in which each array's raw bytes follow a wrapper object."""

import io
from math import prod
from typing import Any

from rollcast_exporters.containers.errors import reading
from rollcast_exporters.containers.numpy_pickle import from_buffer
from rollcast_exporters.containers.standin import class_name
from rollcast_exporters.containers.unpickle import InertUnpickler


def read_joblib(data: bytes, label: str) -> Any:
    """A plain pickle reads the same."""
    with reading(label, "pickle or joblib file"):
        return _JoblibUnpickler(io.BytesIO(data), label).load()


class _JoblibUnpickler(InertUnpickler):
    def __init__(self, file: io.BytesIO, label: str) -> None:
        super().__init__(file, label)
        self._file = file

    def restore(self, target: Any, state: Any) -> Any:
        if class_name(target) != "NumpyArrayWrapper":
            return super().restore(target, state)
        dtype, shape = state["dtype"], state["shape"]
        if dtype.dtype.hasobject:
            return InertUnpickler(self._file, self.label).load()
        if state.get("numpy_array_alignment_bytes") is not None:
            self._file.read(self._file.read(1)[0])
        data = self._file.read(abs(prod(shape)) * dtype.dtype.itemsize)
        return from_buffer(data, dtype, shape, state["order"])
