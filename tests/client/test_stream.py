import asyncio
import socket
from contextlib import closing

import pytest

from rollcast_client.replicas import Replicas
from rollcast_client.stream import AsyncStream, Stream
from rollcast_client.v1 import policy_pb2 as pb


@pytest.fixture(params=["", "ws://"])
def silent_address(request):
    """A port that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"{request.param}127.0.0.1:{listener.getsockname()[1]}"


def test_a_blocking_stream_times_out(silent_address):
    (replica,) = Replicas(silent_address, None, False, is_async=False).all
    with closing(replica):
        stream = Stream(replica)
        stream.send(pb.ActRequest())
        assert stream.receive(0.05) is None


def test_an_asyncio_stream_times_out_even_while_it_is_writing(silent_address):
    async def exchange():
        (replica,) = Replicas(silent_address, None, False, is_async=True).all
        try:
            stream = AsyncStream(replica)
            stream.send(pb.ActRequest())
            return await stream.receive(0.05)
        finally:
            await replica.close_async()

    assert asyncio.run(exchange()) is None
