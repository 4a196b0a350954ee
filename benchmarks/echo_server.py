"""grpc.aio and uvicorn doing nothing: the floor for a server on them. It prints its addresses."""

import json
import socket

import grpc
import uvicorn
import uvloop

from rollcast.utils.system import reuse_message_buffers


async def unary(request: bytes, context: grpc.aio.ServicerContext) -> bytes:
    return b""


async def stream(requests: object, context: grpc.aio.ServicerContext) -> None:
    while await context.read() is not grpc.aio.EOF:
        await context.write(b"")


async def websocket(scope, receive, send) -> None:
    await receive()
    await send({"type": "websocket.accept", "subprotocol": scope["subprotocols"][0]})
    while "bytes" in await receive():
        await send({"type": "websocket.send", "bytes": b""})


async def main() -> None:
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
    methods = {
        "Act": grpc.unary_unary_rpc_method_handler(unary),
        "ActStream": grpc.stream_stream_rpc_method_handler(stream),
    }
    server.add_registered_method_handlers("rollcast.v1.PolicyService", methods)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    listener = socket.create_server(("127.0.0.1", 0))
    http = f"http://127.0.0.1:{listener.getsockname()[1]}"
    print(json.dumps({"grpc": f"127.0.0.1:{port}", "http": http}), flush=True)
    options = {"ws": "websockets-sansio", "ws_per_message_deflate": False, "lifespan": "off"}
    await uvicorn.Server(uvicorn.Config(websocket, log_level="error", **options)).serve([listener])


if __name__ == "__main__":
    reuse_message_buffers()
    uvloop.run(main())
