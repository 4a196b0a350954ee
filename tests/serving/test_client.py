import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rollcast import Client, Policy, RollcastError
from tests.support import policies
from tests.support.processes import Server


def test_a_remote_agent_acts_as_a_local_one_through_resets(client):
    screens = np.random.default_rng(0).integers(256, size=(12, 210, 160, 3), dtype=np.uint8)
    options = {"seed": 3, "agent_id": 8, "outputs": ["value", "probabilities", "log_probability"]}
    remote, local = (
        client.agent("atari", **options),
        policies.load(policies.atari()).agent(**options),
    )
    for step, screen in enumerate(screens):
        for agent in (remote, local) if step in (4, 8) else ():
            agent.reset(seed=None if step == 4 else 9)
        assert remote.act(screen) == local.act(screen)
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


def test_a_lost_server_is_reported_and_memory_is_not_silently_reset(tmp_path):
    with (
        Server(tmp_path, policies.CARTPOLE, "--workers", 0) as server,
        Client(server.grpc) as client,
    ):
        agent = client.agent("cartpole")
        agent.act(np.zeros(4))
        server.stop()
        with pytest.raises(RollcastError, match=server.grpc):
            agent.act(np.zeros(4))
        with pytest.raises(RollcastError, match=r"Call reset\(\)"):
            agent.act(np.zeros(4))


def test_the_client_imports_nothing_heavy():
    code = "import sys; from rollcast import Client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "onnx", "onnxruntime", "gymnasium", "torch"} & set(loaded)
