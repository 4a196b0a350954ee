"""Running an event loop until a signal stops it."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import uvloop

from rollcast.utils.system import usable_cpus

_CTRL_C_SECONDS = 2
_EXIT_SECONDS = 1


def run_until_signalled(
    work: Callable[[Callable[[], float]], Coroutine[Any, Any, None]], drain_seconds: float
) -> None:
    """Run `work` as the last thing that this process does, and cancel it on a signal.

    Its argument tells how many seconds it then has left.
    """
    allowed, stopping_since = min(drain_seconds, _CTRL_C_SECONDS), cache(time.monotonic)

    def seconds_left() -> float:
        return max(0, stopping_since() + allowed - time.monotonic())

    async def run() -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(min(32, usable_cpus() + 8)))
        task = asyncio.create_task(work(seconds_left))

        def stop(number: int) -> None:
            nonlocal allowed
            if not task.cancelling():  # A second Ctrl-C must not cut the clean-up short.
                allowed = drain_seconds if number == signal.SIGTERM else allowed
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, stop, number)
        with suppress(asyncio.CancelledError):
            await task
        # Python's exit waits for every thread, and one may be waiting for a frozen store.
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()

    uvloop.run(run())
