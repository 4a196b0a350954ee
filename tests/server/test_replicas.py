import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import grpc
import pytest

from rollcast import AsyncClient, Client, RollcastError
from rollcast_client.v1 import policy_pb2 as pb
from rollcast_client.v1.policy_pb2_grpc import PolicyServiceStub
from tests.support import policies
from tests.support.messages import RawStream, actions, ones, request
from tests.support.processes import Server, free_port, wait_for

ADDER = policies.load(policies.adder())
SAMPLED = {"seed": 4, "mode": "sample"}


@pytest.fixture
def start(tmp_path):
    """Starts another replica on the same store."""
    files = policies.saved(tmp_path, adder=policies.adder(), vast=policies.adder(memory=4096))
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(Server.acting(tmp_path / "data", *files, *flags))


def holder(replicas):
    (found,) = (each for each in replicas if each.metric("rollcast_act_streams"))
    return found


def test_an_agent_acts_alike_alone_in_a_vector_between_replicas_and_on_a_moved_stream(start):
    replicas, steps = [start(), start()], range(8)
    alone = ADDER.agent(agent_id=2, **SAMPLED)
    expected = [alone.act([1.0])[0] for _ in steps]

    stubs, state, unary = (
        [PolicyServiceStub(grpc.insecure_channel(r.grpc)) for r in replicas],
        None,
        [],
    )
    for step in steps:
        asked = request("adder", ones(3), state=state, seed=[4], mode=pb.MODE_SAMPLE)
        state = (response := stubs[step % 2].Act(asked)).state
        unary.append(actions(response)[2])

    with Client([replica.grpc for replica in replicas]) as client:
        npcs = client.agents("adder", 1000, keep_state=False, **SAMPLED)
        streamed = [npcs.act(ones(1000))[2, 0] for _ in steps[:4]]
        assert holder(replicas).stop(signal.SIGTERM) == 0
        streamed += [npcs.act(ones(1000))[2, 0] for _ in steps[4:]]
    assert unary == streamed == expected


def test_a_paused_game_gets_a_large_state_back_and_outlives_its_only_server(start):
    port = free_port()
    server = start("--grpc-port", port)
    with Client(server.grpc) as client:
        npcs = client.agents("vast", 1000)  # 16 MB, far more than gRPC buffers unread.
        npcs.act(ones(1000))
        npcs.leave([0, 1])
        npcs.join([1])
        server.stop(signal.SIGTERM)
        start("--grpc-port", port)
        assert npcs.act(ones(999)).ravel().tolist() == [2] * 998 + [1]


def test_a_draining_stream_gets_the_agents_of_every_policy_unasked(start):
    server = start()
    with RawStream(PolicyServiceStub(grpc.insecure_channel(server.grpc))) as stream:
        stream(request("adder", ones(2), agent_ids=[9, 5]))
        stream(request("vast@latest", ones()))
        server.process.terminate()
        last = next(stream.responses)
        assert server.http.get("/readyz").status_code == 503
    assert last.error.code == "UNAVAILABLE"
    assert [(a.policy, a.agent_ids, a.state.shape[0]) for a in last.draining.agents] == [
        ("adder", [5, 9], 2),
        ("vast", [0], 1),
    ]


def test_agents_that_keep_their_state_survive_a_killed_server_and_others_are_told(start):
    first, port = start(), free_port()
    with Client([first.grpc, f"127.0.0.1:{port}"]) as client:
        kept, lost = (client.agent("adder", keep_state=keep) for keep in (True, False))
        assert kept.act([1.0]) == lost.act([1.0]) == 1
        start("--grpc-port", port)
        first.stop(signal.SIGKILL)
        assert kept.act([1.0]) == 2
        for _ in range(2):
            with pytest.raises(RollcastError, match=r"Call reset\(\)"):
                lost.act([1.0])
        lost.reset()
        assert lost.act([1.0]) == 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("transport", ["grpc", "ws"])
def test_busy_asyncio_games_lose_nothing_when_a_replica_goes(start, how, transport):
    replicas = [start(), start()]

    async def play(client, going):
        agent = await client.agent("adder", keep_state=how == signal.SIGKILL)
        total = after = 0
        while (after := after + going.done()) < 5:
            assert await agent.act([1.0]) == (total := total + 1)

    async def match():
        async with AsyncClient([getattr(replica, transport) for replica in replicas]) as client:
            going = asyncio.ensure_future(asyncio.to_thread(stop_when_busy))
            await asyncio.gather(going, *(play(client, going) for _ in range(16)))

    def stop_when_busy():
        wait_for(lambda: replicas[0].metric("rollcast_act_seconds_count") > 200)
        replicas[0].stop(how)

    asyncio.run(match())


def test_a_paused_game_on_a_websocket_gets_its_agents_from_a_replica_that_stops(start):
    replicas = [start(), start()]
    with Client([replica.ws for replica in replicas]) as client:
        agent = client.agent("adder", keep_state=False)
        assert agent.act([1.0]) == 1
        assert holder(replicas).stop(signal.SIGTERM) == 0
        assert agent.act([1.0]) == 2


def test_a_new_replica_gets_traffic_from_long_lived_streams(start):
    ageing, port, done = ["--max-connection-seconds", 0.2], free_port(), Event()
    with (
        Client([start(*ageing).grpc, f"127.0.0.1:{port}"]) as client,
        ThreadPoolExecutor() as games,
    ):

        def play():
            agent, total = client.agent("adder", keep_state=False), 0
            while not done.wait(0.002):
                assert agent.act([1.0]) == (total := total + 1)

        running = [games.submit(play) for _ in range(4)]
        try:
            new = start("--grpc-port", port, *ageing)
            wait_for(lambda: new.metric("rollcast_act_seconds_count") > 1000, 60)
        finally:
            done.set()
        assert [game.exception() for game in running] == [None] * 4


def test_several_processes_share_one_port_and_one_page_of_metrics(start):
    server = start("--processes", 2)
    for _ in range(30):
        with Client(server.grpc) as client:
            assert client.agent("adder").act([1.0]) == 1
    wait_for(lambda: server.metric("rollcast_act_seconds_count") == 30)
    assert 0 < server.metric("rollcast_act_seconds_count", process="1") < 30
    child = server.descendant("spawn_main")
    assert (server.stop(signal.SIGTERM), child.is_running()) == (0, False)


def test_uploading_and_rolling_back_under_load_fails_no_call(start, tmp_path):
    done, gains = Event(), {ADDER.version: 1}
    replicas = [start(), start()]
    with (
        Server(tmp_path / "data", "--workers", 0) as front,
        Client([replica.grpc for replica in replicas]) as client,
        ThreadPoolExecutor() as games,
    ):
        agents = [client.agent("adder") for _ in range(4)]

        def play(agent):
            while not done.is_set():
                agent.reset()
                episode = [(agent.act([1.0])[0], agent.version) for _ in range(20)]
                version = episode[0][1]
                assert episode == [(gains[version] * step, version) for step in range(1, 21)]

        def everyone_is_on(version):
            return wait_for(lambda: {agent.version for agent in agents} == {version}, 60)

        running = [games.submit(play, agent) for agent in agents]
        try:
            for gain in (2, 3):
                data = policies.adder(gain=gain, memory=gain)
                gains[policies.load(data).version] = gain
                everyone_is_on(front.upload("adder", data))
                front.http.put("/policies/adder/aliases/latest", json={"version": ADDER.version})
                everyone_is_on(ADDER.version)
        finally:
            done.set()
        assert [game.exception() for game in running] == [None] * 4
