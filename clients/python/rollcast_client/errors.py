"""Failures that a user can act on. Each class carries its gRPC and HTTP status."""

from collections.abc import Iterable
from difflib import get_close_matches


class RollcastError(Exception):
    """A failure whose message names the cause and, where there is one, the fix."""

    grpc_code = "INTERNAL"
    grpc_reason = ""  # Tells apart the classes that share a gRPC status.
    http_status = 500

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class InvalidInputError(RollcastError, ValueError):
    """An argument, a request or a file is not valid."""

    grpc_code = "INVALID_ARGUMENT"
    http_status = 422


class NotFoundError(RollcastError):
    """A policy, a job or a file does not exist."""

    grpc_code = "NOT_FOUND"
    http_status = 404


class ConflictError(RollcastError):
    """The request conflicts with the current state of what it names."""

    grpc_code = "ABORTED"
    http_status = 409


class PreconditionFailedError(ConflictError):
    """What the request names is no longer as its If-Match header expects."""

    grpc_reason = "PRECONDITION_FAILED"
    http_status = 412


class ForbiddenError(RollcastError):
    """The token or the server's allow list does not permit the request."""

    grpc_code = "PERMISSION_DENIED"
    http_status = 403


class LimitError(RollcastError):
    """The request exceeds one of the server's limits."""

    grpc_code = "RESOURCE_EXHAUSTED"
    http_status = 422


class TooLargeError(LimitError):
    """A request, or a part of it, is over a limit. It must be smaller."""

    grpc_reason = "TOO_LARGE"
    http_status = 413


class OverloadedError(LimitError):
    """The server has too much work waiting. A later retry may succeed."""

    grpc_reason = "OVERLOADED"
    http_status = 429


class UnavailableError(RollcastError):
    """A server, or a service that it needs, does not answer. A retry may succeed."""

    grpc_code = "UNAVAILABLE"
    http_status = 503


class UnauthenticatedError(RollcastError):
    """The token is missing or unknown."""

    grpc_code = "UNAUTHENTICATED"
    http_status = 401


class MissingPackageError(RollcastError):
    """An optional package that the request needs is not installed."""

    grpc_code = "FAILED_PRECONDITION"
    http_status = 422

    @classmethod
    def for_extra(cls, needed_by: str, extra: str) -> "MissingPackageError":
        """Make the error that says which of Rollcast's extras to install."""
        return cls(
            f"{needed_by} needs Rollcast's {extra!r} extra. "
            f'Install it from the checkout: pip install ".[{extra}]"'
        )


# The classes that a client rebuilds, each from its own gRPC status and from these HTTP statuses.
_REBUILT: dict[type[RollcastError], tuple[int, ...]] = {
    UnauthenticatedError: (401,),
    ForbiddenError: (403,),
    NotFoundError: (404,),
    ConflictError: (409,),
    PreconditionFailedError: (412,),
    TooLargeError: (413,),
    InvalidInputError: (422,),
    LimitError: (),
    MissingPackageError: (),
    OverloadedError: (429,),
    UnavailableError: (502, 503, 504),  # 502 and 504 are a gateway's.
}
_BY_GRPC = {(kind.grpc_code, kind.grpc_reason): kind for kind in _REBUILT}
_BY_HTTP = {status: kind for kind, statuses in _REBUILT.items() for status in statuses}


def from_grpc(code: str, message: str, reason: str = "") -> RollcastError:
    """Rebuild a server's error from the name of its gRPC status, and its reason if it gave one."""
    return (_BY_GRPC.get((code, reason)) or _BY_GRPC.get((code, ""), RollcastError))(message)


def from_http(status: int, message: str, field: str | None) -> RollcastError:
    """Rebuild a server's error from its HTTP status."""
    return _BY_HTTP.get(status, RollcastError)(message, field=field)


def did_you_mean(wanted: str, known: Iterable[str]) -> str:
    """Return a sentence to append to an error if `wanted` looks like a misspelt known name."""
    close = get_close_matches(wanted, list(known), n=1, cutoff=0.7)
    return f" Did you mean {close[0]!r}?" if close else ""
