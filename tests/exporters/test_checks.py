"""The two checks of an export: the graph against its source, and play against a random policy."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

from rollcast import Policy
from rollcast.cli.report import print_manifest
from rollcast.envs.factory import EnvFactory
from rollcast.local.options import Callbacks
from rollcast.local.policies import export_into
from rollcast.policy.recipe import Recipe
from rollcast.settings import AllowList
from rollcast_exporters import export, export_module
from rollcast_exporters.onnx.verify import TOLERANCE, MismatchError, check_graph
from rollcast_exporters.trial import run_trial
from tests.exporters.test_own_networks import save_graph
from tests.support import policies


class Corridor(gym.Env):
    """Shows which of four actions is right, and pays for it from the step `pays_from` on."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(4)

    def __init__(self, length, pays_from=0, reward=1.0):
        self.length, self.pays_from, self.reward = length, pays_from, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0, 1, 0, 0]), {}

    def step(self, action):
        self.steps += 1
        reward = self.reward * (action == 1 and self.steps > self.pays_from)
        return np.float32([0, 1, 0, 0]), reward, self.steps == self.length, False, {}


gym.register("TrialCorridor-v0", Corridor)


def trial(**arguments):
    factory = EnvFactory.resolve(Recipe(id="TrialCorridor-v0", arguments=arguments), AllowList())
    return run_trial(policies.load(policies.echo()), factory)


@pytest.mark.parametrize(
    ("arguments", "verdict", "words"),
    [
        ({"length": 20}, "better", None),
        ({"length": 20, "reward": -1}, "no_better", "a mean of -20 in 10 episodes, where"),
        ({"length": 20, "pays_from": 20}, "no_better", "Rewards may be too rare"),
        ({"length": 600, "reward": -1}, "no_better", "5 episodes of at most 500 steps"),
        ({"length": 600, "pays_from": 550}, "inconclusive", None),
        ({"length": 3000, "pays_from": 2500}, "inconclusive", None),
    ],
)
def test_the_trial_warns_only_of_an_agent_that_is_no_better_than_random(arguments, verdict, words):
    baseline = trial(**arguments).baseline
    assert baseline.verdict == verdict
    assert words in baseline.warning if words else baseline.warning is None


def test_the_first_episode_is_played_further_than_those_that_are_compared():
    played = trial(length=600)
    assert (played.seed, played.score, played.steps, played.ended_by) == (0, 600, 600, "terminated")
    assert (played.baseline.returns, played.baseline.cut_short) == ((500,) * 5, 5)


def test_the_warning_reaches_whoever_plays_a_checkpoint_or_inspects_its_export(tmp_path, capsys):
    text = (
        "(float[n,4] x) => (float[n,2] y) <float[4,2] w = {0,0, 0,0, 1,0, 1,0}>{y = MatMul(x, w)}"
    )
    file, notices = save_graph(tmp_path, text), []
    callbacks = Callbacks(on_notice=notices.append)
    policy = export_into(tmp_path, file, file.name, callbacks, env="CartPole-v1")
    assert "warning: The agent played no better than random" in notices[-1]
    print_manifest(file, policy.version, policy.manifest, as_json=False)
    checked, _, warning = capsys.readouterr().out.splitlines()[-3:]
    assert "matches the original file" in checked
    assert warning.split(maxsplit=1) == ["warning", policy.manifest.played.baseline.warning]


class LargeCritic(nn.Module):
    """Its value is a small difference of large sums."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (8,)), gym.spaces.Discrete(2)

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.actor, self.hidden, self.value = (
            nn.Linear(8, 2),
            nn.Linear(8, 2048),
            nn.Linear(2048, 1),
        )
        with torch.no_grad():
            self.hidden.weight.mul_(10)
            for parameter in self.hidden.parameters():
                parameter[1024:] = parameter[:1024]
            self.value.weight[:, :1024] = 0.5 + torch.rand(1024)
            self.value.weight[:, 1024:] = -self.value.weight[:, :1024]

    def forward(self, x):
        return {"logits": self.actor(x), "value": self.value(self.hidden(x.float()).relu())}


def test_a_critics_rounding_is_told_from_an_error(tmp_path, monkeypatch):
    graphs, convert = [], export.to_onnx
    monkeypatch.setattr(export, "to_onnx", lambda graph: graphs.append(graph) or convert(graph))
    checked = export_module(LargeCritic(), tmp_path / "policy.onnx").checked
    assert checked.largest_error > TOLERANCE
    assert checked.compared_with == "own_module"

    policy, (graph,) = Policy.load(tmp_path / "policy.onnx"), graphs
    source = graph.network.module
    for layer, name, error in ((source.value, "value", 0.008), (source.actor, "logits", 0.0003)):
        layer.bias.data += error
        with pytest.raises(MismatchError, match=f"{name} is"):
            check_graph(policy, graph, None)
        layer.bias.data -= error
