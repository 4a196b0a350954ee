"""ActStream as one call a tick, blocking or awaited.

Both are always reading, so that a draining server can hand its agents to a game that is paused.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from rollcast_client.failures import as_failure
from rollcast_client.replicas import Replica
from rollcast_client.v1 import policy_pb2 as pb

Heard = pb.ActResponse | grpc.RpcError | None


class Stream:
    def __init__(self, replica: Replica) -> None:
        self._address = replica.address
        self._requests: SimpleQueue[pb.ActRequest | None] = SimpleQueue()
        self._heard: SimpleQueue[Heard] = SimpleQueue()
        call = replica.stub.ActStream(iter(self._requests.get, None), metadata=replica.metadata)
        # Also when the stream is dropped unclosed, or its threads would wait for ever.
        self.close = weakref.finalize(self, self._requests.put, None)
        arguments = (call, self._heard.put, self.close)
        threading.Thread(target=self._listen, args=arguments, daemon=True).start()

    def exchange(self, request: pb.ActRequest, timeout: float) -> pb.ActResponse:
        self._requests.put(request)
        heard = None
        with suppress(Empty):
            heard = self._heard.get(timeout=timeout)
        return _answer(heard, self._address)

    @staticmethod
    def _listen(
        call: Iterator[pb.ActResponse], tell: Callable[[Heard], None], close: Callable[[], None]
    ) -> None:
        try:
            for response in call:
                tell(response)
                if response.HasField("draining"):
                    close()
        except grpc.RpcError as error:
            tell(error)
        tell(None)


class AsyncStream:
    def __init__(self, replica: Replica) -> None:
        self._address = replica.address
        self._heard: asyncio.Queue[Heard] = asyncio.Queue()
        self._call = replica.stub.ActStream(metadata=replica.metadata)
        self._listening = asyncio.create_task(self._listen(self._call, self._heard.put_nowait))
        self.close = weakref.finalize(self, self._call.cancel)
        self.close.atexit = False  # Its event loop has closed by then.

    async def exchange(self, request: pb.ActRequest, timeout: float) -> pb.ActResponse:
        heard = None
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                with suppress(grpc.RpcError, asyncio.InvalidStateError):  # The listener says why.
                    if self._heard.empty():
                        await self._call.write(request)
                heard = await self._heard.get()
        return _answer(heard, self._address)

    @staticmethod
    async def _listen(call: Any, tell: Callable[[Heard], None]) -> None:
        try:
            async for response in call:
                tell(response)
                if response.HasField("draining"):
                    await call.done_writing()
        except grpc.RpcError as error:
            tell(error)
        finally:
            tell(None)


def _answer(heard: Heard, address: str) -> pb.ActResponse:
    if not isinstance(heard, pb.ActResponse):
        raise as_failure(heard, address)
    return heard
