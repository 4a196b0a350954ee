"""Arrays to and from the wire's tensors, for the server and the client alike."""

from math import prod
from typing import Any, Protocol

import numpy as np

from rollcast_client.errors import InvalidInputError
from rollcast_client.types import Array, Mode
from rollcast_client.v1 import policy_pb2 as pb

MODES: dict[Mode | None, pb.Mode] = {
    None: pb.MODE_UNSPECIFIED,
    "greedy": pb.MODE_GREEDY,
    "sample": pb.MODE_SAMPLE,
}

_DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(name.removeprefix("DATA_TYPE_").lower()).newbyteorder("<")
    for name, code in pb.DataType.items()
    if code not in (pb.DATA_TYPE_UNSPECIFIED, pb.DATA_TYPE_STRING)
}
_CODES: dict[np.dtype[Any], Any] = {dtype: code for code, dtype in _DTYPES.items()}


class Expected(Protocol):
    """One agent's array, which fills in what a tensor leaves unsaid."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


def dtype_code(dtype: np.dtype[Any]) -> Any:
    return pb.DATA_TYPE_STRING if dtype.kind == "U" else _CODES[dtype]


def as_wire_dtype(array: Array) -> Array:
    if array.dtype in _CODES or array.dtype.kind == "U":
        return array
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)  # Half, or big-endian.


def write_tensor(tensor: pb.Tensor, array: Array, *, plain: bool = False) -> None:
    array = as_wire_dtype(array)
    tensor.dtype = code = dtype_code(array.dtype)
    tensor.shape.extend(array.shape)
    if code == pb.DATA_TYPE_STRING:
        tensor.strings.extend(array.ravel().tolist())
    elif plain:
        tensor.values.extend(array.astype(float).ravel().tolist())
    else:
        tensor.data = array.tobytes()


def read_tensor(tensor: pb.Tensor, name: str, expected: Expected | None = None) -> Array:
    elements = _elements(tensor, name, expected)
    shape = tensor.shape[:]
    if not shape:
        each = tuple(n if n > 0 else len(elements) for n in expected.shape) if expected else ()
        if len(elements) % prod(each):
            raise InvalidInputError(
                f"{name} has {len(elements)} elements, but each agent needs shape {list(each)}.",
                field=name,
            )
        return elements.reshape(-1, *each)
    if len(shape) > 32 or min(shape) < 1 or prod(shape) != len(elements):
        raise InvalidInputError(
            f"{name} has {len(elements)} elements, which do not fill its shape {shape[:32]}.",
            field=name,
        )
    return elements.reshape(shape)


def _elements(tensor: pb.Tensor, name: str, expected: Expected | None) -> Array:
    data, code, strings = tensor.data, tensor.dtype, tensor.strings
    if bool(data) + bool(tensor.values) + bool(strings) != 1:
        raise InvalidInputError(
            f"{name} needs exactly one of data, values and strings.", field=name
        )
    if strings:
        return _strings(strings[:], name)
    dtype = _DTYPES.get(code) if code or expected is None else expected.dtype
    if not data:
        return _numbers(np.array(tensor.values[:]), dtype)
    if dtype is None or dtype.kind == "U":
        raise InvalidInputError(f"{name} holds bytes, so it needs a numeric dtype.", field=name)
    if len(data) % dtype.itemsize:
        raise InvalidInputError(f"{name} has {len(data)} bytes: not whole {dtype}s.", field=name)
    return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)


def _numbers(values: Array, dtype: np.dtype[Any] | None) -> Array:
    """Plain numbers all travel as doubles. Whole ones count as integers where those are meant."""
    if dtype is None or dtype.kind not in "iub":
        return values
    whole = (np.abs(values) < 2**53).all() and (values == values.round()).all()
    return values.astype(np.int64) if whole else values


def _strings(strings: list[str], name: str) -> Array:
    # NumPy pads every string to the longest, so one long one could multiply a message's size.
    if len(strings) * max(map(len, strings)) > 1 << 24:
        raise InvalidInputError(f"{name} holds too much text for one message.", field=name)
    return np.array(strings)
