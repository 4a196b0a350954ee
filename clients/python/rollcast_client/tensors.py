"""Converting between NumPy arrays and the protocol's tensors."""

from typing import Any

import numpy as np

from rollcast_client.types import Array, Mode
from rollcast_client.v1 import policy_pb2 as pb

MODES: dict[Mode | None, pb.Mode] = {
    None: pb.MODE_UNSPECIFIED,
    "greedy": pb.MODE_GREEDY,
    "sample": pb.MODE_SAMPLE,
}

DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(name.removeprefix("DATA_TYPE_").lower()).newbyteorder("<")
    for name, code in pb.DataType.items()
    if code not in (pb.DATA_TYPE_UNSPECIFIED, pb.DATA_TYPE_STRING)
}
_CODES: dict[np.dtype[Any], Any] = {dtype: code for code, dtype in DTYPES.items()}


def dtype_code(dtype: np.dtype[Any]) -> Any:
    """The protocol's `DataType` for a NumPy dtype."""
    return pb.DATA_TYPE_STRING if dtype.kind == "U" else _CODES[dtype]


def write_tensor(tensor: pb.Tensor, array: Array, *, as_list: bool = False) -> None:
    """Fill an empty tensor with an array: as bytes, or with `as_list` as plain numbers."""
    if array.dtype not in _CODES and array.dtype.kind != "U":  # Half precision, or big-endian.
        array = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
    tensor.dtype = code = dtype_code(array.dtype)
    tensor.shape.extend(array.shape)
    if code == pb.DATA_TYPE_STRING:
        tensor.strings.extend(array.ravel().tolist())
    elif as_list:
        tensor.values.extend(array.astype(float).ravel().tolist())
    else:
        tensor.data = array.tobytes()


def read_tensor(tensor: pb.Tensor) -> Array:
    """The array in a tensor that a server sent. It is read-only if it came as bytes."""
    dtype, values = DTYPES[tensor.dtype], tensor.values
    elements = np.array(values[:], dtype) if values else np.frombuffer(tensor.data, dtype)
    return elements.reshape(tensor.shape[:])
