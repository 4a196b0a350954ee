"""Rollcast's errors. The classes are the client's, so one `except` works with both packages."""

import re
from typing import TYPE_CHECKING

from rollcast_client.errors import *

if TYPE_CHECKING:
    from pydantic import ValidationError


def from_validation(error: "ValidationError", subject: str) -> InvalidInputError:
    """Convert pydantic's first error to one line that names the field."""
    first = error.errors()[0]
    # A model's own validator names the field in the error that it raises.
    inner_field = getattr(first.get("ctx", {}).get("error"), "field", None)
    field = ".".join(str(part) for part in (*first["loc"], *filter(None, [inner_field])))
    reason = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        reason = "there is no such field"
    if first["type"] == "literal_error":
        given, known = str(first["input"])[:40], re.findall(r"'(\w+)'", reason)
        reason += f", not {given!r}.{did_you_mean(given, known)}"
    field = re.sub(r"\.\d+$", "", field)  # The reason says which item of a list it was.
    where = f"{subject}: {field}" if field else subject
    return InvalidInputError(f"{where}: {reason}", field=field or None)


def format_error(error: BaseException) -> str:
    """Describe any exception in one line, short enough to quote in an error message."""
    if isinstance(error, RollcastError):
        return str(error)
    text = " ".join(str(error).split())[:300]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


# The names under which these two were released.
one_line, suggestion = format_error, did_you_mean
