"""The Python client beside a server that is slow, gone, old or at its limits."""

import asyncio
import os
import signal
import time
from contextlib import contextmanager
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest

from rollcast import AsyncClient, Client
from rollcast.errors import TooLargeError, UnavailableError
from rollcast_client import remote
from rollcast_client.grpc_replica import GrpcReplica
from rollcast_client.tensors import read_tensor, write_tensor
from rollcast_client.v1 import policy_pb2 as pb
from tests.client.test_crowds import answered
from tests.engines.scenario import TICKS, Scenario
from tests.engines.test_conformance import playing
from tests.support import policies
from tests.support.messages import ones
from tests.support.processes import Server, wait_for

ADDER = policies.load(policies.adder())
MAX_AGENTS = 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    files = policies.saved(folder, adder=policies.adder())
    limits = ["--max-agents", MAX_AGENTS, "--max-message-bytes", 100_000]
    with Server.acting(folder, *files, *limits) as running:
        yield running


@pytest.fixture(params=["grpc", "ws"])
def address(request, server):
    return getattr(server, request.param)


@pytest.fixture
def client(server):
    with Client(server.grpc) as connected:
        yield connected


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)  # Every thread has stopped.
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


class Relay:
    """Stands between the client and the real server. `faults` answer the next requests instead."""

    def __init__(self, stream):
        self._stream = stream
        self.faults, self.streams = [], 0
        self.is_first_release = False

    def stream(self, replica, requests):
        self.streams += 1
        forwarded, held = SimpleQueue(), {}
        responses = self._stream(replica, iter(forwarded.get, None))
        try:
            for request in requests:
                fault = self.faults.pop(0) if self.faults else None
                if isinstance(fault, Exception):
                    raise fault
                if fault == "drain":
                    yield self._drain(held)
                elif fault:
                    yield pb.ActResponse(error=fault)
                else:
                    yield self._forward(request, forwarded, responses, held)
        finally:
            forwarded.put(None)

    def _forward(self, request, forwarded, responses, held):
        if self.is_first_release:
            assert not request.packed_agent_ids
            assert not request.packed_reset
            if request.HasField("state"):
                is_empty = ~read_tensor(request.state).any(axis=1)
                assert not (is_empty & ~np.array(request.reset or False)).any()
        wants_state, request.return_state = request.return_state, True
        forwarded.put(request)
        response = next(responses)
        state = read_tensor(response.state)
        ids = request.agent_ids or np.frombuffer(request.packed_agent_ids, "<u8").tolist()
        held.update(zip(ids or range(len(state)), state, strict=True))
        if not wants_state:
            response.ClearField("state")
        response.reads_packed = not self.is_first_release
        return response

    @staticmethod
    def _drain(held):
        response = pb.ActResponse(error=pb.Error(code="UNAVAILABLE"))
        agents = response.draining.agents.add(policy="adder", agent_ids=held)
        write_tensor(agents.state, np.array(list(held.values())))
        return response


@pytest.fixture
def relay(monkeypatch):
    relay = Relay(GrpcReplica.stream)
    monkeypatch.setattr(GrpcReplica, "stream", lambda *arguments: relay.stream(*arguments))
    return relay


def test_an_act_that_times_out_keeps_the_memory_that_only_the_server_has(server, address):
    with Client(address) as client:
        crowd = client.agents("adder", 2, keep_state=False)
        crowd.act(ones(2))
        with frozen(server), pytest.MonkeyPatch.context() as patch:
            patch.setattr(crowd, "_timeout", 0.05)  # A busy machine needs longer for the rest.
            for observation in (10, 100):  # The second is never sent.
                with pytest.raises(UnavailableError, match="goes on waiting"):
                    crowd.act(observation * ones(2))
        assert (crowd.act(ones(2)).tolist(), crowd.memory_lost) == ([[12], [12]], [])


