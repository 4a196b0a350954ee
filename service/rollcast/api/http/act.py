"""POST /act and its WebSocket, for engines that have no HTTP/2."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect

from rollcast.api.http.auth import BEARER_PROTOCOL
from rollcast.api.http.converters import ActBody, decode_request, encode_response
from rollcast.api.http.request_body import documented_json, read_body
from rollcast.serving.handler import InferenceHandler
from rollcast.serving.sessions import SessionManager, Transport


def act_routes(handler: InferenceHandler, sessions: SessionManager) -> APIRouter:
    """The routes at /act."""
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
            await sessions.serve(Transport(receive, send, decode_request, encode_response))

    return router
