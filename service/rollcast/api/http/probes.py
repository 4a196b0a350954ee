"""Liveness, readiness and metrics."""

import asyncio
from collections.abc import Callable, Sequence

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.registry import Collector

from rollcast.errors import UnavailableError
from rollcast.utils.threads import DaemonThreads

_READINESS_TIMEOUT = 2
_THREADS = 4


def probe_routes(checks: Sequence[Callable[[], object]], metrics: Collector) -> APIRouter:
    """The routes for probes and Prometheus. A check raises while the server is not ready."""
    router = APIRouter(tags=["probes"])
    # Their own, because the other routes' threads may all be waiting for the store.
    checking, collecting = DaemonThreads(_THREADS, "readyz"), DaemonThreads(_THREADS, "metrics")

    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/readyz")
    async def ready() -> dict[str, str]:
        """Whether the server is ready: it is not draining, and can reach what its role needs."""
        try:
            async with asyncio.timeout(_READINESS_TIMEOUT):
                for check in checks:
                    await checking.run(check)
        except TimeoutError:
            raise UnavailableError("The store or the queue is too slow to answer.") from None
        return {"status": "ok"}

    @router.get("/metrics", response_class=PlainTextResponse)
    async def read_metrics() -> Response:
        page = await collecting.run(generate_latest, metrics)
        return Response(page, media_type="text/plain; version=0.0.4; charset=utf-8")

    return router
