"""Reading and writing the files that a user names."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from rollcast_client.errors import InvalidInputError, NotFoundError, did_you_mean

_MAX_SIBLINGS = 1000


def read_file(path: Path) -> bytes:
    """Read a file, or raise an error that names it and suggests a similar name."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        siblings = (each.name for each in islice(path.parent.glob("*"), _MAX_SIBLINGS))
        raise NotFoundError(f"{path} does not exist.{did_you_mean(path.name, siblings)}") from None
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None


def check_writable(path: Path) -> None:
    """Raise now if `path` could not be written later. It creates missing parent folders."""
    _create_temp_file(path).unlink()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary file that becomes `path` only if the block succeeds."""
    temp_file = _create_temp_file(path)
    try:
        yield temp_file
        temp_file.replace(path)
    finally:
        temp_file.unlink(missing_ok=True)


def _create_temp_file(path: Path) -> Path:
    if path.is_dir():
        raise InvalidInputError(f"Cannot write {path}: it is a folder. Name a file.")
    temp_file = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temp_file.touch()
    except OSError as error:
        raise InvalidInputError(f"Cannot write {path}: {error.strerror}.") from None
    return temp_file
