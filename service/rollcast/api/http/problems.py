"""Every error as an RFC 9457 problem document, or at /v2 as the Open Inference Protocol has it."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from rollcast.errors import InvalidInputError, RollcastError
from rollcast.utils.logs import public_error
from rollcast.utils.model import FrozenModel

MEDIA_TYPE = "application/problem+json"

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}


class Problem(FrozenModel):
    """An error, as RFC 9457 describes it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = None


def problem_response(error: RollcastError, path: str = "") -> JSONResponse:
    """The response that reports an error to a request for `path`."""
    status = error.http_status
    return _response(path, status, str(error), error.field, _HEADERS.get(status, {}))


def handle_errors(app: FastAPI) -> None:
    """Make the application answer every error with a problem document."""

    async def on_error(request: Request, error: Exception) -> JSONResponse:
        path = request.scope["path"]
        if isinstance(error, HTTPException):
            detail = f"{request.method} {request.url.path[:200]}: {error.detail}."
            return _response(path, error.status_code, detail, None, dict(error.headers or {}))
        if isinstance(error, RequestValidationError):
            first = error.errors()[0]
            field = str(first["loc"][-1])
            error = InvalidInputError(f"{field}: {first['msg']}", field=field)
        return problem_response(public_error(error), path)

    for kind in (RollcastError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, on_error)


def _response(
    path: str, status: int, detail: str, field: str | None, headers: dict[str, str]
) -> JSONResponse:
    if f"{path}/".startswith("/v2/"):  # That protocol's clients expect 400 for a bad request.
        return JSONResponse({"error": detail}, 400 if status == 422 else status, headers)
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, field=field)
    return JSONResponse(problem.model_dump(exclude_none=True), status, headers, MEDIA_TYPE)
