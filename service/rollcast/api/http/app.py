"""The HTTP application, and serving it on the event loop that gRPC uses."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from math import ceil

import uvicorn
from fastapi import APIRouter, FastAPI
from prometheus_client import CollectorRegistry
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from rollcast.api.auth import Access, Tls
from rollcast.api.http import request_log
from rollcast.api.http.auth import AuthMiddleware
from rollcast.api.http.problems import MEDIA_TYPE, Problem, handle_errors
from rollcast.api.open_inference.rest_codec import JSON_LENGTH_HEADER
from rollcast.settings import Limits, ServerSettings
from rollcast.utils.net import listen

# Longer than a load balancer's, or it would send requests down connections that are closing.
_IDLE_SECONDS = 75
_PING_SECONDS = 20  # Often enough that a proxy does not take a paused game for idle.


def create_app(
    routers: Sequence[APIRouter],
    act_socket: Callable[[ASGIApp], ASGIApp] | None,
    access: Access,
    host: str,
    registry: CollectorRegistry,
) -> FastAPI:
    """Put routers behind the middleware that every request passes."""
    problem = {
        "description": "A problem",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    app = FastAPI(
        title="Rollcast",
        version=version("rollcast"),
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        responses={"4XX": problem, "5XX": problem},
    )
    handle_errors(app)
    if act_socket:
        app.add_middleware(act_socket)
    app.add_middleware(AuthMiddleware, access=access, host=host)
    app.add_middleware(request_log.RequestLog, registry=registry)
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Location", request_log.HEADER, JSON_LENGTH_HEADER],
        )
    for router in routers:
        app.include_router(router)
    return app


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process has more to stop than this server, so it handles signals itself.


@asynccontextmanager
async def serve_http(
    app: FastAPI,
    settings: ServerSettings,
    tls: Tls | None,
    limits: Limits,
    grace_period: Callable[[], float],
) -> AsyncIterator[int]:
    """Serve while the block runs. Yields the port, which matters when 0 was asked for."""
    listener = listen(settings.host, settings.http_port, "--http-port")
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
        ws_ping_interval=min(_PING_SECONDS, limits.max_silent_seconds),
        ws_ping_timeout=limits.max_silent_seconds,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    server = _Server(config)
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield listener.getsockname()[1]
    finally:
        config.timeout_graceful_shutdown = ceil(grace_period())
        server.should_exit = True
        await running
