"""Who may reach the routes."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from rollcast.errors import ForbiddenError, RollcastError
from rollcast.serving.access import Access
from rollcast.web.problems import problem_response

_OPEN_PATHS = ("/", "/docs", "/openapi.json", "/healthz", "/readyz")


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] != "lifespan" and scope["path"] not in _OPEN_PATHS:
            try:
                self._check(Headers(scope=scope))
            except RollcastError as error:
                answer = problem_response(error)
        await answer(scope, receive, send)

    def _check(self, headers: Headers) -> None:
        # Bodies are read whatever their content type, so a browser asks no permission to send one.
        origin = headers.get("origin")
        if origin is not None and origin.partition("://")[2] != headers.get("host"):
            raise ForbiddenError("A page on another origin may not call this server.")
        self._access.check(headers.get("authorization"))
