"""A stream as one request and one response per tick, blocking or awaited.

Both streams read in the background, so that a draining server can hand its agents' state to a
game that is paused.
"""

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator, Callable
from queue import Empty, SimpleQueue

from rollcast_client.errors import UnavailableError
from rollcast_client.replicas import Replica
from rollcast_client.v1 import policy_pb2 as pb

StreamEvent = pb.ActResponse | Exception
"""What a stream yields next. An exception is the last, and says why it ended."""

_Emit = Callable[[StreamEvent], None]


class Stream:
    """A blocking stream, which a thread connects, writes and reads."""

    def __init__(self, replica: Replica) -> None:
        self.address = replica.address
        self._requests: SimpleQueue[pb.ActRequest | None] = SimpleQueue()
        self._events: SimpleQueue[StreamEvent] = SimpleQueue()
        # Also runs when the stream is dropped unclosed, or its threads would wait for ever.
        self.close = weakref.finalize(self, self._requests.put, None)
        arguments = (replica, self._requests, self._events.put)
        threading.Thread(target=self._read, args=arguments, daemon=True).start()

    def send(self, request: pb.ActRequest) -> None:
        """Queue a request, without waiting."""
        self._requests.put(request)

    def receive(self, timeout: float) -> StreamEvent | None:
        """The next event, or None if there is none within `timeout` seconds."""
        try:
            return self._events.get(timeout=timeout)
        except Empty:
            return None

    @staticmethod
    def _read(replica: Replica, requests: "SimpleQueue[pb.ActRequest | None]", emit: _Emit) -> None:
        try:
            for response in replica.stream(iter(requests.get, None)):
                emit(response)
                if response.HasField("draining"):
                    requests.put(None)
        except Exception as error:
            emit(error)
        emit(no_answer(replica.address))


class AsyncStream:
    """An asyncio stream, which a task reads."""

    def __init__(self, replica: Replica) -> None:
        self.address = replica.address
        self._requests: asyncio.Queue[pb.ActRequest | None] = asyncio.Queue()
        self._events: asyncio.Queue[StreamEvent | None] = asyncio.Queue()
        reader = asyncio.create_task(self._read(replica, self._requests, self._events.put_nowait))
        self.close = weakref.finalize(self, reader.cancel)
        self.close.atexit = False  # Its event loop has closed by then.

    def send(self, request: pb.ActRequest) -> None:
        """Queue a request, without waiting."""
        self._requests.put_nowait(request)

    async def receive(self, timeout: float) -> StreamEvent | None:
        """The next event, or None if there is none within `timeout` seconds."""
        while not self._events.empty():
            # A None here is the timeout of an earlier call, which was cancelled just then.
            if (event := self._events.get_nowait()) is not None:
                return event
        # Python 3.10 has no asyncio.timeout, and its wait_for can swallow a cancellation.
        timer = asyncio.get_running_loop().call_later(timeout, self._events.put_nowait, None)
        try:
            return await self._events.get()
        finally:
            timer.cancel()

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
            emit(no_answer(replica.address))


def no_answer(address: str, advice: str = "") -> UnavailableError:
    """The error for a stream that is silent, or has ended without a reason."""
    return UnavailableError(f"No answer from Rollcast at {address}.{advice}")
