"""POST /act and its WebSocket, for engines that have no HTTP/2."""

from contextlib import suppress
from functools import partial

from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect

from rollcast.api.http.auth import BEARER_PROTOCOL
from rollcast.api.http.converters import ActBody, read_request, write_response
from rollcast.api.http.request_body import documented_json, read_body
from rollcast.serving.handler import InferenceHandler
from rollcast.serving.sessions import SessionManager, Transport
from rollcast.serving.stream import Codec


def act_routes(actor: InferenceHandler, conversations: SessionManager) -> APIRouter:
    router, parse = APIRouter(tags=["act"]), partial(read_request, limits=actor.limits)

    @router.post("/act", openapi_extra=documented_json(ActBody))
    async def act(request: Request) -> Response:
        """Keeps nothing: send the returned `state` back. A WebSocket here keeps it for you."""
        try:
            asked = parse(await read_body(request, actor.limits, "max_message_bytes"))
            return Response(
                write_response((await actor.act(asked)).response), media_type="application/json"
            )
        except Exception as error:
            raise actor.refuse(error) from None

    @router.websocket("/act")
    async def act_stream(socket: WebSocket) -> None:
        async def receive() -> bytes | None:
            message = await socket.receive()
            text: str | None = message.get("text")
            return message.get("bytes") if text is None else text.encode()

        async def send(message: bytes) -> None:
            await socket.send_text(message.decode())

        offers_token = BEARER_PROTOCOL in socket.scope["subprotocols"]
        await socket.accept(BEARER_PROTOCOL if offers_token else None)
        with suppress(WebSocketDisconnect):
            await conversations.hold(Transport(receive, send, Codec(parse, write_response)))

    return router