def test_an_act_that_is_cancelled_keeps_the_memory_that_only_the_server_has(server, address):
    async def play():
        async with AsyncClient(address) as client:
            agent = await client.agent("adder", keep_state=False)
            await agent.act([1.0])
            with frozen(server):
                for observation in (10.0, 100.0):
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(agent.act([observation]), 0.02)
            return await agent.act([1.0])

    assert asyncio.run(play()) == [12]


def test_late_agents_get_the_fallback_and_each_late_decision_counts_once(server, address):
    with Client(address) as client:
        crowd = client.agents("adder", 3)
        crowd.act(ones(3))
        with frozen(server):
            counts = []
            for ids in ([0, 1], [0], [0], [], []):
                crowd.submit(ones(len(ids)), ids=ids)
                assert crowd.poll() is None
                counts.append(crowd.late)
            assert counts == [0, 2, 3, 4, 4]
            assert crowd.actions.tolist() == [[1], [1], [1]]
            crowd.fallback = [-1]
            crowd.join([3])
            assert crowd.actions.tolist() == [[-1], [-1], [1], [-1]]
        assert [answered(crowd), answered(crowd)] == [{0: 2, 1: 2}, {0: 3}]
        assert (crowd.actions.tolist(), crowd.late) == ([[3], [2], [1], [-1]], 4)


def test_poll_leaves_a_silent_server_only_if_that_loses_no_memory(
    server, client, relay, monkeypatch
):
    kept, held = (client.agents("adder", 1, keep_state=keep) for keep in (True, False))
    for crowd in (kept, held):
        crowd.act(ones(1))
        crowd.submit(ones(1))
    monkeypatch.setattr(remote, "_MIN_SILENCE", 0.02)
    with frozen(server):
        wait_for(lambda: (kept.poll(), held.poll(), relay.streams > 2)[-1])
        monkeypatch.undo()
    assert answered(kept) == answered(held) == {0: 2}


def test_poll_gives_up_on_a_server_that_stays_silent_and_says_what_was_lost(
    server, client, monkeypatch
):
    crowd = client.agents("adder", 2, keep_state=False)
    crowd.act(ones(1), ids=[1])
    crowd.submit(ones(2))
    with frozen(server), monkeypatch.context() as patch:
        patch.setattr(remote, "_MAX_SILENCE", 0.02)
        patch.setattr(crowd, "_timeout", 0.02)
        assert wait_for(lambda: crowd.poll() or crowd.memory_lost) == [1]
    assert (answered(crowd), crowd.memory_lost) == ({0: 1, 1: 1}, [])


@pytest.mark.parametrize("transport", ["grpc", "ws"])
def test_poll_restarts_the_agents_whose_version_the_next_server_lacks(tmp_path, transport, caplog):
    def serving(gain):
        (folder := tmp_path / str(gain)).mkdir()
        return Server.acting(folder, *policies.saved(folder, adder=policies.adder(gain=gain)))

    with (
        serving(1) as first,
        serving(10) as second,
        Client([getattr(each, transport) for each in (first, second)]) as client,
    ):
        crowd = client.agents("adder", 3)
        gain = crowd.act(ones(3))[0, 0]
        old = first if gain == 1 else second
        old.process.kill()
        old.process.wait()
        crowd.reset(ids=[1])
        crowd.join([3])
        crowd.submit(ones(3), ids=[0, 1, 3])
        assert wait_for(lambda: (crowd.poll(), crowd.memory_lost)[1]) == [0]
        assert answered(crowd) == dict.fromkeys([0, 1, 3], 11 - gain)
        crowd.submit(ones(4))
        assert wait_for(lambda: (crowd.poll(), crowd.memory_lost)[1]) == [2]
        assert list(answered(crowd).values()) == [n * (11 - gain) for n in (2, 2, 1, 2)]
    assert "does not have their version" in caplog.text


