"""An id for each request, in its response and in every line that it logs."""

import asyncio
import logging
import re
import secrets
import time
from urllib.parse import quote

from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rollcast.api.http.problems import problem_response
from rollcast.errors import UnavailableError
from rollcast.utils.logs import log_context, public_error

log = logging.getLogger(__name__)

HEADER = "X-Request-Id"

_USABLE_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_STOPPED = UnavailableError("The server stopped before it could answer (--drain-seconds).")
_ACT_ROUTES = ("act", "v2_infer")
_LATENCY_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10)


class RequestLog:
    """Middleware that gives each request an id, and logs and times it."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._seconds = Histogram(
            "rollcast_http_seconds",
            "Until a response begins.",
            ["route", "status"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given, began = Headers(scope=scope).get(HEADER, ""), time.perf_counter()
        request_id = given if _USABLE_ID.fullmatch(given) else secrets.token_hex(8)
        has_answered = scope["type"] != "http"

        async def send_with_id(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                has_answered = True
                MutableHeaders(scope=message).update(
                    {HEADER: request_id, "X-Content-Type-Options": "nosniff"}
                )
                self._record(scope, message["status"], time.perf_counter() - began)
            await send(message)

        with log_context(request_id=request_id):
            try:
                await self._app(scope, receive, send if has_answered else send_with_id)
            except (Exception, asyncio.CancelledError) as error:
                response = problem_response(
                    public_error(error) if isinstance(error, Exception) else _STOPPED, scope["path"]
                )
                if not has_answered:
                    await response(scope, receive, send_with_id)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "name", "none")
        self._seconds.labels(route, status).observe(seconds)
        is_frequent = route in _ACT_ROUTES or (scope["method"] in ("GET", "HEAD") and status < 400)
        level = logging.DEBUG if is_frequent else logging.INFO
        path = quote(scope["path"][:200], "/@")  # No query, which could hold a secret.
        log.log(level, "%s %s %d in %.0f ms", scope["method"], path, status, seconds * 1000)
