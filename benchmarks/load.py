"""A fixed number of ready-made messages against a server on loopback."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import grpc
import psutil
import uvloop

from benchmarks.common import running

_WARM_UP_MESSAGES = 5


class Target(NamedTuple):
    address: str
    process: psutil.Process
    unary: str = "/rollcast.v1.PolicyService/Act"
    stream: str = "/rollcast.v1.PolicyService/ActStream"

    def cpu_seconds(self) -> float:
        family = [self.process, *self.process.children(recursive=True)]
        # Linux's clock for a process's CPU time. psutil counts only hundredths of a second.
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in family)


class Load(NamedTuple):
    policy: str
    agents: int
    callers: int
    messages: int
    streamed: bool = True
    sampled: bool = False
    hertz: float | None = None


class Measured(NamedTuple):
    actions_a_second: float
    cpu_an_action: float
    latencies: list[float]
    last_response: bytes


@contextmanager
def started(command: list) -> Iterator[Target]:
    with running(command) as (process, addresses):
        yield Target(addresses["grpc"], process)


def measure(target: Target, load: Load, message: bytes) -> Measured:
    return uvloop.run(_measure(target, load, message))


async def _measure(target: Target, load: Load, message: bytes) -> Measured:
    async with grpc.aio.insecure_channel(target.address) as channel:
        callers = [_Caller(channel, target, load) for _ in range(load.callers)]
        await asyncio.gather(*(caller.send(message, _WARM_UP_MESSAGES) for caller in callers))
        each = load.messages // load.callers
        cpu_before, began = target.cpu_seconds(), time.perf_counter()
        latencies = await asyncio.gather(*(caller.send(message, each) for caller in callers))
        seconds, cpu = time.perf_counter() - began, target.cpu_seconds() - cpu_before
    actions = each * load.callers * load.agents
    every = [latency for each_callers in latencies for latency in each_callers]
    return Measured(actions / seconds, cpu / actions, every, callers[0].last_response)


class _Caller:
    def __init__(self, channel: grpc.aio.Channel, target: Target, load: Load) -> None:
        self._hertz = load.hertz
        self._unary = channel.unary_unary(target.unary)
        self._stream = channel.stream_stream(target.stream)() if load.streamed else None
        self.last_response = b""

    async def send(self, message: bytes, count: int) -> list[float]:
        latencies, first = [], time.perf_counter()
        for tick in range(count):
            if self._hertz:
                await asyncio.sleep(first + tick / self._hertz - time.perf_counter())
            sent = time.perf_counter()
            if self._stream:
                await self._stream.write(message)
                self.last_response = await self._stream.read()
            else:
                self.last_response = await self._unary(message)
            latencies.append(time.perf_counter() - sent)
        return latencies
