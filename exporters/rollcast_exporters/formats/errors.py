"""Turning whatever a parser trips over into one error that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollcast.errors import InvalidInputError, RollcastError, format_error


@contextmanager
def parsing(label: str, kind: str) -> Iterator[None]:
    """Report any failure as a damaged file: any part of an untrusted one can be misshapen."""
    try:
        yield
    except RollcastError:
        raise
    except Exception as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else format_error(error)
        raise InvalidInputError(f"{label} is a truncated or damaged {kind} ({cause}).") from error
