"""Turning whatever a parser trips over into one error that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollcast.errors import InvalidInputError, RollcastError, format_error


@contextmanager
def parsing(label: str, kind: str) -> Iterator[None]:
    try:
        yield
    except RollcastError:
        raise
    except Exception as error:
        raise InvalidInputError(
            f"{label} is a truncated or damaged {kind} ({format_error(error)})."
        ) from error
