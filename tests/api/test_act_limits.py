"""Each limit on Act, tried just past its value, on a server whose memory is capped."""

import asyncio
import json
from collections import Counter
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from rollcast import AsyncClient, Client
from rollcast.errors import OverloadedError, TooLargeError
from rollcast_client.errors import from_http
from rollcast_client.replicas import Replicas
from rollcast_client.stream import Stream
from rollcast_client.v1 import policy_pb2 as pb
from tests.support import policies
from tests.support.caps import cap_memory
from tests.support.messages import ones, request
from tests.support.processes import ROLLCAST, Server, wait_for

pytestmark = pytest.mark.timeout(60, func_only=True)

MESSAGE_BYTES, AGENTS, STREAMS, STATE_BYTES = 16_000_000, 1000, 4, 36 * 1500


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    files = policies.saved(folder, adder=policies.adder(), slow=policies.slow())
    flags = ["--max-message-bytes", MESSAGE_BYTES, "--max-agents", AGENTS, "--max-streams", STREAMS]
    flags += ["--max-state-bytes", STATE_BYTES, "--max-wait-seconds", 0.2]
    with Server.acting(folder, *files, *flags) as running:
        cap_memory(running, 600e6)  # Each thread's stack counts as 8 MB.
        yield running


@pytest.fixture(params=["grpc", "ws"])
def address(request, server):
    wait_for(lambda: server.metric("rollcast_act_streams") == 0)
    return getattr(server, request.param)


def posted(server, body):
    problem = server.http.post("/act", content=body).json()
    return from_http(problem["status"], problem["detail"], None)


def test_a_message_one_byte_too_large(server, address):
    body = json.dumps({"policy": "adder", "observation": [1]}).encode()
    assert server.http.post("/act", content=body.ljust(MESSAGE_BYTES)).json()["actions"] == [[1]]
    error = posted(server, iter([body.ljust(MESSAGE_BYTES + 1)]))
    assert (type(error), "--max-message-bytes" in str(error)) == (TooLargeError, True)
    with connect(f"{server.ws}/act", proxy=None) as socket:
        socket.send(body.ljust(MESSAGE_BYTES + 1).decode())
        assert json.loads(socket.recv())["error"]["reason"] == "TOO_LARGE"
    with Client(address) as client, pytest.raises(TooLargeError, match="--max-message-bytes"):
        client.agent("adder").act(np.zeros(MESSAGE_BYTES // 8))


def test_a_message_that_grpc_itself_refuses(server):
    (replica,) = Replicas(server.grpc, None, False, is_async=False).all
    stream = Stream(replica)
    stream.send(pb.ActRequest(packed_reset=bytes(2 * MESSAGE_BYTES)))
    with pytest.raises(TooLargeError, match="--max-message-bytes"):
        raise stream.receive(60)
    replica.close()


def test_one_agent_too_many(address):
    with Client(address) as client:
        assert len(client.agents("adder", AGENTS).act(ones(AGENTS))) == AGENTS
        with pytest.raises(TooLargeError, match=r"1,001 is over .*--max-agents"):
            client.agents("adder", AGENTS + 1).act(ones(AGENTS + 1))


@pytest.mark.parametrize("rows", [AGENTS + 1, MESSAGE_BYTES // 4 - 20])
def test_json_with_too_many_agents(server, rows):
    body = b'{"policy": "adder", "observations": [' + b"[0]," * (rows - 1) + b"[0]]}"
    problem = server.http.post("/act", content=body).json()
    assert (problem["status"], "--max-agents" in problem["detail"]) == (422, True)
    with connect(f"{server.ws}/act", proxy=None) as socket:
        socket.send(body.decode())
        error = json.loads(socket.recv())["error"]
    assert (error["reason"], "--max-agents" in error["message"]) == ("TOO_LARGE", True)


def test_one_agents_state_too_much(address):
    with Client(address) as client:
        crowds = [client.agents("adder", count) for count in (1000, 500, 1)]
        assert [len(crowd.act(ones(len(crowd)))) for crowd in crowds[:2]] == [1000, 500]
        with pytest.raises(TooLargeError, match="--max-state-bytes"):
            crowds[2].act(ones())


def test_one_stream_too_many(server, address):
    async def act_in_asyncio():
        async with AsyncClient(address) as client:
            await (await client.agent("adder")).act([1.0])

    before = server.metric("rollcast_act_errors_total", code="RESOURCE_EXHAUSTED")
    with Client(address) as client:
        *agents, late = (client.agent("adder") for _ in range(STREAMS + 1))
        assert [agent.act([1.0]) for agent in agents] == [1] * STREAMS
        for act in (lambda: late.act([1.0]), lambda: asyncio.run(act_in_asyncio())):
            with pytest.raises(OverloadedError, match="--max-streams"):
                act()
        assert server.metric("rollcast_act_errors_total", code="RESOURCE_EXHAUSTED") == before + 2
        agents[0].close()
        wait_for(lambda: server.metric("rollcast_act_streams") < STREAMS)
        assert late.act([1.0]) == 1


def test_more_work_than_may_wait(server, address, stub):
    def waiting():
        return server.metric("rollcast_act_waiting_rows")

    crowd, one = np.zeros((200, 4), np.float32), {"policy": "slow", "observation": [0] * 4}
    with Client(address) as client:
        agent = client.agent("slow")
        calls = [stub.Act.future(request("slow", crowd[:100]))]
        while not waiting():
            calls.append(stub.Act.future(request("slow", crowd)))
        with pytest.raises(OverloadedError, match="--max-wait-seconds"):
            agent.act(crowd[0])
        assert type(posted(server, json.dumps(one))) is OverloadedError
        for call in calls:
            call.cancel()
    wait_for(lambda: not waiting())


def test_a_burst_of_calls_is_answered_or_refused_by_name_and_counted(server):
    async def call(act):
        try:
            return pb.ActResponse.FromString(await act(message)).version and "OK"
        except grpc.RpcError as error:
            return error.code().name

    async def burst():
        async with grpc.aio.insecure_channel(server.grpc) as channel:
            act = channel.unary_unary("/rollcast.v1.PolicyService/Act")
            return Counter(await asyncio.gather(*(call(act) for _ in range(3000))))

    message = request("adder", ones()).SerializeToString()
    before = server.metric("rollcast_act_errors_total")
    endings = asyncio.run(burst())
    assert endings["OK"] + endings["RESOURCE_EXHAUSTED"] == 3000, endings
    assert server.metric("rollcast_act_errors_total") - before == endings["RESOURCE_EXHAUSTED"]


def test_websockets_go_past_a_low_soft_limit_on_files_and_stop_short_of_the_hard_one(tmp_path):
    limited = ["sh", "-c", 'ulimit -Sn 64; ulimit -Hn 200; exec "$@"', "sh", *ROLLCAST]
    with (
        Server.acting(tmp_path, policies.CARTPOLE, command=limited) as server,
        ExitStack() as sockets,
    ):
        for _ in range(150):
            sockets.enter_context(connect(f"{server.ws}/act", proxy=None))
        with pytest.raises(InvalidStatus, match="429") as refusal:
            connect(f"{server.ws}/act", proxy=None)
        assert b"ulimit -n" in refusal.value.response.body
        assert server.http.get("/readyz").status_code == 200
        with Client(server.grpc) as client:
            assert client.agent("cartpole").act([0, 0, 0.1, 1]) == 1
