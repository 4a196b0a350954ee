"""Reading and writing the files that a user names."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from rollcast_client.errors import InvalidInputError, NotFoundError, did_you_mean

_MAX_NEIGHBOURS = 1000


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        beside = (each.name for each in islice(path.parent.glob("*"), _MAX_NEIGHBOURS))
        raise NotFoundError(f"{path} does not exist.{did_you_mean(path.name, beside)}") from None
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None


def check_writable(path: Path) -> None:
    _scratch_beside(path).unlink()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch file that becomes `path` only if the block succeeds."""
    scratch = _scratch_beside(path)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _scratch_beside(path: Path) -> Path:
    if path.is_dir():
        raise InvalidInputError(f"Cannot write {path}: it is a folder. Name a file.")
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
    except OSError as error:
        raise InvalidInputError(f"Cannot write {path}: {error.strerror}.") from None
    return scratch
