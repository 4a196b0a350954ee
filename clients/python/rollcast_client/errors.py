"""Failures that a user can act on. Each class carries its gRPC and HTTP status."""

from collections.abc import Iterable
from difflib import get_close_matches


class RollcastError(Exception):
    """A failure whose message names the cause and, where there is one, the fix."""

    grpc_code = "INTERNAL"
    http_status = 500

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class InvalidInputError(RollcastError, ValueError):
    grpc_code = "INVALID_ARGUMENT"
    http_status = 422


class NotFoundError(RollcastError):
    grpc_code = "NOT_FOUND"
    http_status = 404


class ConflictError(RollcastError):
    grpc_code = "ABORTED"
    http_status = 409


class ForbiddenError(RollcastError):
    grpc_code = "PERMISSION_DENIED"
    http_status = 403


class LimitError(RollcastError):
    grpc_code = "RESOURCE_EXHAUSTED"
    http_status = 422


class TooLargeError(LimitError):
    http_status = 413


class OverloadedError(LimitError):
    http_status = 429


class UnavailableError(RollcastError):
    grpc_code = "UNAVAILABLE"
    http_status = 503


class UnauthenticatedError(RollcastError):
    grpc_code = "UNAUTHENTICATED"
    http_status = 401


class MissingPackageError(RollcastError):
    grpc_code = "FAILED_PRECONDITION"
    http_status = 422

    @classmethod
    def for_extra(cls, needed_by: str, extra: str) -> "MissingPackageError":
        return cls(
            f"{needed_by} needs Rollcast's {extra!r} extra. "
            f'Install it from the checkout: pip install ".[{extra}]"'
        )


def from_grpc(code: str, message: str) -> RollcastError:
    """The error that a server raised, rebuilt from its status."""
    kinds = {kind.grpc_code: kind for kind in RollcastError.__subclasses__()}
    return kinds.get(code, RollcastError)(message)


def from_http(status: int, message: str, field: str | None) -> RollcastError:
    kinds = {kind.http_status: kind for kind in reversed(RollcastError.__subclasses__())}
    # A gateway's 502 and 504 mean what our own 503 does.
    return kinds.get(503 if status in (502, 504) else status, RollcastError)(message, field=field)


def did_you_mean(wanted: str, known: Iterable[str]) -> str:
    """A sentence to append to an error when `wanted` looks like a slip for a known name."""
    close = get_close_matches(wanted, list(known), n=1, cutoff=0.7)
    return f" Did you mean {close[0]!r}?" if close else ""
