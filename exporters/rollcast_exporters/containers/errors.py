"""Turning whatever a parser trips over into one error that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollcast.errors import InvalidInputError, RollcastError, one_line


@contextmanager
def reading(label: str, kind: str) -> Iterator[None]:
    try:
        yield
    except RollcastError:
        raise
    except Exception as error:
        raise InvalidInputError(
            f"{label} is a truncated or damaged {kind} ({one_line(error)})."
        ) from error
