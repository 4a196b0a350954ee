"""The servers that a client may call: their connections, and the order in which to try them."""

import os
import random
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import grpc

from rollcast_client.errors import InvalidInputError, RollcastError, UnavailableError, from_grpc
from rollcast_client.files import read_file
from rollcast_client.v1.policy_pb2_grpc import PolicyServiceStub

Addresses = str | Sequence[str]
Tls = bool | str | PathLike[str]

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


class Replica(NamedTuple):
    """One address, and what a call to it needs."""

    address: str
    channel: Any
    stub: PolicyServiceStub
    metadata: tuple[tuple[str, str], ...]

    def translate_error(self, error: grpc.RpcError) -> RollcastError:
        """Convert a failed call's error. It is an `UnavailableError` if a retry may succeed."""
        code, details = error.code().name, error.details() or ""
        if code in _RETRYABLE_CODES:
            return UnavailableError(f"No answer from Rollcast at {self.address}: {details}")
        return from_grpc(code, details)


class Replicas:
    """A client's replicas, used in turn from a random start so that many clients spread out.

    `grpc_api` is the module that opens the channels: `grpc` or `grpc.aio`.
    """

    def __init__(
        self, addresses: Addresses, token: str | None, tls: Tls, grpc_api: ModuleType
    ) -> None:
        listed = addresses.split(",") if isinstance(addresses, str) else addresses
        if not (targets := [address.strip() for address in listed if address.strip()]):
            raise InvalidInputError("Give the address of a server, such as 127.0.0.1:50051.")
        if url := next((each for each in targets if each.startswith(("http:/", "https:/"))), None):
            raise InvalidInputError(f"{url} is a URL. Give the gRPC port, as in 127.0.0.1:50051.")
        ca_certificate = None if isinstance(tls, bool) else read_file(Path(tls))
        token = (token or os.environ.get("ROLLCAST_TOKEN", "")).strip()
        metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self.all: list[Replica] = []
        for target in targets:
            if tls:
                credentials = grpc.ssl_channel_credentials(ca_certificate)
                channel = grpc_api.secure_channel(target, credentials, CHANNEL_OPTIONS)
            else:
                channel = grpc_api.insecure_channel(target, CHANNEL_OPTIONS)
            self.all.append(Replica(target, channel, PolicyServiceStub(channel), metadata))
        self._start = random.SystemRandom().randrange(len(targets))

    def retry_order(self) -> list[Replica]:
        """List each replica twice, since a first call may reach a server that is just stopping."""
        return 2 * self._rotated()

    def round_robin(self) -> list[Replica]:
        """List every replica, starting one further on at each call."""
        self._start = (self._start + 1) % len(self.all)
        return self._rotated()

    def _rotated(self) -> list[Replica]:
        return self.all[self._start :] + self.all[: self._start]
