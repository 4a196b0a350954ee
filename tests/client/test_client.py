import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rollcast import AsyncClient, Client, HttpClient, Policy, RollcastError
from rollcast.errors import ConflictError
from tests.support import policies
from tests.support.messages import ones
from tests.support.processes import free_port


def test_a_remote_agent_acts_as_a_local_one_through_resets(client):
    frames = np.random.default_rng(0).integers(256, size=(12, 210, 160, 3), dtype=np.uint8)
    options = {"seed": 3, "agent_id": 8, "outputs": ["value", "probabilities", "log_probability"]}
    remote, local = (
        client.agent("atari", **options),
        policies.load(policies.atari()).agent(**options),
    )
    for step, frame in enumerate(frames):
        for agent in (remote, local) if step in (4, 8) else ():
            agent.reset(seed=None if step == 4 else 9)
        assert remote.act(frame) == local.act(frame)
        np.testing.assert_equal(remote.outputs, local.outputs)


def test_callers_that_share_batches_each_get_their_own_answers(client):
    policy = Policy.load(policies.CARTPOLE)

    def agrees(seed):
        options = {"seed": seed, "mode": "sample" if seed % 2 else "greedy"}
        remote, local = (
            client.agents("cartpole", seed + 1, **options),
            policy.agents(seed + 1, **options),
        )
        ticks = np.random.default_rng(seed).normal(0, 0.05, (100, seed + 1, 4))
        return all((remote.act(tick) == local.act(tick)).all() for tick in ticks)

    with ThreadPoolExecutor(12) as threads:
        assert all(threads.map(agrees, range(12)))


def test_errors_are_rollcasts_own_and_the_agent_goes_on(client):
    with pytest.raises(RollcastError, match="no policy 'missing'"):
        client.agent("missing")
    agent = client.agent("adder")
    agent.act([1.0])
    with pytest.raises(RollcastError, match="NaN"):
        agent.act([np.nan])
    with pytest.raises(RollcastError, match="limit of 67,108,864"):
        agent.act(np.zeros(9_000_000))
    assert agent.act([1.0]) == [2]


def test_policies_are_listed_with_their_versions(client):
    assert client.policies()["cartpole"] == Policy.load(policies.CARTPOLE).version


def test_agents_join_and_leave_with_their_own_memory_and_seed(client):
    policy = policies.load(policies.adder())

    def alone(agent_id, seed, steps):
        agent = policy.agent(seed=seed, mode="sample", agent_id=agent_id)
        return [agent.act([1.0])[0] for _ in range(steps)][-1]

    options = {"seed": 1, "mode": "sample"}
    for agents in (client.agents("adder", 3, **options), policy.agents(3, **options)):
        agents.act(ones(3))
        agents.leave([0, 1])
        agents.join([70, 1], seed=[5, 6])
        agents.act(ones(3))
        agents.join([0])
        assert agents.ids == [2, 70, 1, 0]
        expected = [alone(2, 1, 3), alone(70, 5, 2), alone(1, 6, 2), alone(0, 1, 1)]
        assert agents.act(ones(4)).ravel().tolist() == expected
        with pytest.raises(RollcastError, match="distinct id"):
            agents.join([70])
        with pytest.raises(RollcastError, match="no agent 9"):
            agents.leave([9])


def test_a_policy_can_be_changed_during_a_match(server, client):
    server.upload("match", policies.adder(gain=1))
    agent = client.agent("match")
    agent.act([1.0])
    new = server.upload("match", policies.adder(gain=10))
    assert agent.act([1.0]) == 2
    agent.upgrade()
    assert (agent.act([1.0]), agent.act([1.0]), agent.version) == (10, 20, new)


@pytest.mark.parametrize("keep_state", [True, False])
def test_an_agent_goes_on_until_its_reset_after_an_upload_with_other_spaces(
    server, client, keep_state
):
    old = server.upload("respaced", policies.echo(4))
    agent = client.agent("respaced", keep_state=keep_state)
    agent.act([0, 0, 0, 9])
    new = server.upload("respaced", policies.echo(2))
    assert (agent.act([0, 0, 9, 0]), agent.version) == (2, old)
    agent.reset()
    assert (agent.act([0, 9]), agent.version) == (1, new)


