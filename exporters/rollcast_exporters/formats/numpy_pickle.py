"""Rebuilding pickled NumPy values.

NumPy's own unpickling trusts the file with a dtype's flags and an array's memory, which is enough
to forge pointers. These builders take only a type's name and bytes of the right length.
"""

import re
from math import prod
from typing import Any

import numpy as np

from rollcast_client.types import Array


class PickledDtype:
    """A dtype of which only the name and the byte order are taken from the pickle."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufcSUO]\d{0,9}", code):
            raise ValueError(f"arrays of type {code!r} are not supported")
        self.dtype = np.dtype("O" if code[0] == "O" else code)

    def restore(self, state: tuple[Any, ...]) -> None:
        if state[1] == ">":
            self.dtype = self.dtype.newbyteorder(">")


class PickledArray(np.ndarray[Any, Any]):
    """An array that a pickle has created and may yet fill."""

    def restore(self, state: tuple[Any, ...]) -> None:
        shape, pickled, fortran, data = state[-4:]
        dtype = _numpy_dtype(pickled)
        if isinstance(data, str):
            data = data.encode("latin-1")
        if min(shape, default=0) < 0 or len(data) != prod(shape) * _bytes_per_item(dtype):
            raise ValueError(f"an array's data does not fill its shape, {list(shape)}")
        super().__setstate__((1, tuple(shape), dtype, bool(fortran), data))  # type: ignore[arg-type]


def empty_array(*_: object) -> PickledArray:
    """The array that a pickle goes on to fill. It replaces NumPy's `_reconstruct`."""
    return np.empty(0).view(PickledArray).copy()


def jax_array(_build: object, _args: object, state: tuple[Any, ...], *_: object) -> PickledArray:
    """A JAX array, which is pickled as the steps that rebuild its NumPy copy."""
    array = empty_array()
    array.restore(state)
    return array


def from_buffer(data: bytes, pickled: PickledDtype, shape: tuple[int, ...], order: Any) -> Array:
    """An array from its raw bytes."""
    return np.frombuffer(bytes(memoryview(data)), _numpy_dtype(pickled)).reshape(shape, order=order)


def scalar(pickled: PickledDtype, data: bytes | str) -> Any:
    """A NumPy scalar from its raw bytes."""
    raw = data.encode("latin-1") if isinstance(data, str) else data
    return np.frombuffer(raw, _numpy_dtype(pickled))[0]


def _numpy_dtype(pickled: object) -> np.dtype[Any]:
    if not isinstance(pickled, PickledDtype):
        raise ValueError("an array has no dtype")
    return pickled.dtype


def _bytes_per_item(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.hasobject else dtype.itemsize  # Objects come as a list.
