"""The servers that a client may call, and the order in which to try them."""

import os
import random
import re
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from importlib.util import find_spec
from itertools import cycle, islice
from typing import Any, Protocol

from rollcast_client.errors import InvalidInputError, MissingPackageError
from rollcast_client.grpc_replica import GrpcReplica
from rollcast_client.types import Tls
from rollcast_client.v1 import policy_pb2 as pb

Addresses = str | Sequence[str]

_MAX_SHORT_WAIT = 5
_AVOIDED_SECONDS = 30
_ONE_SERVER = re.compile(r"wss?://.*|(localhost|[\d.]+|\[.*\])(:\d+)?")


class Replica(Protocol):
    """The server at one address. A call that is worth retrying raises `UnavailableError`."""

    address: str

    def describe(self, policy: str | None, timeout: float) -> Any:
        """A policy's `PolicyInfo`, or for None the `ListPoliciesResponse`."""

    def stream(self, requests: Iterator[pb.ActRequest]) -> Iterator[pb.ActResponse]:
        """The responses of a new stream, which hangs up when `requests` ends."""

    def close(self) -> None: ...

    async def describe_async(self, policy: str | None, timeout: float) -> Any: ...

    def stream_async(
        self, requests: AsyncIterator[pb.ActRequest]
    ) -> AsyncIterator[pb.ActResponse]: ...

    async def close_async(self) -> None: ...


class Replicas:
    """A client's replicas, used in turn from a random start so that many clients spread out."""

    def __init__(
        self, addresses: Addresses, token: str | None, tls: Tls, *, is_async: bool
    ) -> None:
        listed = addresses.split(",") if isinstance(addresses, str) else addresses
        if not (targets := [address.strip() for address in listed if address.strip()]):
            raise InvalidInputError("Give the address of a server, such as 127.0.0.1:50051.")
        if url := next((each for each in targets if each.startswith(("http:/", "https:/"))), None):
            raise InvalidInputError(
                f"{url} is a URL. Give the gRPC port, as in 127.0.0.1:50051, "
                f"or {url.replace('http', 'ws', 1)} for a WebSocket."
            )
        token = (token or os.environ.get("ROLLCAST_TOKEN", "")).strip()
        self.all = [_replica(target, token, tls, is_async) for target in targets]
        self.is_closed = False
        self._start = random.SystemRandom().randrange(len(targets))
        self._avoided_until = dict.fromkeys(self.all, 0.0)
        # A lone host name may stand for several replicas, among which gRPC takes turns. After a
        # stream has gone silent, the next turn may be the same replica's, and so it gets one more.
        self._others = len(targets) - 1 or (0 if _ONE_SERVER.fullmatch(targets[0]) else 2)

    def check_open(self) -> None:
        if self.is_closed:
            raise InvalidInputError("This client is closed. Make a new one.")

    def attempts(self, timeout: float) -> Iterator[tuple[Replica, float]]:
        """Yield a replica and the seconds to wait for it. Asking for more means that it failed.

        Each comes at least twice, since a first call may reach a server that is just stopping.
        """
        self.check_open()
        turns = islice(cycle(self._rotated()), max(2 * len(self.all), self._others + 1))
        for replica, wait in zip(turns, self.waits(timeout), strict=False):
            yield replica, wait
            self._avoided_until[replica] = time.monotonic() + _AVOIDED_SECONDS

    def waits(self, timeout: float) -> Iterator[float]:
        """Yield the seconds to wait at each attempt.

        The waits are short until all replicas but one have been silent, and then `timeout`.
        """
        others, short = self._others, min(timeout / (self._others + 1), _MAX_SHORT_WAIT)
        while others:
            began = time.monotonic()
            yield short
            others -= time.monotonic() - began > short / 2
        while True:
            yield timeout

    def round_robin(self) -> list[Replica]:
        """List every replica, starting one further on at each call."""
        self._start = (self._start + 1) % len(self.all)
        return self._rotated()

    def _rotated(self) -> list[Replica]:
        now, in_turn = time.monotonic(), self.all[self._start :] + self.all[: self._start]
        return sorted(in_turn, key=lambda replica: self._avoided_until[replica] > now)


def _replica(address: str, token: str, tls: Tls, is_async: bool) -> Replica:
    if not address.startswith(("ws://", "wss://")):
        return GrpcReplica(address, token, tls, is_async=is_async)
    if find_spec("websockets") is None:
        raise MissingPackageError(f'{address} needs a package: pip install "websockets>=15"')
    from rollcast_client.websocket_replica import WebSocketReplica

    return WebSocketReplica(address, token, tls)
