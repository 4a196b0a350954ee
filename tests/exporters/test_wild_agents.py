"""Agents as their authors committed them, against a forward pass of their own code."""

import numpy as np
import pytest
import torch

from rollcast_exporters.checkpoint import open_checkpoint
from rollcast_exporters.nn.layers import state_dict
from tests.support.exporting import assumed, exported, returns
from tests.support.needs import listed_in

AGENTS = listed_in("wild/index.json") or {}
# What each file cannot tell about its true architecture.
SETTINGS = {
    "keras-cartpole-ddqn": {"activation": "relu"},
    "torch-udacity-dqn": {"activation": "relu"},
    "torch-udacity-ddpg": {"activation": "relu", "squash": "tanh", "action_scale": 1},
    "dueling-lunar": {"activation": "relu"},
    "td3-bipedal": {"activation": "relu", "squash": "tanh"},
    "skrl-pendulum": {"activation": "relu", "squash": "tanh", "action_scale": 2},
    "tianshou-cartpole-dqn": {"activation": "relu"},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_an_agent_keeps_its_lead_over_random_with_only_its_environment(checkpoints, tmp_path, name):
    agent = AGENTS[name]
    policy = exported(checkpoints / "wild" / agent["file"], tmp_path, env=agent["env"])
    lead = returns(policy, range(20), "greedy").mean() - agent["random_mean"]
    assert lead >= 0.8 * (agent["mean"] - agent["random_mean"])


@pytest.mark.parametrize("name", SETTINGS)
def test_an_agent_gives_its_recorded_actions_with_its_architecture_set(checkpoints, tmp_path, name):
    agent = AGENTS[name]
    path, observations = checkpoints / "wild" / agent["file"], np.float32(agent["observations"])
    policy = exported(path, tmp_path, env=agent["env"], settings=SETTINGS[name])
    actions = policy.agents(len(observations), mode="greedy").act(observations)
    np.testing.assert_allclose(actions, agent["actions"], atol=1e-4)


def test_an_rl_games_agent_exports_with_no_options(checkpoints, tmp_path):
    path = checkpoints / "wild" / AGENTS["rlgames-aerial"]["file"]
    policy = exported(path, tmp_path)
    assert assumed(policy) == {"action_scale": "1"}

    saved = state_dict(open_checkpoint(path, 1 << 24).content["model"])
    x = observations = torch.randn(8, 13, generator=torch.Generator().manual_seed(0)) / 10
    for layer in ("actor_mlp.0", "actor_mlp.2", "actor_mlp.4", "mu"):
        x = x @ saved[f"a2c_network.{layer}.weight"].T + saved[f"a2c_network.{layer}.bias"]
        x = x.clamp(-1, 1) if layer == "mu" else torch.nn.functional.elu(x)
    np.testing.assert_allclose(policy.agents(8).act(observations.numpy()), x, atol=1e-4)
