"""The servers that a client may call, and how it connects to them."""

import os
import random
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import grpc

from rollcast_client.errors import InvalidInputError
from rollcast_client.files import read_file
from rollcast_client.v1.policy_pb2_grpc import PolicyServiceStub

Channel = TypeVar("Channel")
Addresses = str | Sequence[str]
Tls = bool | str | PathLike[str]

CHANNEL_OPTIONS = (
    # The server's limit on a message is the only one. GetPolicy publishes it.
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.keepalive_time_ms", 20_000),
    # A name may stand for several replicas, which come and go.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Or every client in a process would share one connection, and so one server process.
    ("grpc.use_local_subchannel_pool", 1),
)


class Replica(NamedTuple):
    address: str
    stub: PolicyServiceStub
    metadata: tuple[tuple[str, str], ...]


class Replicas(Generic[Channel]):
    """Taken in turns, from a random one, so that many clients spread out."""

    def __init__(
        self,
        addresses: Addresses,
        token: str | None,
        tls: Tls,
        insecure: Callable[[str, Any], Channel],
        secure: Callable[[str, grpc.ChannelCredentials, Any], Channel],
    ) -> None:
        listed = addresses.split(",") if isinstance(addresses, str) else addresses
        if not (targets := [address.strip() for address in listed if address.strip()]):
            raise InvalidInputError("Give the address of a server, such as 127.0.0.1:50051.")
        authority = None if isinstance(tls, bool) else read_file(Path(tls))
        self.channels = [
            secure(target, grpc.ssl_channel_credentials(authority), CHANNEL_OPTIONS)
            if tls
            else insecure(target, CHANNEL_OPTIONS)
            for target in targets
        ]
        token = (token or os.environ.get("ROLLCAST_TOKEN", "")).strip()
        metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._all = [
            Replica(target, PolicyServiceStub(channel), metadata)
            for target, channel in zip(targets, self.channels, strict=True)
        ]
        self._turn = random.SystemRandom().randrange(len(targets))

    def to_ask(self) -> list[Replica]:
        """Each one twice: the first call may meet a replica behind its name that is just going."""
        return 2 * self._from_this_turn()

    def in_turn(self) -> list[Replica]:
        """All of them. Each call starts one further on."""
        self._turn = (self._turn + 1) % len(self._all)
        return self._from_this_turn()

    def _from_this_turn(self) -> list[Replica]:
        return self._all[self._turn :] + self._all[: self._turn]
