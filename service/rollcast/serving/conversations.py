"""Streams from their first message to their last, over gRPC or a WebSocket."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from rollcast.errors import RollcastError, UnavailableError
from rollcast.serving.actor import Actor
from rollcast.serving.stream import Stream
from rollcast.v1 import policy_pb2 as pb

_MOVE_ON = UnavailableError(
    "The server is draining this stream. Open another, and send the state in `draining`."
)


class Line(NamedTuple):
    """A transport. `receive` gives something other than a message once the caller has gone."""

    receive: Callable[[], Awaitable[Any]]
    parse: Callable[[bytes], pb.ActRequest]
    send: Callable[[pb.ActResponse], Awaitable[None]]


class Conversations:
    def __init__(self, actor: Actor, max_seconds: float | None) -> None:
        self.is_draining = False
        self._actor, self._max_seconds = actor, max_seconds
        self._open: set[_Conversation] = set()

    async def hold(self, line: Line) -> None:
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
    def __init__(self, actor: Actor, line: Line) -> None:
        self._actor, self._line = actor, line
        self._stream = Stream(actor)
        self._is_answering = self._must_end = False
        self._farewell: asyncio.Task[None] | None = None

    async def run(self) -> None:
        receive, parse, send = self._line
        try:
            while isinstance(message := await receive(), bytes) and not self._farewell:
                self._is_answering, request = True, None
                try:
                    request = parse(message)
                    del message  # It may be large, and so may the request.
                    response = await self._stream.act(request)
                except Exception as error:
                    response = _refusal(self._actor.refuse(error), request.tick if request else 0)
                del request
                await send(response)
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
        response = _refusal(_MOVE_ON, 0)
        response.draining.CopyFrom(self._stream.give_up_agents())
        with suppress(Exception):  # The caller has gone, which `run` is about to find.
            await self._line.send(response)


def _refusal(error: RollcastError, tick: int) -> pb.ActResponse:
    problem = pb.Error(code=error.grpc_code, message=str(error), field=error.field)
    return pb.ActResponse(tick=tick, error=problem)
