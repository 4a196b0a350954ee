"""The routes at /act, for engines that have no HTTP/2."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from rollcast.api import protobuf
from rollcast.api.http.auth import BEARER_PROTOCOL
from rollcast.api.http.converters import ActBody, read_tick
from rollcast.api.http.json_codec import JsonCodec
from rollcast.api.http.problems import problem_response
from rollcast.api.http.request_body import documented_json, read_chunks
from rollcast.api.stream_decoder import StreamDecoder
from rollcast.errors import NotFoundError, OverloadedError
from rollcast.serving.handler import InferenceHandler
from rollcast.serving.sessions import SessionManager, StreamLimit, Transport
from rollcast_client.types import PROTOBUF_MEDIA_TYPE, PROTOBUF_PROTOCOL

_SPARE_FILES = 256  # Never taken by WebSockets, so that probes, gRPC and the store still work.


class ProtobufResponse(Response):
    """A message of policy.proto."""

    media_type = PROTOBUF_MEDIA_TYPE


def act_routes(handler: InferenceHandler, codec: JsonCodec) -> APIRouter:
    """The HTTP routes at /act."""
    router = APIRouter(tags=["act"])

    @router.post("/act", openapi_extra=documented_json(ActBody))
    async def act(request: Request) -> Response:
        """Get actions. Send the returned `state` back, or use the WebSocket, which keeps it."""
        try:
            asked = await codec.read(read_chunks(request, handler.limits, "max_message_bytes"))
            answer = codec.encode(await handler.infer(asked))
            body = answer if isinstance(answer, bytes) else await answer
            return Response(body, media_type="application/json")
        except Exception as error:
            raise handler.record_error(error) from None

    @router.get("/act", response_class=ProtobufResponse)
    async def describe_act(policy: str | None = None) -> Response:
        """A policy's `PolicyInfo`, or without one the `ListPoliciesResponse`, as protobuf."""
        cache = handler.cache
        found = (
            protobuf.policy_list(cache) if policy is None else protobuf.policy_info(cache, policy)
        )
        return ProtobufResponse((await found).SerializeToString())

    return router


class ActSocket:
    """Middleware that serves the WebSocket at /act. As a route, its messages would cost double."""

    def __init__(
        self, app: ASGIApp, sessions: SessionManager, codec: JsonCodec, open_files: int
    ) -> None:
        self._app, self._sessions, self._codec = app, sessions, codec
        spare = min(_SPARE_FILES, open_files // 4)
        self._file_limit = StreamLimit(
            open_files - spare, "raise `ulimit -n` to reach --max-streams"
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "websocket":
            await self._app(scope, receive, send)
            return
        await receive()
        with suppress(OSError):  # The caller has gone.
            try:
                if scope["path"] != "/act":
                    raise NotFoundError("The only WebSocket is at /act.")
                with self._sessions.stream_limit.acquire(), self._file_limit.acquire():
                    await self._serve(scope, receive, send)
            except (NotFoundError, OverloadedError) as error:
                refusal = problem_response(self._sessions.handler.record_error(error))
                await refusal(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        offered = scope["subprotocols"]
        chosen = next((p for p in (PROTOBUF_PROTOCOL, BEARER_PROTOCOL) if p in offered), None)
        await send({"type": "websocket.accept", "subprotocol": chosen})
        transport = _transport(receive, send, None if chosen == PROTOBUF_PROTOCOL else self._codec)
        # In a task of its own, waking it does not pass through every middleware's frame.
        await asyncio.create_task(self._sessions.serve(transport))


def _transport(receive: Receive, send: Send, json: JsonCodec | None) -> Transport:
    async def read() -> bytes | None:
        event = await receive()
        text: str | None = event.get("text")
        return event.get("bytes") if text is None else text.encode()

    def send_bytes(message: bytes) -> Awaitable[None]:
        return send({"type": "websocket.send", "bytes": message})

    def send_text(message: bytes) -> Awaitable[None]:
        return send({"type": "websocket.send", "text": message.decode()})

    if json is None:
        return Transport(
            read, send_bytes, StreamDecoder(), protobuf.encode_response, protobuf.read_tick
        )
    return Transport(read, send_text, json.decode, json.encode, read_tick)
