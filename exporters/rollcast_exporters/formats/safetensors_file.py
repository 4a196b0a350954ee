"""Hugging Face's safetensors files."""

import re
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from rollcast.errors import InvalidInputError
from rollcast_client.types import Array
from rollcast_exporters.formats.errors import parsing
from rollcast_exporters.formats.names import natural_order

SAFETENSORS_START = re.compile(rb".{4}\0{4}\{", re.DOTALL)
"""The format has no signature. It starts with the length of its JSON header, and the header."""

_DTYPES: dict[str, Any] = {"BOOL": "?", "BF16": ml_dtypes.bfloat16, "F16": "<f2", "F32": "<f4"}
_DTYPES |= {"F64": "<f8", "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8", "U8": "u1"}
_DTYPES |= {"U16": "<u2", "U32": "<u4", "U64": "<u8"}


def read_safetensors(data: bytes, label: str) -> dict[str, Array]:
    """The arrays by name. The file does not keep their order, so `2` is put before `10`."""
    arrays = {}
    with parsing(label, "safetensors file"):
        tensors = dict(safetensors.deserialize(data))
        for name in sorted(tensors, key=natural_order):
            dtype, raw, shape = (tensors[name][key] for key in ("dtype", "data", "shape"))
            if dtype not in _DTYPES:
                raise InvalidInputError(f"{label} holds {name} as {dtype}, which is not supported.")
            arrays[name] = np.frombuffer(raw, _DTYPES[dtype]).reshape(shape)
    return arrays
