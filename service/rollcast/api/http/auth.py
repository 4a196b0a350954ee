"""Which requests may reach the routes."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from rollcast.api.auth import Access, Permission
from rollcast.api.http.problems import problem_response
from rollcast.errors import ForbiddenError, RollcastError
from rollcast.utils.net import is_loopback

BEARER_PROTOCOL = "bearer"
"""A browser's WebSocket cannot set a header, so it offers this subprotocol and then its token."""

_PUBLIC = ("", "page", "play", "docs", "openapi.json", "healthz", "readyz", "metrics")
_PUBLIC_PATHS = ("/v2/health/live", "/v2/health/ready")


class AuthMiddleware:
    """Checks a request's host, origin and token."""

    def __init__(self, app: ASGIApp, access: Access, host: str) -> None:
        self._app, self._access = app, access
        self._is_private = is_loopback(host) and not access.tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer, headers = self._app, Headers(scope=scope)
        area = scope["path"].removeprefix("/").partition("/")[0]
        try:
            self._check_host(headers.get("host", ""))
            if area not in _PUBLIC and scope["path"] not in _PUBLIC_PATHS:
                self._check_origin(headers.get("origin"), headers.get("host"))
                self._access.check(_authorization(scope, headers), _permission(area, scope))
        except RollcastError as error:
            answer = problem_response(error, scope["path"])
        await answer(scope, receive, send)

    def _check_origin(self, origin: str | None, host: str | None) -> None:
        # Bodies are read whatever their content type, so a browser asks no permission to send one.
        if origin is None or origin.partition("://")[2] == host:
            return
        if origin.lower() not in self._access.origins and "*" not in self._access.origins:
            raise ForbiddenError(
                f"A page from {origin[:100]} may not call this server (--allow-origin)."
            )

    def _check_host(self, host: str) -> None:
        """Refuse DNS rebinding, in which a page points its own name at loopback."""
        if self._is_private and host and not is_loopback(_without_port(host)):
            allowed = (origin.partition("://")[2] for origin in self._access.origins)
            if host.lower() not in allowed:
                raise ForbiddenError(
                    f"This server has no token, so it does not answer as {host[:100]}. "
                    "Set --token, or name that address with --allow-origin."
                )


def _without_port(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _authorization(scope: Scope, headers: Headers) -> str | None:
    match scope.get("subprotocols"):
        case [*offered, _] if BEARER_PROTOCOL in offered:
            return f"Bearer {scope['subprotocols'][offered.index(BEARER_PROTOCOL) + 1]}"
    return headers.get("authorization")


def _permission(area: str, scope: Scope) -> Permission | None:
    if area in ("policies", "v2") and scope.get("method") in ("GET", "HEAD"):
        return None
    if area == "policies":
        return "manage"
    return "act" if area in ("act", "v2") else "render"
