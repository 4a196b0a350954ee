"""Finding the fields of a serialised `ActRequest`, so that their bytes need not be parsed.

These functions raise ValueError for a message that only a real parser can judge.
"""

from typing import NamedTuple

from rollcast_client.v1 import policy_pb2 as pb

_KEY, _VALUE = 1, 2  # The fields of a map's entry.
VARINT, _FIXED_64, LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
_MAX_FIELDS = 256


class Field(NamedTuple):
    """Where a field is, and where its value is, after its tag and any length."""

    number: int
    wire_type: int
    whole: slice
    value: slice


class Observation(NamedTuple):
    """Where an entry of `observations` is, with its tensor's elements and its other fields."""

    entry: Field
    data: slice
    others: list[slice]


def fields_of(message: bytes, within: slice | None = None) -> list[Field]:
    """The fields of a message, or of one that lies within it."""
    end, stop = (within.start, within.stop) if within else (0, len(message))
    found: list[Field] = []
    while end < stop and len(found) < _MAX_FIELDS:
        tag, start = read_varint(message, first := end)
        number, wire_type = divmod(tag, 8)
        if wire_type == VARINT:
            end = read_varint(message, start)[1]
        elif wire_type == LENGTH_DELIMITED:
            length, start = read_varint(message, start)
            end = start + length
        else:
            end = start + {_FIXED_32: 4, _FIXED_64: 8}.get(wire_type, stop)
        found.append(Field(number, wire_type, slice(first, end), slice(start, end)))
    if end != stop:
        raise ValueError("The message is unusual or damaged.")
    return found


def value_of(fields: list[Field], number: int, wire_type: int = LENGTH_DELIMITED) -> slice:
    """Where the value is of a field that comes once."""
    (field,) = (each for each in fields if each.number == number)
    if field.wire_type != wire_type:
        raise ValueError("A field has the wrong type.")
    return field.value


def observations_in(
    message: bytes, fields: list[Field], elements_field: int = pb.Tensor.DATA_FIELD_NUMBER
) -> dict[str, Observation]:
    """A request's observations by name, if each comes once and uses `elements_field`."""
    found = {}
    for entry in fields:
        if entry.number == pb.ActRequest.OBSERVATIONS_FIELD_NUMBER:
            parts = fields_of(message, value_of([entry], entry.number))
            tensor = fields_of(message, value_of(parts, _VALUE))
            data = value_of(tensor, elements_field)
            if (name := message[value_of(parts, _KEY)].decode()) in found or len(parts) > 2:
                raise ValueError("An observation is unusual.")
            found[name] = Observation(entry, data, [f.whole for f in tensor if f.value is not data])
    return found


def read_varint(message: bytes, start: int) -> tuple[int, int]:
    """The number that starts here, and where it ends."""
    value = shift = 0
    for byte in message[start : start + 9]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, start + shift // 7
    raise ValueError("A number is too long.")
