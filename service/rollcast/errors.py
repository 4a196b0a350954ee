"""Rollcast's errors. The classes are the client's, so one `except` works with both packages."""

import re
from typing import TYPE_CHECKING

from rollcast_client.errors import (
    ConflictError,
    ForbiddenError,
    InvalidInputError,
    LimitError,
    MissingPackageError,
    NotFoundError,
    OverloadedError,
    RollcastError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
    did_you_mean,
    from_grpc,
    from_http,
)

if TYPE_CHECKING:
    from pydantic import ValidationError

__all__ = [
    "ConflictError",
    "ForbiddenError",
    "InvalidInputError",
    "LimitError",
    "MissingPackageError",
    "NotFoundError",
    "OverloadedError",
    "RollcastError",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
    "did_you_mean",
    "format_error",
    "from_grpc",
    "from_http",
    "from_validation",
    "one_line",
    "suggestion",
]


def from_validation(error: "ValidationError", subject: str) -> InvalidInputError:
    """Pydantic's first complaint, as one line that names the field."""
    first = error.errors()[0]
    blamed = getattr(first.get("ctx", {}).get("error"), "field", None)  # By a model's own check.
    field = ".".join(str(part) for part in (*first["loc"], *filter(None, [blamed])))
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
    """Another library's exception, short enough to quote in one of ours."""
    if isinstance(error, RollcastError):
        return str(error)
    text = " ".join(str(error).split())[:300]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


# The names under which these two were released.
one_line, suggestion = format_error, did_you_mean
