"""Sessions: streams of requests whose agents the server holds, over gRPC or a WebSocket."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from rollcast.errors import OverloadedError, UnavailableError
from rollcast.serving.handler import InferenceHandler, SessionState
from rollcast.serving.messages import ActRequest, ActResponse, HeldState
from rollcast.serving.state import SessionAgents
from rollcast.settings import Limits

_DRAINING = UnavailableError(
    "The server is draining this stream. Open another, and send the state in `draining`."
)


class Transport(NamedTuple):
    """One connection. `receive` gives something other than bytes once the caller has gone.

    For a large message, `decode` and `encode` may return an awaitable.
    """

    receive: Callable[[], Awaitable[Any]]
    send: Callable[[bytes], Awaitable[None]]
    decode: Callable[[bytes, Limits], ActRequest | Awaitable[ActRequest]]
    encode: Callable[[ActResponse], bytes | Awaitable[bytes]]
    read_tick: Callable[[bytes], int] = lambda message: 0
    """Finds the tick of a message that cannot be decoded, so that its error can be matched."""


class Session:
    """Answers one connection's requests in order, and holds its agents until it ends."""

    def __init__(self, handler: InferenceHandler, transport: Transport) -> None:
        self._handler, self._transport = handler, transport
        self._state = SessionState(SessionAgents)
        self._is_answering = self._must_drain = False
        self._draining: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Serve requests until the caller goes, or has been given its agents back."""
        receive, send, *_ = self._transport
        try:
            while isinstance(message := await receive(), bytes) and not self._draining:
                self._is_answering = True
                await send(await self._respond(message))
                del message  # It may be large, and the next may be long in coming.
                self._is_answering = False
                if self._must_drain:
                    self.drain()
            if self._draining:
                await self._draining
                if isinstance(message, bytes):
                    # The drain response answers it. Hanging up first could lose that on its way.
                    await receive()
        finally:
            self._release()

    def drain(self) -> None:
        """Send the caller its agents: at once if it is idle, or else after the current answer."""
        self._must_drain = True
        if not (self._is_answering or self._draining):
            self._draining = asyncio.create_task(self._send_drain_response())

    async def _respond(self, message: bytes) -> bytes:
        (_, _, decode, encode, read_tick), tick = self._transport, None
        try:
            request = decode(message, self._handler.limits)
            if not isinstance(request, ActRequest):
                request = await request
            tick = request.tick
            answer = encode(await self._handler.infer(request, self._state))
        except Exception as error:
            tick = read_tick(message) if tick is None else tick
            answer = encode(ActResponse(tick, error=self._handler.record_error(error)))
        return answer if isinstance(answer, bytes) else await answer

    async def _send_drain_response(self) -> None:
        held = [HeldState(name, a.ids, a.read(a.ids)) for name, a in self._state.items() if a]
        self._release()
        message = self._transport.encode(ActResponse(error=_DRAINING, draining=held))
        with suppress(Exception):  # The caller has gone, which `run` is about to find.
            await self._transport.send(message if isinstance(message, bytes) else await message)

    def _release(self) -> None:
        for agents in self._state.values():
            agents.remove(agents.ids)


class StreamLimit:
    """Counts open streams, and refuses one too many. `hint` says how to allow more."""

    def __init__(self, count: int, hint: str) -> None:
        self._count, self._free, self._hint = count, count, hint

    @contextmanager
    def acquire(self) -> Iterator[None]:
        if not self._free:
            raise OverloadedError(
                f"The server has its limit of {self._count:,} open streams ({self._hint})."
            )
        self._free -= 1
        try:
            yield
        finally:
            self._free += 1


class SessionManager:
    """Runs a process's sessions, and drains them when they are too old or the server stops."""

    def __init__(self, handler: InferenceHandler, max_seconds: float | None) -> None:
        self.handler, self._max_seconds = handler, max_seconds
        self.stream_limit = StreamLimit(handler.limits.max_streams, "--max-streams")
        """A transport acquires it before it accepts a stream."""
        self._sessions: set[Session] = set()
        self._is_draining = False

    async def serve(self, transport: Transport) -> None:
        """Run a session on this connection, until it ends."""
        session, timer = Session(self.handler, transport), None
        if self._is_draining:
            session.drain()
        elif self._max_seconds:  # Jitter, or sessions that began together would end together.
            age = self._max_seconds * random.uniform(0.8, 1)
            timer = asyncio.get_running_loop().call_later(age, session.drain)
        self._sessions.add(session)
        try:
            with self.handler.metrics.streams.track_inprogress():
                await session.run()
        finally:
            if timer:
                timer.cancel()
            self._sessions.remove(session)

    async def drain(self, seconds: float) -> None:
        """Give every caller its agents, and wait up to `seconds` for them to hang up."""
        self._is_draining = True
        for session in self._sessions:
            session.drain()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._sessions:
                    await asyncio.sleep(0.02)