def test_one_output_can_be_named_without_a_list(client):
    agent = client.agent("echo", outputs="value")
    agent.act([1, 2, 3, 4])
    assert agent.outputs == {"value": 10}


def test_the_asyncio_client_acts_as_the_other_does(address, client):
    async def play(seed):
        async with AsyncClient(address) as connected:
            assert await connected.policies() == client.policies()
            agent = await connected.agent("adder", seed=seed, mode="sample")
            with pytest.raises(RollcastError, match="NaN"):
                await agent.act([np.nan])
            return [(await agent.act([1.0]))[0] for _ in range(5)]

    async def play_together():
        return await asyncio.gather(*map(play, range(4)))

    agents = [client.agent("adder", seed=seed, mode="sample") for seed in range(4)]
    assert asyncio.run(play_together()) == [[a.act([1.0])[0] for _ in range(5)] for a in agents]


def test_an_asyncio_agent_refuses_a_second_act_and_goes_on_after_a_cancelled_one(address):
    async def play():
        async with AsyncClient(address) as connected:
            agent = await connected.agent("adder")
            await agent.act([1.0])
            first = asyncio.create_task(agent.act([10.0]))
            await asyncio.sleep(0)  # Lets it start.
            with pytest.raises(ConflictError, match="still waiting"):
                await agent.act([100.0])
            first.cancel()
            with pytest.raises(asyncio.CancelledError):
                await first
            return await agent.act([1.0])

    assert asyncio.run(play()) == [2]


@pytest.mark.parametrize("scheme", ["", "ws://"])
def test_a_server_that_is_not_there_is_named(scheme):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(RollcastError, match=f"No answer from Rollcast at .*{address}"):
        Client(scheme + address).policies()


def test_a_websockets_address_may_name_its_route_but_not_drop_tls(server):
    assert Client(f"{server.ws}/act").agent("adder").act([2.0]) == 2
    with pytest.raises(RollcastError, match="give a wss:// address"):
        Client(server.ws, tls=True)


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("from rollcast import Client", {"pydantic", "onnx", "onnxruntime", "gymnasium", "torch"}),
        ("from rollcast_client import *", {"rollcast"}),
        ("from rollcast_client import agents, types, validation", {"grpc", "google.protobuf"}),
        ("from rollcast_client import HttpClient, files", {"grpc", "google.protobuf", "numpy"}),
        ("import rollcast.errors", {"grpc", "google.protobuf", "numpy", "pydantic"}),
    ],
)
def test_an_import_loads_only_what_it_needs(statement, unwanted):
    code = f"import sys; {statement}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not unwanted & set(loaded)


def test_an_address_of_the_other_port_is_named_as_such(server):
    with pytest.raises(RollcastError, match="Give the gRPC port"):
        Client(server.url)
    with pytest.raises(RollcastError, match=r"^No answer from Rollcast at [ -~]+$"):
        HttpClient(server.grpc).job("0" * 24)


def test_a_job_takes_numpy_numbers_and_refuses_what_is_not_json(server):
    http = HttpClient(server.url)
    assert http.submit("cartpole", seed=np.int64(2))["spec"]["seed"] == 2
    with pytest.raises(RollcastError, match="fields are JSON"):
        http.submit("cartpole", seed={2})


@pytest.mark.parametrize("transport", ["grpc", "ws"])
def test_a_closed_client_and_its_agents_say_so(server, transport):
    with Client(getattr(server, transport)) as client:
        agent = client.agent("echo")
    for call in (client.policies, lambda: agent.act([0, 1, 0, 0])):
        with pytest.raises(RollcastError, match="client is closed"):
            call()


def test_the_http_port_without_its_scheme_gets_advice(server):
    address = server.url.removeprefix("http://")
    with Client(address) as client, pytest.raises(RollcastError, match="put ws:// before it"):
        client.policies()


def test_a_local_agent_takes_one_output_by_its_name():
    agent = Policy.load(policies.CARTPOLE).agent(outputs="value")
    agent.act([0, 0, 0, 0])
    assert list(agent.outputs) == ["value"]
