"""Threads for calls that may hang, such as those to a bucket that has stopped answering."""

import asyncio
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")

_Calls = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


class DaemonThreads:
    """A thread pool for one purpose. Unlike the standard one, it never delays the exit."""

    def __init__(self, count: int, name: str) -> None:
        self._calls = _Calls()
        self._unstarted, self._name = count, name
        weakref.finalize(self, self._calls.put, None).atexit = False

    async def run(self, function: Callable[..., Result], /, *args: Any) -> Result:
        """Call a function on a thread. A call that has begun outlasts a cancelled caller."""
        future: Future[Result] = Future()
        self._calls.put((future, partial(function, *args)))
        if self._unstarted:
            self._unstarted -= 1
            threading.Thread(target=_work, args=[self._calls], name=self._name, daemon=True).start()
        try:
            return await asyncio.wrap_future(future)
        finally:
            del future  # Or an error's traceback would keep large arguments in a cycle.


def _work(calls: _Calls) -> None:
    while call := calls.get():
        _run_call(*call)
        del call  # It may be large, and the next may be long in coming.
    calls.put(None)  # For the next thread.


def _run_call(future: Future[Any], function: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
            del future  # As above.
