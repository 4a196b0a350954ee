"""The Python client's rewards, versions and forced moves, as a real server counts them."""

# ruff: noqa: F811

import asyncio

import numpy as np
import pytest

from rollcast import AsyncClient, Client
from rollcast.errors import InvalidInputError, UnavailableError
from rollcast_client import remote
from rollcast_client.grpc_replica import GrpcReplica
from rollcast_client.v1 import policy_pb2 as pb
from tests.client.test_crowds import answered
from tests.engines.python.test_python_faults import frozen, relay  # noqa: F401
from tests.engines.test_rewards import counter
from tests.support import policies
from tests.support.messages import ones
from tests.support.processes import wait_for

OVERLOADED = pb.Error(code="RESOURCE_EXHAUSTED", reason="OVERLOADED")


@pytest.fixture
def totals(server):
    """Gives the episodes, and the sums of their positive and negative returns, in this test."""
    return counter(server, "adder")


@pytest.fixture(scope="module")
def versions(server):
    """Two versions of the policy "split", whose states differ in width."""
    files = policies.adder(), policies.adder(gain=2, memory=8)
    return [server.upload("split", file) for file in files]


def point(server, **alias):
    server.http.put("/policies/split/aliases/latest", json=alias).raise_for_status()


@pytest.fixture
def grpc_client(server):
    with Client(server.grpc) as connected:
        yield connected


def test_an_episode_ends_at_a_reset_flag_a_reset_a_reseed_or_a_leave(client, totals, caplog):
    with client.agents("adder", 5, seed=0) as crowd:
        crowd.act(ones(5), rewards=1000)  # There has been no action to reward.
        crowd.act(ones(5), rewards=[1, 2, 4, -8, 16])
        crowd.reset(ids=[1], rewards=[0.5])
        crowd.reset(ids=[2], seed=1, rewards=0.25)
        crowd.leave([3], rewards=[-32])
        crowd.act(ones(4), rewards=[64, 128, 256, 512], reset=[True, False, False, False])
        assert totals() == [4, 65 + 130.5 + 260.25, 40]
    assert totals()[0] == 4  # The episodes that `close` cut short do not count.
    assert not caplog.records


@pytest.mark.parametrize("seed", [None, 7])
def test_an_agents_last_episode_counts_when_its_client_closes(address, totals, seed):
    with Client(address) as client:
        agent = client.agent("adder")
        for steps in (3, 1, 2):
            for step in range(steps):
                agent.act([1.0], reward=1 if step else None)
            agent.reset(reward=10, seed=seed)
    assert totals() == [3, 33, 0]


def test_close_waits_for_a_submission_and_counts_what_it_left_over(client, totals, caplog):
    crowd = client.agents("adder", 3)
    crowd.act(ones(3))
    crowd.submit([[1], [np.nan], [np.nan]], rewards=[1, 2, 4], skip_invalid=True)
    crowd.poll()
    crowd.leave([1, 0], rewards=[8, 16])
    crowd.submit(ones(1), rewards=[32], reset=[True])
    crowd.close()
    assert totals() == [3, 63, 0]
    assert not caplog.records


@pytest.mark.parametrize("how", ["with", "close", "client"])
def test_asyncio_agents_count_their_last_episodes(address, totals, how, caplog):
    async def play():
        async with AsyncClient(address) as client:
            agent = await client.agent("adder")
            await agent.act([1.0])
            await agent.act([1.0], reward=2)
            agent.reset(reward=3)
            if how == "close":
                agent.close()
            elif how == "with":
                async with agent:
                    pass
                assert totals() == [1, 5, 0]

    asyncio.run(play())
    assert totals() == [1, 5, 0]
    assert not caplog.records


def test_close_gives_up_on_a_silent_server_and_says_so(server, client, monkeypatch, caplog):
    monkeypatch.setattr(remote, "_MAX_CLOSE_SECONDS", 0.05)
    crowd = client.agents("adder", 2)
    crowd.act(ones(2))
    crowd.reset(rewards=1)
    with frozen(server):
        crowd.close()
    assert "The returns of 2 episodes may not be counted" in caplog.text


def test_replaced_dropped_skipped_and_refused_submissions_keep_their_rewards(client, totals):
    crowd = client.agents("adder", 1)
    crowd.act(ones(1))
    crowd.submit(ones(1), rewards=[1])
    crowd.submit([[np.nan]], rewards=[2], skip_invalid=True)
    answered(crowd)
    crowd.submit([[np.nan]], rewards=[4])
    with pytest.raises(InvalidInputError):
        answered(crowd)
    crowd.submit(ones(1), rewards=[8])
    crowd.reset()
    crowd.act([[np.nan]], rewards=[16], skip_invalid=True)
    assert totals() == [0, 0, 0]
    crowd.act(ones(1), rewards=[32])
    assert totals() == [1, 63, 0]


@pytest.mark.parametrize("seed", [None, 7])
def test_an_act_that_is_refused_can_be_repeated(client, totals, seed):
    agent = client.agent("adder")
    agent.act([1.0])
    agent.reset(reward=1, seed=seed)
    with pytest.raises(InvalidInputError):
        agent.act([np.nan], reward=2)
    agent.act([1.0], reward=2)
    assert totals() == [1, 3, 0]


