"""grpc.aio doing nothing: the floor for any Python server. It prints its address."""

import json

import grpc
import uvloop


async def unary(request: bytes, context: grpc.aio.ServicerContext) -> bytes:
    return b""


async def stream(requests: object, context: grpc.aio.ServicerContext) -> None:
    while await context.read() is not grpc.aio.EOF:
        await context.write(b"")


async def main() -> None:
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
    methods = {
        "Act": grpc.unary_unary_rpc_method_handler(unary),
        "ActStream": grpc.stream_stream_rpc_method_handler(stream),
    }
    server.add_registered_method_handlers("rollcast.v1.PolicyService", methods)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(json.dumps({"grpc": f"127.0.0.1:{port}"}), flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(main())
