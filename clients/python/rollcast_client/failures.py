"""gRPC's failures as Rollcast's own errors, and when to try again."""

import time
from collections.abc import Iterator

import grpc

from rollcast_client.errors import RollcastError, UnavailableError, from_grpc

# A server that stops cancels the calls that it has not begun.
_NO_ANSWER = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")
_TRIES_AT_ONCE = 4
_PAUSE_SECONDS = 0.05


def as_failure(error: grpc.RpcError | None, address: str) -> RollcastError:
    """None stands for a stream that ended, or kept silent, where an answer was due."""
    if error is None:
        return UnavailableError(f"No answer from Rollcast at {address}.")
    if error.code().name in _NO_ANSWER:
        return UnavailableError(f"No answer from Rollcast at {address}: {error.details()}")
    return from_grpc(error.code().name, error.details() or "")


def pauses(seconds: float) -> Iterator[float]:
    """How long to wait before each try, until the time is up."""
    deadline, tries = time.monotonic() + seconds, 0
    while not tries or time.monotonic() < deadline:
        yield _PAUSE_SECONDS if tries >= _TRIES_AT_ONCE else 0
        tries += 1
