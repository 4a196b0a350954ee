"""Streams from their first message to their last, over gRPC or a WebSocket."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from rollcast.serving.handler import InferenceHandler
from rollcast.serving.stream import Codec, Stream


class Transport(NamedTuple):
    """A transport. `receive` gives something other than bytes once the caller has gone."""

    receive: Callable[[], Awaitable[Any]]
    send: Callable[[bytes], Awaitable[None]]
    codec: Codec


class SessionManager:
    def __init__(self, actor: InferenceHandler, max_seconds: float | None) -> None:
        self.is_draining = False
        self._actor, self._max_seconds = actor, max_seconds
        self._open: set[_Conversation] = set()

    async def hold(self, line: Transport) -> None:
        conversation = _Conversation(self._actor, line)
        self._open.add(conversation)
        self._actor.metrics.streams += 1
        timer = None
        if self.is_draining:
            conversation.hand_over()
        elif self._max_seconds:  # Spread out, so that streams that began together do not end so.
            age = self._max_seconds * random.uniform(0.8, 1)
            timer = asyncio.get_running_loop().call_later(age, conversation.hand_over)
        try:
            await conversation.run()
        finally:
            if timer:
                timer.cancel()
            self._open.remove(conversation)
            self._actor.metrics.streams -= 1

    async def drain(self, seconds: float) -> None:
        """Give every caller its agents, and wait for them to hang up."""
        self.is_draining = True
        for conversation in self._open:
            conversation.hand_over()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._open:
                    await asyncio.sleep(0.02)


class _Conversation:
    def __init__(self, actor: InferenceHandler, line: Transport) -> None:
        self._line, self._stream = line, Stream(actor, line.codec)
        self._is_answering = self._must_end = False
        self._farewell: asyncio.Task[None] | None = None

    async def run(self) -> None:
        receive, send, _ = self._line
        try:
            while isinstance(message := await receive(), bytes) and not self._farewell:
                self._is_answering = True
                await send(await self._stream.respond(message))
                del message  # It may be large, and the next may be long in coming.
                self._is_answering = False
                if self._must_end:
                    self.hand_over()
            if self._farewell:
                await self._farewell
                if isinstance(message, bytes):
                    # The farewell answers it. Hanging up first could lose that on its way.
                    await receive()
        finally:
            self._stream.close()

    def hand_over(self) -> None:
        """At once if the stream is idle, and otherwise after the answer that is under way."""
        self._must_end = True
        if not (self._is_answering or self._farewell):
            self._farewell = asyncio.create_task(self._say_farewell())

    async def _say_farewell(self) -> None:
        response = self._stream.farewell()
        with suppress(Exception):  # The caller has gone, which `run` is about to find.
            await self._line.send(response)
