"""Reaching a server over a binary WebSocket, blocking or awaited."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode

from websockets.asyncio import client as asyncio_client
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.sync import client as blocking_client

from rollcast_client.errors import (
    InvalidInputError,
    RollcastError,
    TooLargeError,
    UnavailableError,
    from_http,
)
from rollcast_client.http_connection import HttpConnection
from rollcast_client.types import PROTOBUF_MEDIA_TYPE, PROTOBUF_PROTOCOL, Tls
from rollcast_client.v1 import policy_pb2 as pb


class WebSocketReplica:
    """A `Replica` at a ws:// or wss:// address, which may end in /act."""

    def __init__(self, address: str, token: str, tls: Tls) -> None:
        self.address = address
        base, is_secure = address.rstrip("/").removesuffix("/act"), address.startswith("wss:")
        if tls and not is_secure:
            raise InvalidInputError(f"{address} is not encrypted. For TLS, give a wss:// address.")
        ca_file = None if isinstance(tls, bool) else tls
        advice = "the address, and the CA given as tls=" if is_secure else "the address"
        self._http = HttpConnection(base.replace("ws", "http", 1), token, ca_file, advice)
        self._options: dict[str, Any] = {
            "uri": f"{base}/act",
            "subprotocols": [PROTOBUF_PROTOCOL],
            "additional_headers": {"Authorization": f"Bearer {token}"} if token else None,
            "compression": None,
            "max_size": None,
        } | ({"ssl": self._http.tls} if is_secure else {})

    def describe(self, policy: str | None, timeout: float) -> Any:
        query = "" if policy is None else f"?{urlencode({'policy': policy})}"
        with self._http.open("GET", f"/act{query}", timeout=timeout) as response:
            if response.headers.get_content_type() != PROTOBUF_MEDIA_TYPE:
                raise RollcastError(f"{self.address} does not answer as Rollcast does.")
            kind = pb.ListPoliciesResponse if policy is None else pb.PolicyInfo
            return kind.FromString(response.read())

    async def describe_async(self, policy: str | None, timeout: float) -> Any:
        return await asyncio.to_thread(self.describe, policy, timeout)

    def stream(self, requests: Iterator[pb.ActRequest]) -> Iterator[pb.ActResponse]:
        def send_all() -> None:
            with suppress(ConnectionClosed), socket:
                for request in requests:
                    socket.send(request.SerializeToString())

        with self._translating(), blocking_client.connect(**self._options) as socket:
            threading.Thread(target=send_all, daemon=True).start()
            while True:
                yield pb.ActResponse.FromString(socket.recv(decode=False))

    async def stream_async(
        self, requests: AsyncIterator[pb.ActRequest]
    ) -> AsyncIterator[pb.ActResponse]:
        async def send_all() -> None:
            with suppress(ConnectionClosed):
                async for request in requests:
                    await socket.send(request.SerializeToString())
                await socket.close()

        with self._translating():
            socket = await asyncio_client.connect(**self._options)
            sending = asyncio.create_task(send_all())
            try:
                while True:
                    yield pb.ActResponse.FromString(await socket.recv(decode=False))
            finally:
                sending.cancel()
                socket.transport.abort()

    def close(self) -> None:
        """Do nothing, because each stream closes its own connection."""

    async def close_async(self) -> None:
        await asyncio.sleep(0)  # Streams that were just closed let go of their sockets.

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except InvalidStatus as error:
            detail = str(error)
            with suppress(ValueError, LookupError, TypeError):  # A gateway's body is not ours.
                detail = json.loads(error.response.body)["detail"]
            raise from_http(error.response.status_code, f"{self.address}: {detail}", None) from None
        except (OSError, EOFError, asyncio.TimeoutError, WebSocketException) as error:
            close = error.rcvd if isinstance(error, ConnectionClosed) else None
            if close and close.code == CloseCode.MESSAGE_TOO_BIG:
                raise TooLargeError(f"{close.reason} (--max-message-bytes)") from None
            raise UnavailableError(f"No answer from Rollcast at {self.address}: {error}") from None