def test_a_request_is_sent_again_after_faults_that_may_pass(client, relay, caplog):
    crowd = client.agents("adder", 2)
    crowd.act(ones(2))
    overloaded = pb.Error(code="RESOURCE_EXHAUSTED", reason="OVERLOADED", message="Too busy.")
    relay.faults += [overloaded, UnavailableError("Gone."), overloaded]
    crowd.submit(ones(2))
    crowd.poll()
    crowd.leave([0])
    crowd.join([0])
    crowd.submit(10 * ones(2))
    assert [answered(crowd), answered(crowd)] == [{1: 2}, {1: 12, 0: 10}]
    assert (relay.streams, caplog.messages) == (2, ["Too busy. Trying again."])


def test_the_pauses_between_attempts_double_up_to_two_seconds(client, relay, monkeypatch):
    crowd, now, sent_at = client.agents("adder", 1), [0.0], []
    monkeypatch.setattr(remote, "time", SimpleNamespace(monotonic=lambda: now[0]))
    relay.faults += [UnavailableError("Gone.")] * 9
    crowd.submit(ones(1))
    while len(sent_at) < 9:
        crowd.poll()
        if crowd._is_sent:
            sent_at.append(now[0])
            while crowd._is_sent:
                time.sleep(0.001)
                crowd.poll()
        now[0] += 0.001
    limits = np.minimum(0.05 * 2 ** np.arange(8), 2)
    assert (abs(np.diff(sent_at) - 0.75 * limits) <= 0.25 * limits + 0.002).all()


def test_only_the_agents_whose_memory_was_lost_must_be_reset_before_they_act(client, relay):
    crowd = client.agents("adder", 3, keep_state=False)
    crowd.act(ones(2), ids=[0, 1])
    relay.faults.append(UnavailableError("Gone."))
    assert (crowd.act(ones(1), ids=[2]).tolist(), crowd.memory_lost) == ([[1]], [0, 1])
    with pytest.raises(UnavailableError, match=r"Call reset\(\)"):
        crowd.act(ones(3))
    crowd.reset(ids=crowd.memory_lost)
    assert (crowd.act(ones(3)).tolist(), crowd.memory_lost) == ([[1], [1], [2]], [])


@pytest.mark.parametrize("is_first_release", [False, True])
def test_after_a_hand_over_each_agent_brings_its_state_when_it_next_decides(
    client, relay, is_first_release
):
    relay.is_first_release = is_first_release
    options = {"seed": 3, "mode": "sample"}
    crowds = [client.agents("adder", 3, keep_state=False, **options), ADDER.agents(3, **options)]
    for crowd in crowds:
        crowd.act(ones(3))
        crowd.join([3])
    relay.faults.append("drain")
    for ids in ([0], [3, 1, 0], [0, 2], [0, 1, 2, 3]):
        actions, expected = (crowd.act(ones(len(ids)), ids=ids) for crowd in crowds)
        assert actions.tolist() == expected.tolist()
    assert relay.streams == 2


def test_a_crowd_over_the_servers_limit_is_split_and_nobody_starves(client):
    crowd, served = client.agents("adder", 3 * MAX_AGENTS), []
    for _ in range(3):
        crowd.submit(ones(len(crowd)))
        served += answered(crowd)
    assert served == crowd.ids


def test_an_observation_over_the_servers_limit_is_raised_and_costs_no_answer(client):
    crowd = client.agents("adder", 2)
    crowd.submit(ones(1), ids=[0])
    crowd.submit(np.ones((1, 100_000)), ids=[1])
    assert answered(crowd) == {0: 1}
    with pytest.raises(TooLargeError, match="--max-message-bytes"):
        crowd.poll()
    assert crowd.act(ones(2)).tolist() == [[2], [1]]


def test_the_conformance_scenario_over_grpc(server, tmp_path):
    scenario = Scenario({"adder": ADDER}, 30, nans=True)
    with playing("python", server.grpc, scenario, tmp_path) as game:
        game.serve_everyone()
        with frozen(server):
            game.run_for(10)
        game.run_for(TICKS)
        game.serve_everyone()
        frames = game.frames[:]
    scenario.check(frames)
