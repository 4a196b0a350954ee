"""Work on large documents, kept out of a process that answers games.

A thread would not do: parsing holds the interpreter's lock, and with it every game's next tick.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache
from typing import Any, Protocol, TypeVar

from rollcast.errors import UnavailableError
from rollcast.utils.process import SPAWN, follow_parent

Result = TypeVar("Result")

MAX_INLINE_BYTES = 32 << 10
_NICENESS = 10


class Call(Protocol):
    """Calls a function, here or in another process."""

    def __call__(self, function: Callable[..., Result], /, *args: Any) -> Result: ...


def call_here(function: Callable[..., Result], /, *args: Any) -> Result:
    return function(*args)


class HelperProcess:
    """A `Call` in a process of low priority, which starts at its first use."""

    def __init__(self) -> None:
        self._pool = cache(lambda: ProcessPoolExecutor(1, SPAWN, _start_helper))
        self._lock = threading.Lock()

    def __call__(self, function: Callable[..., Result], /, *args: Any) -> Result:
        with self._lock:
            try:
                return self._pool().submit(function, *args).result()
            except BrokenExecutor:
                self._pool.cache_clear()
                raise UnavailableError(
                    "The process that handles large documents was killed. Try again."
                ) from None


def _start_helper() -> None:
    follow_parent()
    os.nice(_NICENESS)
