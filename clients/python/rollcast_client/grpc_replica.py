"""Reaching a server over gRPC, blocking or awaited."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc

from rollcast_client.errors import RollcastError, TooLargeError, UnavailableError, from_grpc
from rollcast_client.files import read_file
from rollcast_client.types import REASON_KEY, Tls
from rollcast_client.v1 import policy_pb2 as pb
from rollcast_client.v1.policy_pb2_grpc import PolicyServiceStub

CHANNEL_OPTIONS = (
    # The server's limit on a message is the only one. GetPolicy publishes it.
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.keepalive_time_ms", 20_000),
    # A host name may resolve to several replicas, which come and go.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Or every client in a process would share one connection, and so one server process.
    ("grpc.use_local_subchannel_pool", 1),
)

# A server that stops cancels the calls that it has not begun.
_RETRYABLE_CODES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")


class GrpcReplica:
    """A `Replica` at host:port. With `is_async`, only its awaited methods work."""

    def __init__(self, address: str, token: str, tls: Tls, *, is_async: bool) -> None:
        self.address = address
        api: ModuleType = grpc.aio if is_async else grpc
        if tls:
            credentials = grpc.ssl_channel_credentials(
                None if tls is True else read_file(Path(tls))
            )
            self._channel = api.secure_channel(address, credentials, CHANNEL_OPTIONS)
        else:
            self._channel = api.insecure_channel(address, CHANNEL_OPTIONS)
        self._stub: Any = PolicyServiceStub(self._channel)
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()

    def describe(self, policy: str | None, timeout: float) -> Any:
        try:
            return self._describe(policy, timeout)
        except grpc.RpcError as error:
            raise self._translated(error) from None

    async def describe_async(self, policy: str | None, timeout: float) -> Any:
        try:
            return await self._describe(policy, timeout)
        except grpc.RpcError as error:
            raise self._translated(error) from None

    def stream(self, requests: Iterator[pb.ActRequest]) -> Iterator[pb.ActResponse]:
        try:
            yield from self._stub.ActStream(requests, metadata=self._metadata)
        except grpc.RpcError as error:
            raise self._translated(error) from None

    async def stream_async(
        self, requests: AsyncIterator[pb.ActRequest]
    ) -> AsyncIterator[pb.ActResponse]:
        call = self._stub.ActStream(requests, metadata=self._metadata)
        try:
            async for response in call:
                yield response
        except grpc.RpcError as error:
            raise self._translated(error) from None
        finally:
            call.cancel()

    def close(self) -> None:
        self._channel.close()

    async def close_async(self) -> None:
        await self._channel.close()

    def _describe(self, policy: str | None, timeout: float) -> Any:
        options = {"timeout": timeout, "metadata": self._metadata}
        if policy is None:
            return self._stub.ListPolicies(pb.ListPoliciesRequest(), **options)
        return self._stub.GetPolicy(pb.GetPolicyRequest(policy=policy), **options)

    def _translated(self, error: grpc.RpcError) -> RollcastError:
        code, details = error.code().name, error.details() or ""
        if code in _RETRYABLE_CODES:
            hint = (
                " If that is its HTTP port, put ws:// before it." if "SETTINGS" in details else ""
            )
            return UnavailableError(f"No answer from Rollcast at {self.address}: {details}{hint}")
        if code == "RESOURCE_EXHAUSTED" and "larger than max" in details:  # gRPC's own refusal.
            return TooLargeError(f"{details} (--max-message-bytes)")
        metadata: Any = error.trailing_metadata() or ()
        return from_grpc(code, details, dict(iter(metadata)).get(REASON_KEY, ""))