def test_an_act_that_times_out_but_is_answered_can_be_repeated(server, client, totals):
    crowd = client.agents("adder", 1, keep_state=False)
    crowd.act(ones(1))
    with frozen(server), pytest.MonkeyPatch.context() as patch:
        patch.setattr(crowd, "_timeout", 0.05)
        with pytest.raises(UnavailableError):
            crowd.act(ones(1), rewards=[1])
    assert crowd.act(ones(1), rewards=[1]).tolist() == [[3]]
    crowd.act(ones(1), rewards=[2], reset=[True])
    assert totals() == [1, 3, 0]


@pytest.mark.parametrize("leaving", [[0], [0, 1]])
def test_an_agent_that_leaves_before_a_retry_counts_once(grpc_client, totals, relay, leaving):
    crowd = grpc_client.agents("adder", 2)
    crowd.act(ones(2))
    relay.faults.append(OVERLOADED)
    crowd.submit(ones(2), rewards=[1, 2])
    crowd.poll()
    crowd.leave(leaving, rewards=4)
    crowd.join([0])
    crowd.submit(ones(1), ids=[0])
    wait_for(lambda: crowd.poll() is not None and 0 in crowd.answer.ids, 60)
    assert crowd.actions.tolist() == ([[2], [1]] if len(crowd) == 2 else [[1]])
    crowd.act(ones(len(crowd)))
    assert totals() == ([1, 5, 0] if len(crowd) == 2 else [2, 11, 0])


def test_a_leave_that_misses_its_stream_is_logged(grpc_client, totals, relay, caplog):
    crowd = grpc_client.agents("adder", 2, keep_state=False)
    crowd.act(ones(2))
    crowd.leave([0], rewards=[1])
    relay.faults.append("drain")
    crowd.act(ones(1), rewards=[2], reset=[True])
    assert totals() == [1, 2, 0]
    assert "The returns of 1 episodes may not be counted" in caplog.text


def test_a_game_without_rewards_sends_none(grpc_client, monkeypatch):
    sent, stream = [], GrpcReplica.stream
    monkeypatch.setattr(
        GrpcReplica, "stream", lambda self, all: stream(self, (sent.append(r) or r for r in all))
    )
    with grpc_client.agents("adder", 2) as crowd:
        crowd.act(ones(2))
        crowd.leave([0])
        crowd.act(ones(1), reset=[True])
        crowd.reset()
    fields = [(request.leave, request.rewards, request.leave_rewards) for request in sent]
    assert fields == [([], [], []), ([0], [], [])]


@pytest.mark.parametrize("rewards", [[1, np.nan], [np.inf, 1], 1e39, [1], [[1], [1]], ["1", "2"]])
def test_bad_rewards_are_refused_at_the_call_and_change_nothing(grpc_client, rewards):
    for crowd in (grpc_client.agents("adder", 2), policies.load(policies.adder()).agents(2)):
        crowd.act(ones(2), rewards=[1, 2])
        calls = [(crowd.act, [ones(2)]), (crowd.submit, [ones(2)]), (crowd.leave, [[0, 1]])]
        for call, arguments in (*calls, (crowd.reset, [])):
            with pytest.raises(InvalidInputError) as refusal:
                call(*arguments, rewards=rewards)
            assert refusal.value.field == "rewards"
        assert crowd.act(ones(2)).tolist() == [[2], [2]]
        assert (crowd.versions, crowd.moved) == ([crowd.version] * 2, [])


def test_each_row_has_its_version_until_a_forced_move(server, client, versions, caplog):
    narrow, wide = versions
    gains = {narrow: 1, wide: 2}
    point(server, weights={narrow: 50, wide: 50})
    crowd = client.agents("split", 64)
    assert crowd.versions == []
    assert crowd.act(ones(64)).ravel().tolist() == [gains[each] for each in crowd.versions]
    assert set(crowd.versions) == {narrow, wide}
    crowd.submit(ones(64))
    crowd.poll()
    crowd.leave([0, 5])
    actions = answered(crowd)
    assert list(actions.values()) == [2 * gains[each] for each in crowd.versions]
    on_wide = [agent for agent, action in actions.items() if action == 4]

    point(server, version=narrow, force=True)
    assert crowd.act(ones(62)).ravel().tolist() == [1 if i in on_wide else 3 for i in crowd.ids]
    assert (crowd.moved, crowd.versions) == (on_wide, [narrow] * 62)
    assert f"{len(on_wide)} agents were forced onto another version" in caplog.text
    crowd.act(ones(62))
    assert crowd.moved == []


def test_one_agent_learns_of_a_forced_move(server, client, versions):
    old, new = versions
    point(server, version=new)
    agent = client.agent("split")
    assert (agent.act([1.0]).tolist(), agent.version, agent.moved) == ([2], new, False)
    point(server, version=old, force=True)
    assert (agent.act([1.0]).tolist(), agent.version, agent.moved) == ([1], old, True)
