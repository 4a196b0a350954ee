"""The routes at /act, for engines that have no HTTP/2."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from rollcast.api import protobuf
from rollcast.api.http.auth import BEARER_PROTOCOL
from rollcast.api.http.converters import ActBody, decode_request, encode_response
from rollcast.api.http.request_body import documented_json, read_body
from rollcast.api.stream_decoder import StreamDecoder
from rollcast.serving.handler import InferenceHandler
from rollcast.serving.sessions import SessionManager, Transport
from rollcast_client.types import PROTOBUF_MEDIA_TYPE, PROTOBUF_PROTOCOL


class ProtobufResponse(Response):
    """A message of policy.proto."""

    media_type = PROTOBUF_MEDIA_TYPE


def act_routes(handler: InferenceHandler) -> APIRouter:
    """The HTTP routes at /act."""
    router = APIRouter(tags=["act"])

    @router.post("/act", openapi_extra=documented_json(ActBody))
    async def act(request: Request) -> Response:
        """Keeps nothing: send the returned `state` back. A WebSocket here keeps it for you."""
        try:
            body = await read_body(request, handler.limits, "max_message_bytes")
            response = await handler.infer(decode_request(body, handler.limits))
            return Response(encode_response(response), media_type="application/json")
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

    def __init__(self, app: ASGIApp, sessions: SessionManager) -> None:
        self._app, self._sessions = app, sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (scope["type"], scope["path"]) != ("websocket", "/act"):
            await self._app(scope, receive, send)
            return
        offered = scope["subprotocols"]
        chosen = next((p for p in (PROTOBUF_PROTOCOL, BEARER_PROTOCOL) if p in offered), None)
        await receive()
        with suppress(OSError):  # The caller has gone.
            await send({"type": "websocket.accept", "subprotocol": chosen})
            transport = _transport(receive, send, is_binary=chosen == PROTOBUF_PROTOCOL)
            # In a task of its own, waking it does not pass through every middleware's frame.
            await asyncio.create_task(self._sessions.serve(transport))


def _transport(receive: Receive, send: Send, *, is_binary: bool) -> Transport:
    async def read() -> bytes | None:
        event = await receive()
        text: str | None = event.get("text")
        return event.get("bytes") if text is None else text.encode()

    def send_bytes(message: bytes) -> Awaitable[None]:
        return send({"type": "websocket.send", "bytes": message})

    def send_text(message: bytes) -> Awaitable[None]:
        return send({"type": "websocket.send", "text": message.decode()})

    if is_binary:
        return Transport(read, send_bytes, StreamDecoder(), protobuf.encode_response)
    return Transport(read, send_text, decode_request, encode_response)
