"""ActStream as a blocking call."""

import weakref
from queue import SimpleQueue

from rollcast.client.failures import reporting
from rollcast.errors import UnavailableError
from rollcast.v1 import policy_pb2 as pb
from rollcast.v1.policy_pb2_grpc import PolicyServiceStub


class Stream:
    def __init__(
        self, address: str, stub: PolicyServiceStub, metadata: tuple[tuple[str, str], ...]
    ) -> None:
        self._address = address
        self._requests: SimpleQueue[pb.ActRequest | None] = SimpleQueue()
        self._responses = stub.ActStream(iter(self._requests.get, None), metadata=metadata)
        # Also when the stream is dropped unclosed, or gRPC's sending thread would wait for ever.
        self.close = weakref.finalize(self, self._requests.put, None)

    def exchange(self, request: pb.ActRequest) -> pb.ActResponse:
        self._requests.put(request)
        with reporting(self._address):
            response: pb.ActResponse | None = next(self._responses, None)
        if response is None:
            raise UnavailableError(f"Rollcast at {self._address} ended the stream.")
        return response
