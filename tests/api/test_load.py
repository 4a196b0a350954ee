import asyncio
import random
from collections import Counter

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rollcast_client.v1.policy_pb2_grpc import PolicyServiceStub
from tests.support import policies
from tests.support.messages import BytesStub, RawStream, actions, ones, request
from tests.support.processes import Server, wait_for


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    files = policies.saved(
        folder, slow=policies.slow(), echo=policies.echo(), adder=policies.adder()
    )
    limits = ["--max-wait-seconds", 0.5, "--max-message-bytes", 100_000]
    with Server.acting(folder, *files, *limits) as running:
        yield running


def choosing(policy, action, rows=1):
    return request(policy, np.eye(4, dtype=np.float32)[[action] * rows])


def test_good_malformed_and_abandoned_calls_do_not_disturb_each_other(server):
    draw = random.Random(0)

    async def call(stub, kind, action, policy):
        message = choosing(policy, action).SerializeToString()
        if kind == "good":
            return actions(await stub.Act(message)) == [action]
        if kind == "cancelled":
            started = stub.Act(message)
            await asyncio.sleep(0.001)
            return started.cancel() or True
        broken = {"expired": message, "cut": message[:-3], "nan": message[:-4] + b"\xff" * 4}[kind]
        try:
            return (
                await stub.Act(broken, timeout=0.002 if kind == "expired" else None)
                and kind == "expired"
            )
        except grpc.RpcError as error:
            return error.code().name == (
                "DEADLINE_EXCEEDED" if kind == "expired" else "INVALID_ARGUMENT"
            )

    async def caller(stub):
        kinds, names = (
            ["good", "good", "cancelled", "expired", "cut", "nan"],
            ["echo"] * 30 + ["slow"],
        )
        plan = [(draw.choice(kinds), draw.randrange(4), draw.choice(names)) for _ in range(150)]
        return [each for each in plan if not await call(stub, *each)]

    async def callers():
        async with grpc.aio.insecure_channel(server.grpc) as channel:
            return await asyncio.gather(*(caller(BytesStub(channel)) for _ in range(8)))

    assert asyncio.run(callers()) == [[]] * 8
    assert server.metric("rollcast_act_errors_total", code="INTERNAL") == 0


@pytest.mark.parametrize(
    ("message", "complaint"),
    [(b"\xff\xff", "not an ActRequest"), (bytes(100_001), "--max-message-bytes"), (b"", "name")],
    ids=["garbage", "too large", "empty"],
)
def test_bytes_that_are_no_request_cost_a_stream_none_of_its_agents(channel, message, complaint):
    good = request("adder", ones()).SerializeToString()
    with RawStream(BytesStub(channel)) as stream:
        stream(good)
        assert complaint in stream(message).error.message
        assert actions(stream(good)) == [2]


def test_a_slow_policy_holds_up_neither_another_nor_the_health_check(server, channel, stub):
    slow = stub.Act.future(choosing("slow", 1, rows=150))
    wait_for(lambda: server.metric("rollcast_act_batch_rows_sum", policy="slow") >= 150)
    for _ in range(20):
        assert actions(stub.Act(choosing("echo", 2))) == [2]
        health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert not slow.done()
    assert actions(slow.result()) == [1] * 150


def test_far_past_its_capacity_the_server_sheds_calls_and_then_recovers(server, stub):
    process = psutil.Process(server.process.pid)
    before, endings = process.memory_info().rss, []

    async def call(stub):
        try:
            endings.append(actions(await stub.Act(choosing("slow", 3)))[0])
        except grpc.RpcError as error:
            endings.append((error.code().name, "--max-wait-seconds" in error.details()))

    async def flood():
        async with grpc.aio.insecure_channel(server.grpc) as channel, asyncio.TaskGroup() as calls:
            for _ in range(150):
                for _ in range(10):
                    calls.create_task(call(PolicyServiceStub(channel)))
                await asyncio.sleep(0.01)

    asyncio.run(flood())
    counts = Counter(endings)
    assert counts.keys() == {3, ("RESOURCE_EXHAUSTED", True)}
    assert counts[3] < len(endings) / 2
    assert endings[-1] == 3  # Refusals do not wait in line.
    assert process.memory_info().rss - before < 100e6
    assert actions(stub.Act(choosing("slow", 0))) == [0]
