"""Writes TensorFlow bundles. Real ones are among the published checkpoints."""

import google_crc32c
import numpy as np

DTYPES = {"float32": 1, "float64": 2, "int32": 3, "int64": 9}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    return varint(number << 3) + varint(value)


def checksum(data):
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def block(entries):
    records = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in entries)
    content = records + np.uint32([0, 1]).tobytes() + b"\0"
    return content + checksum(content)


def bundle_parts(arrays):
    data, entries = b"", [(b"", field(1, 1))]
    for name, array in sorted(arrays.items()):
        raw, shape = array.tobytes(), b"".join(field(2, field(1, size)) for size in array.shape)
        entry = field(1, DTYPES[array.dtype.name]) + field(2, shape) + field(4, len(data))
        entries.append((name.encode(), entry + field(5, len(raw)) + b"\x35" + checksum(raw)))
        data += raw
    table = block(entries)
    index = block([(b"\xff", varint(0) + varint(len(table) - 5))])
    footer = (bytes(2) + varint(len(table)) + varint(len(index) - 5)).ljust(40, b"\0")
    magic = 0xDB4775248B80FB57.to_bytes(8, "little")
    return {".index": table + index + footer + magic, ".data-00000-of-00001": data}


def save_bundle(prefix, arrays):
    for suffix, data in bundle_parts(arrays).items():
        prefix.with_name(prefix.name + suffix).write_bytes(data)
