"""A stream as one request and one response per tick, blocking or awaited.

Both streams read in the background, so that a draining server can hand its agents' state to a
game that is paused.
"""

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from rollcast_client.errors import UnavailableError
from rollcast_client.replicas import Replica
from rollcast_client.v1 import policy_pb2 as pb

StreamEvent = pb.ActResponse | Exception | None
"""What a stream yields next. None means that it ended, or that the wait timed out."""

_Emit = Callable[[StreamEvent], None]


class Stream:
    """A blocking stream, which a thread reads."""

    def __init__(self, replica: Replica) -> None:
        self._address = replica.address
        self._requests: SimpleQueue[pb.ActRequest | None] = SimpleQueue()
        self._events: SimpleQueue[StreamEvent] = SimpleQueue()
        responses = replica.stream(iter(self._requests.get, None))
        # Also runs when the stream is dropped unclosed, or its threads would wait for ever.
        self.close = weakref.finalize(self, self._requests.put, None)
        arguments = (responses, self._events.put, self.close)
        threading.Thread(target=self._read, args=arguments, daemon=True).start()

    def exchange(self, request: pb.ActRequest, timeout: float) -> pb.ActResponse:
        """Send a request, and wait up to `timeout` seconds for the next response."""
        self._requests.put(request)
        event = None
        with suppress(Empty):
            event = self._events.get(timeout=timeout)
        return _unwrap(event, self._address)

    @staticmethod
    def _read(responses: Iterator[pb.ActResponse], emit: _Emit, close: Callable[[], None]) -> None:
        try:
            for response in responses:
                emit(response)
                if response.HasField("draining"):
                    close()
        except Exception as error:
            emit(error)
        emit(None)


class AsyncStream:
    """An asyncio stream, which a task reads."""

    def __init__(self, replica: Replica) -> None:
        self._address = replica.address
        self._requests: asyncio.Queue[pb.ActRequest | None] = asyncio.Queue()
        self._events: asyncio.Queue[StreamEvent] = asyncio.Queue()
        reader = asyncio.create_task(self._read(replica, self._requests, self._events.put_nowait))
        self.close = weakref.finalize(self, reader.cancel)
        self.close.atexit = False  # Its event loop has closed by then.

    async def exchange(self, request: pb.ActRequest, timeout: float) -> pb.ActResponse:
        """Send a request, and wait up to `timeout` seconds for the next response."""
        self._requests.put_nowait(request)
        # Python 3.10 has no asyncio.timeout, and its wait_for can swallow a cancellation.
        timer = asyncio.get_running_loop().call_later(timeout, self._give_up)
        try:
            return _unwrap(await self._events.get(), self._address)
        finally:
            timer.cancel()

    def _give_up(self) -> None:
        if self._events.empty():
            self._events.put_nowait(None)

    @staticmethod
    async def _read(
        replica: Replica, requests: "asyncio.Queue[pb.ActRequest | None]", emit: _Emit
    ) -> None:
        async def until_none() -> AsyncIterator[pb.ActRequest]:
            while (request := await requests.get()) is not None:
                yield request

        try:
            async for response in replica.stream_async(until_none()):
                emit(response)
                if response.HasField("draining"):
                    requests.put_nowait(None)
        except Exception as error:
            emit(error)
        finally:
            requests.put_nowait(None)
            emit(None)


def _unwrap(event: StreamEvent, address: str) -> pb.ActResponse:
    if isinstance(event, pb.ActResponse):
        return event
    raise event or UnavailableError(f"No answer from Rollcast at {address}.")
