"""Child processes. They are spawned, because a process that runs gRPC cannot be forked."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Self, TypeVar

Result = TypeVar("Result")

SPAWN = multiprocessing.get_context("spawn")

_PR_SET_PDEATHSIG = 1


def run_in_subprocess(function: Callable[..., Result], *args: Any, timeout: int) -> Result:
    """Call a function in a new process, where it can crash or hang without harm to this one.

    Its exceptions are raised here. A hang raises `TimeoutError`, and a crash `BrokenExecutor`.
    """
    with ProcessPoolExecutor(1, SPAWN, _detach_with_alarm, (timeout + 1,)) as pool:
        return pool.submit(function, *args).result(timeout)


def die_with_parent() -> None:
    """Have Linux kill this process when its parent ends, however it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def follow_parent() -> None:
    """End this spawned process when its parent ends, whichever of its threads started it."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    os.setpgid(0, 0)  # Not a session, between which Linux may share the CPU whatever the priority.
    os.dup2(2, 1)
    threading.Thread(target=watch, daemon=True).start()


class ChildProcess:
    """A long-running function in a process of its own, which can be restarted.

    It cannot outlive its parent. Start it from the main thread: Linux ties it to that thread.
    """

    def __init__(self, function: Callable[..., object], *args: Any) -> None:
        self._args = (os.getpid(), function, args)
        self.restart()

    @classmethod
    def run(cls, command: Sequence[str], variables: Mapping[str, str] | None = None) -> Self:
        """Start a program, with `variables` added to its environment."""
        return cls(os.execvpe, command[0], command, os.environ | dict(variables or {}))

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def pid(self) -> int:
        return self._process.pid or 0

    def restart(self) -> None:
        self._process = SPAWN.Process(target=_run_child, args=self._args, daemon=True)
        self._process.start()

    @staticmethod
    def stop(children: Sequence["ChildProcess"], grace_seconds: float) -> None:
        """Send SIGTERM to them all, and kill those that outlast the grace period."""
        for child in children:
            child._process.terminate()
        deadline = time.monotonic() + grace_seconds
        for child in children:
            child._process.join(max(0, deadline - time.monotonic()))
            child._process.kill()
            child._process.join()


def _run_child(parent: int, function: Callable[..., object], args: Sequence[Any]) -> None:
    _detach()
    die_with_parent()
    multiprocessing.current_process().daemon = False  # Or an environment could start no process.
    if os.getppid() == parent:  # Otherwise the parent has already died.
        function(*args)


def _detach_with_alarm(seconds: int) -> None:
    _detach()
    signal.alarm(seconds)  # This ends even native code, and even if the parent has been killed.


def _detach() -> None:
    os.setsid()  # Ctrl-C then reaches the parent alone, which stops things in order.
    os.dup2(2, 1)  # The parent's standard output may be JSON that a program reads.
