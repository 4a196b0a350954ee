"""gRPC's failures as Rollcast's own errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from rollcast.errors import UnavailableError, from_grpc

_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


@contextmanager
def reporting(address: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        if error.code() in _NO_ANSWER:
            raise UnavailableError(
                f"No answer from Rollcast at {address}: {error.details()}"
            ) from None
        raise from_grpc(error.code().name, error.details() or "") from None
