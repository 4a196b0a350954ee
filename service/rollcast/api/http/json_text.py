"""Reading JSON text: into a model, or only far enough to count an Act message's agents."""

import codecs
import re
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from rollcast.errors import InvalidInputError, from_validation
from rollcast.utils.offload import MAX_INLINE_BYTES

Body = TypeVar("Body", bound=BaseModel)

# Up to the first row, of a lone observation or of the first that has a name.
_ROWS = re.compile(rb'"observations"\s*:\s*(?:\{\s*"[^"\\]*"\s*:\s*)?\[')
_MAX_PREFIX_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 18


def parse_json(body: bytes, model: type[Body]) -> Body:
    """Validate JSON, with or without a byte order mark. An error names the field."""
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        if len(body) > MAX_INLINE_BYTES:  # In one step, pydantic needs over twice the memory.
            return model.model_validate(from_json(body))
        return model.model_validate_json(body)
    except ValidationError as error:
        raise from_validation(error, "Bad request") from None
    except ValueError as error:
        raise InvalidInputError(f"Bad request: Invalid JSON: {error}") from None


def count_agents(text: bytes, enough: int) -> int:
    """A lower bound on the rows of an Act message's `observations`, found without parsing it.

    It stops once it has passed `enough`, and at the first string, which only a parser can read.
    """
    found = _ROWS.search(text, 0, _MAX_PREFIX_BYTES)
    if not found or text.count(b"{", 0, found.start()) - text.count(b"}", 0, found.start()) != 1:
        return 0
    rows, depth = 1, 0
    for start in range(found.end(), len(text), _CHUNK_BYTES):
        chunk = np.frombuffer(memoryview(text)[start : start + _CHUNK_BYTES], np.uint8)
        steps = (chunk == ord("[")).view(np.int8) - (chunk == ord("]")).view(np.int8)
        depths = steps.cumsum(dtype=np.int32) + depth
        is_end = (depths < 0) | (chunk == ord('"'))
        end = int(is_end.argmax()) if is_end.any() else None
        rows += int(np.count_nonzero(((chunk == ord(",")) & (depths == 0))[:end]))
        if end is not None or rows > enough:
            break
        depth = int(depths[-1])
    return rows
