"""Temporary folders that do not pile up, even after a process is killed."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "rollcast-scratch-"
_MIN_ABANDONED_SECONDS = 1


@contextmanager
def temp_dir(within: str | None = None) -> Iterator[Path]:
    """Make a temporary folder, and remove those that killed processes have left.

    A folder is locked while it is in use, which tells the two apart.
    """
    within = within or tempfile.gettempdir()
    _remove_abandoned(Path(within))
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=within) as folder, _locked(Path(folder)):
        yield Path(folder)


def _remove_abandoned(within: Path) -> None:
    for folder in within.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It is in use, or is someone else's.
            if time.time() - folder.stat().st_mtime > _MIN_ABANDONED_SECONDS:
                with _locked(folder):
                    shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
