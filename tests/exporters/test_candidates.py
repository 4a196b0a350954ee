"""Settings that a checkpoint does not record are chosen by play."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

from rollcast import Policy, RollcastError
from rollcast.cli.report import print_manifest
from rollcast.policy.spaces import Box
from rollcast_exporters import export
from rollcast_exporters.candidates import decide
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.importer import Importer, build_policy
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import TrainingSetup


class Echo(gym.Env):
    """The best action is the observation."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        reward = -min(1.0, abs(float(action[0] - self.target[0])) * 4)
        return self.reset()[0], reward, False, False, {}


gym.register("CandidateEcho-v0", Echo, max_episode_steps=8)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs, state):
        return {"action": self.function(inputs["observation"])}


def importer_of(choose):
    """`choose` takes `context.choose`, and gives the function from observation to action."""

    def read(context):
        context.checkpoint.size_limit.spend(60, "a side file")
        function = choose(lambda key, values: context.choose(key, values.split(), "not recorded"))
        setup = TrainingSetup(observation_space=Box(shape=(1,), low=-1, high=1))
        observations = infer_preprocessing(context, setup)
        return build_policy("Test", Apply(function), observations, mode="greedy")

    return Importer("test", lambda _: True, read)


def new_context(env="CandidateEcho-v0", **settings):
    return ExportContext(Checkpoint(Path("/a.pt"), "0", "", None, SizeLimit(100)), env, settings)


def decided(choose, **options):
    return decide(new_context(**options), partial(export._build, importer_of(choose)))


def outcomes(decision):
    return {" ".join(each.settings.values()): each.outcome for each in decision.scores}


def scaled(values):
    return lambda choose: partial(torch.mul, other=float(choose("scale", values)))


def scaled_and_shifted(choose):
    scale = float(choose("scale", "-1 1"))
    shift = float(choose("shift", "3 0")) if scale > 0 else 0
    return lambda x: x * scale + shift


def test_settings_that_hide_each_other_are_searched_together():
    decision = decided(scaled_and_shifted)
    assert outcomes(decision) == {"-1": "lost", "1 3": "lost", "1 0": "chosen"}
    assert decision == decided(scaled_and_shifted)


def test_the_likelier_candidate_wins_unless_another_leads_clearly():
    assert outcomes(decided(scaled("1.03 1"))) == {"1.03": "chosen", "1": "tied"}
    assert outcomes(decided(scaled("1.2 1"))) == {"1.2": "lost", "1": "chosen"}


def test_clear_losers_play_fewer_episodes():
    assert [each.episodes for each in decided(scaled("-1 1")).scores] == [3, 10]


def test_a_candidate_that_cannot_be_built_or_gives_nan_loses():
    assert outcomes(decided(scaled("junk nan -1 1"))) == {
        "junk": "failed",
        "nan": "failed",
        "-1": "lost",
        "1": "chosen",
    }
    with pytest.raises(RollcastError, match="junk"):
        decided(scaled("junk nan"))


def test_the_likeliest_is_called_a_guess_when_none_beats_random():
    decision = decided(lambda choose: partial(torch.add, other=float(choose("shift", "5 4"))))
    assert decision.settings == {"shift": "5"}
    assert "no candidate played clearly better" in decision.how


def test_too_many_combinations_are_searched_around_the_best():
    def choose_four(choose):
        parts = [float(choose(key, "0.06 0.07 0.08 0")) for key in "abcd"]
        return lambda x: x + sum(parts)

    decision = decided(choose_four)
    assert decision.settings == dict.fromkeys("abcd", "0")
    assert len(decision.scores) < 4**4 / 2


def test_with_no_environment_every_open_setting_is_asked_for():
    with pytest.raises(RollcastError, match=r"--env .* --set scale=-1\|1 --set shift=3\|0$"):
        decided(scaled_and_shifted, env=None)
    with pytest.raises(RollcastError, match=r"each of: --set shift=3\|0$"):
        decided(scaled_and_shifted, env=None, scale="2")


def test_candidates_that_act_identically_need_no_play():
    assert decided(scaled("1 1.0"), env=None).settings == {"scale": "1"}
    assert outcomes(decided(scaled("-1 1 1.0")))["1.0"] == "tied"


def test_the_choice_is_exported_recorded_and_shown(tmp_path, capsys):
    file = tmp_path / "policy.onnx"
    export._export(new_context(), importer_of(scaled("junk -1 1.01 1")), file, lambda stage: None)
    policy = Policy.load(file)
    assert policy.agent().act([0.5]) == pytest.approx(0.505)
    (assumption,) = policy.manifest.provenance.assumed
    assert assumption.value == "1.01"
    assert "does not prove that it is the original" in assumption.reason
    print_manifest(file, policy.version, policy.manifest, as_json=False)
    table = [line.split() for line in capsys.readouterr().out.splitlines()[-4:]]
    assert [(row[0], row[-1]) for row in table] == [
        ("1.01", "chosen"),
        ("1", "tied"),
        ("-1", "1000"),
        ("junk", "failed"),
    ]
