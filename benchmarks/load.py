"""Ready-made messages against a server on loopback, each sent once the last is answered."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import NamedTuple

import grpc
import psutil
import uvloop
from websockets.asyncio.client import connect

from benchmarks.common import running
from benchmarks.traffic import Load
from rollcast_client.v1 import policy_pb2 as pb

Exchange = Callable[[bytes], Awaitable[bytes]]


class Target(NamedTuple):
    """A server to measure, and the gRPC methods to call on it."""

    address: str
    process: psutil.Process
    http: str = ""
    unary: str = "/rollcast.v1.PolicyService/Act"
    stream: str = "/rollcast.v1.PolicyService/ActStream"

    def cpu_seconds(self) -> float:
        family = [self.process, *self.process.children(recursive=True)]
        # Linux's clock for a process's CPU time. psutil counts only hundredths of a second.
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in family)


class Measured(NamedTuple):
    """The figures of one run. Times are in seconds."""

    actions_per_second: float
    cpu_per_action: float
    latencies: list[float]
    responses: list[bytes]


@contextmanager
def started(command: list) -> Iterator[Target]:
    """Run a server for the length of the block."""
    with running(command) as (process, addresses):
        yield Target(addresses["grpc"], process, addresses["http"])


def measure(target: Target, load: Load, messages: list[list[bytes]]) -> Measured:
    """Send the messages, of which each caller has a list, and time them after a warm-up."""
    return uvloop.run(_measure(target, load, messages))


async def _measure(target: Target, load: Load, messages: list[list[bytes]]) -> Measured:
    async with AsyncExitStack() as stack:
        channel = await stack.enter_async_context(grpc.aio.insecure_channel(target.address))
        callers = [(await _open(target, load, channel, stack), own) for own in messages]
        await asyncio.gather(*(_send(call, own[: load.warm_up], load) for call, own in callers))
        cpu_before, began = target.cpu_seconds(), time.perf_counter()
        sent = await asyncio.gather(*(_send(c, own[load.warm_up :], load) for c, own in callers))
        seconds, cpu = time.perf_counter() - began, target.cpu_seconds() - cpu_before
    latencies, responses = zip(*(pair for each in sent for pair in each), strict=True)
    actions = len(latencies) * load.agents
    return Measured(actions / seconds, cpu / actions, list(latencies), list(responses))


async def _open(
    target: Target, load: Load, channel: grpc.aio.Channel, stack: AsyncExitStack
) -> Exchange:
    if load.transport == "unary":
        call = channel.unary_unary(target.unary)
        return _with_state(call) if "rollcast" in target.unary else call
    if load.transport == "websocket":
        url, protocols = f"ws{target.http.removeprefix('http')}/act", ["rollcast.v1.protobuf"]
        socket = await stack.enter_async_context(connect(url, subprotocols=protocols, proxy=None))
        write, read = socket.send, socket.recv
    else:
        stream = channel.stream_stream(target.stream)()
        write, read = stream.write, stream.read

    async def exchange(message: bytes) -> bytes:
        await write(message)
        return await read()

    return exchange


def _with_state(call: Exchange) -> Exchange:
    """Sends back the state that the last response held. Joined messages parse as one."""
    state = b""

    async def exchange(message: bytes) -> bytes:
        nonlocal state
        if response := await call(message + state):
            held = pb.ActResponse.FromString(response).state
            state = pb.ActRequest(state=held).SerializeToString()
        return response

    return exchange


async def _send(exchange: Exchange, messages: list[bytes], load: Load) -> list[tuple[float, bytes]]:
    """Each message's latency and response."""
    results, first = [], time.perf_counter()
    for tick, message in enumerate(messages):
        if load.hertz:
            await asyncio.sleep(first + tick / load.hertz - time.perf_counter())
        sent = time.perf_counter()
        response = await exchange(message)
        results.append((time.perf_counter() - sent, response))
    return results
