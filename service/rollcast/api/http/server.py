"""The application on uvicorn, sharing an event loop with gRPC."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from math import ceil

import uvicorn
from fastapi import FastAPI

from rollcast.api.auth import Tls
from rollcast.settings import Limits, ServerSettings
from rollcast.utils.net import listen

# Longer than a load balancer's, or it would send requests down connections that are closing.
_IDLE_SECONDS = 75


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process has more to stop than this server, so it handles signals itself.


@asynccontextmanager
async def running_http(
    app: FastAPI, serving: ServerSettings, tls: Tls | None, limits: Limits
) -> AsyncIterator[int]:
    """Serve while the block runs. Gives the port, which matters when 0 was asked for."""
    listener = listen(serving.host, serving.http_port, "--http-port")
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="websockets-sansio",
        ws_max_size=2 * limits.max_message_bytes,
        ws_per_message_deflate=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=ceil(serving.drain_seconds),
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    server = _Server(config)
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
        await running
