"""Work on large documents, kept out of a process that answers games.

A thread would not do: parsing holds the interpreter's lock, and with it every game's next tick.
"""

import gc
import os
import pickle
import socket
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from rollcast.errors import UnavailableError
from rollcast.utils.process import SPAWN, follow_parent

Result = TypeVar("Result")

MAX_INLINE_BYTES = 32 << 10
_NICENESS = 10
_BROKEN = (OSError, EOFError, pickle.UnpicklingError)


class Call(Protocol):
    """Calls a function, here or in another process."""

    def __call__(self, function: Callable[..., Result], /, *args: Any) -> Result: ...


def call_here(function: Callable[..., Result], /, *args: Any) -> Result:
    """The `Call` that runs a function in this process."""
    return function(*args)


class HelperProcess:
    """A `Call` in a process that starts at its first use, by default with a low priority."""

    def __init__(self, niceness: int = _NICENESS) -> None:
        self._niceness, self._lock = niceness, threading.Lock()
        self._connection: socket.socket | None = None

    def __call__(self, function: Callable[..., Result], /, *args: Any) -> Result:
        result: Result
        with self._lock:
            connection, self._connection = self._connection or self._start(), None
            try:
                _send(connection, (function, args))
                result, error = _receive(connection)
                self._connection = connection
            except _BROKEN:
                raise UnavailableError(
                    "The process that handles large documents was killed. Try again."
                ) from None
            finally:
                if self._connection is None:  # It is out of step, and closing it ends the process.
                    connection.close()
        try:
            if error:
                raise error
            return result
        finally:
            del error  # Or its traceback would keep large arguments in a cycle.

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            SPAWN.Process(target=_serve, args=(theirs, self._niceness), daemon=True).start()
        return ours


def _serve(connection: socket.socket, niceness: int) -> None:
    follow_parent()
    os.nice(niceness)
    with suppress(*_BROKEN):
        while True:
            _send(connection, _outcome(*_receive(connection)))


def _outcome(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    gc.disable()  # It would walk a document's millions of lists again and again as they are made.
    try:
        return function(*args), None
    except Exception as error:
        error.add_note(traceback.format_exc())  # A traceback is not pickled.
        return None, error.with_traceback(None)
    finally:
        gc.enable()


def _send(connection: socket.socket, value: object) -> None:
    # Straight to the socket, so that large bytes and arrays are never copied under the lock.
    with connection.makefile("wb") as file:
        pickle.dump(value, file, protocol=5)


def _receive(connection: socket.socket) -> Any:
    with connection.makefile("rb") as file:
        return pickle.load(file)
