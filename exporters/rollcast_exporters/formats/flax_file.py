"""What `flax.serialization.to_bytes` writes: MessagePack, with arrays as an extension type."""

import re
from typing import Any

import ml_dtypes
import msgpack
import numpy as np

from rollcast_exporters.formats.errors import parsing

FLAX_START = re.compile(rb"(?:[\x81-\x8f]|\xde..)(?:[\xa1-\xbf]|\xd9.)[ -~]", re.DOTALL)
"""The format has no signature. It starts with a map whose first key is text."""

_ARRAY, _SCALAR = 1, 3


def read_flax(data: bytes, label: str) -> Any:
    """Nested dicts of arrays. Flax saves a list as a dict with the keys "0", "1" and so on."""
    with parsing(label, "Flax file"):
        return msgpack.unpackb(data, ext_hook=_array, strict_map_key=False)


def _array(code: int, data: bytes) -> Any:
    if code not in (_ARRAY, _SCALAR):
        raise ValueError(f"it holds a value of the extension type {code}")
    shape, name, raw = msgpack.unpackb(data)
    if not re.fullmatch(r"bool|bfloat16|(u?int|float)\d+", name):
        raise ValueError(f"arrays of type {name!r} are not supported")
    array = np.frombuffer(raw, ml_dtypes.bfloat16 if name == "bfloat16" else name).reshape(shape)
    return array if code == _ARRAY else array[()]
