"""Everything that `serve` runs, started in order and stopped in reverse."""

import asyncio
import logging
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import uvloop

from rollcast.episodes.trust import import_allowed
from rollcast.errors import InvalidInputError
from rollcast.files import read_file
from rollcast.jobs.board import JobBoard
from rollcast.jobs.embedded import embedded_redis
from rollcast.jobs.queue import JobQueue, connect
from rollcast.jobs.tether import Child
from rollcast.serving.access import Access
from rollcast.serving.actor import Actor
from rollcast.serving.catalog import Catalog
from rollcast.serving.grpc_server import running_grpc
from rollcast.settings import Backing, Limits, Serving, Trust, as_variables
from rollcast.store.store import Store
from rollcast.web.app import create_app
from rollcast.web.server import running_http

log = logging.getLogger(__name__)

_WORKER_GRACE_SECONDS = 2
_SECONDS_BETWEEN_CHECKS = 2


class Running(NamedTuple):
    grpc: str
    http: str
    board: JobBoard


def run_stack(
    policies: Sequence[Path],
    serving: Serving,
    backing: Backing,
    trust: Trust,
    limits: Limits,
    when_ready: Callable[[Running], Awaitable[None]],
) -> None:
    """Return on SIGINT, SIGTERM or SIGHUP, with no process left behind."""
    _check_exposure(serving)
    _check_distinct(policies)
    import_allowed(trust)

    async def run() -> None:
        async with AsyncExitStack() as stack:
            store, access = Store(backing.data), Access(serving.token)
            catalog = Catalog(store.policies)
            for file in policies:
                await catalog.publish(file.stem, read_file(file), str(file))
            stack.callback(asyncio.create_task(catalog.keep_fresh()).cancel)
            actor = Actor(catalog, limits)

            children, redis_url = [], backing.redis_url
            if redis_url is None:
                redis_url, redis = stack.enter_context(embedded_redis(backing.data / "queue"))
                children.append(redis)
            board = JobBoard(store, JobQueue(connect(redis_url, retries=0)), trust, limits)
            settings = as_variables(Backing(data=backing.data, redis_url=redis_url), trust, limits)
            command = [sys.executable, "-P", "-m", "rollcast", "worker"]
            workers = [Child(command, settings) for _ in range(serving.workers)]
            stack.callback(Child.stop, workers, _WORKER_GRACE_SECONDS)

            host = f"[{serving.host}]" if ":" in serving.host else serving.host
            grpc = running_grpc(actor, access, f"{host}:{serving.grpc_port}")
            http = running_http(
                create_app(store, actor, board, access), serving.host, serving.http_port
            )
            grpc_port = await stack.enter_async_context(grpc)
            http_port = await stack.enter_async_context(http)
            running = Running(f"{host}:{grpc_port}", f"http://{host}:{http_port}", board)
            await asyncio.gather(when_ready(running), _keep_alive(children + workers))

    uvloop.run(_until_signalled(run()))


async def _until_signalled(work: Awaitable[None]) -> None:
    task = asyncio.ensure_future(work)

    def stop() -> None:
        if not task.cancelling():  # A second Ctrl-C must not cut the clean-up short.
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        await task


async def _keep_alive(children: Sequence[Child]) -> None:
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
        for child in children:
            if not child.alive:
                log.warning("A child process ended. Starting it again.")
                child.restart()


def _check_exposure(serving: Serving) -> None:
    try:
        loopback = ip_address(serving.host).is_loopback
    except ValueError:
        loopback = serving.host == "localhost"
    if not (loopback or serving.token or serving.no_token):
        raise InvalidInputError(
            f"Listening on {serving.host} would let anyone on the network in. "
            "Set --token, or say --no-token."
        )


def _check_distinct(policies: Sequence[Path]) -> None:
    seen: dict[str, Path] = {}
    for file in policies:
        if (other := seen.setdefault(file.stem, file)) != file:
            raise InvalidInputError(f"{other} and {file} would both be served as {file.stem!r}.")
