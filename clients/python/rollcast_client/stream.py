"""ActStream as one request and one response per tick, blocking or awaited.

Both streams read in the background, so that a draining server can hand its agents' state to a
game that is paused.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from rollcast_client.errors import UnavailableError
from rollcast_client.replicas import Replica
from rollcast_client.v1 import policy_pb2 as pb

StreamEvent = pb.ActResponse | grpc.RpcError | None
"""What a stream yields next. None means that it ended, or that the wait timed out."""

_Emit = Callable[[StreamEvent], None]


class Stream:
    """A blocking ActStream call, which a thread reads."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._requests: SimpleQueue[pb.ActRequest | None] = SimpleQueue()
        self._events: SimpleQueue[StreamEvent] = SimpleQueue()
        call = replica.stub.ActStream(iter(self._requests.get, None), metadata=replica.metadata)
        # Also runs when the stream is dropped unclosed, or its threads would wait for ever.
        self.close = weakref.finalize(self, self._requests.put, None)
        arguments = (call, self._events.put, self.close)
        threading.Thread(target=self._read, args=arguments, daemon=True).start()

    def exchange(self, request: pb.ActRequest, timeout: float) -> pb.ActResponse:
        """Send a request, and wait up to `timeout` seconds for the next response."""
        self._requests.put(request)
        event = None
        with suppress(Empty):
            event = self._events.get(timeout=timeout)
        return _unwrap(event, self._replica)

    @staticmethod
    def _read(call: Iterator[pb.ActResponse], emit: _Emit, close: Callable[[], None]) -> None:
        try:
            for response in call:
                emit(response)
                if response.HasField("draining"):
                    close()
        except grpc.RpcError as error:
            emit(error)
        emit(None)


class AsyncStream:
    """An asyncio ActStream call, which a task reads."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._events: asyncio.Queue[StreamEvent] = asyncio.Queue()
        self._call = replica.stub.ActStream(metadata=replica.metadata)
        self._reader = asyncio.create_task(self._read(self._call, self._events.put_nowait))
        self.close = weakref.finalize(self, self._call.cancel)
        self.close.atexit = False  # Its event loop has closed by then.

    async def exchange(self, request: pb.ActRequest, timeout: float) -> pb.ActResponse:
        """Send a request, and wait up to `timeout` seconds for the next response."""
        # Python 3.10 has no asyncio.timeout, and its wait_for can swallow a cancellation.
        task = asyncio.create_task(self._send_and_receive(request))
        try:
            done, _ = await asyncio.wait([task], timeout=timeout)
        finally:
            task.cancel()
        return _unwrap(task.result() if done else None, self._replica)

    async def _send_and_receive(self, request: pb.ActRequest) -> StreamEvent:
        if self._events.empty():
            with suppress(grpc.RpcError, asyncio.InvalidStateError):  # The reader reports why.
                await self._call.write(request)
        return await self._events.get()

    @staticmethod
    async def _read(call: Any, emit: _Emit) -> None:
        try:
            async for response in call:
                emit(response)
                if response.HasField("draining"):
                    await call.done_writing()
        except grpc.RpcError as error:
            emit(error)
        finally:
            emit(None)


def _unwrap(event: StreamEvent, replica: Replica) -> pb.ActResponse:
    if isinstance(event, pb.ActResponse):
        return event
    if event is None:
        raise UnavailableError(f"No answer from Rollcast at {replica.address}.")
    raise replica.translate_error(event)
