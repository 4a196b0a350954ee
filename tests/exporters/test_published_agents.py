"""Agents from other public repositories, against the scores that were measured for them."""

from functools import cache

import numpy as np
import onnxruntime
import pytest

from tests.support.exporting import exported, returns
from tests.support.needs import listed_in

AGENTS = {
    agent["file"]: agent for agent in listed_in("published/index.json") or [{"file": "absent"}]
}
PLAYED = [file for file, agent in AGENTS.items() if agent.get("measured") != "not run"]
# Agents whose returns do not repeat, because they sample or their physics magnifies rounding:
# the episodes to play, and the least mean. The comments give the means in the index.
FLOORS = {
    "atari/baby-a3c-pong/model.80.tar": (4, 12),  # 16
    "atari/ikostrikov-a2c-breakout/BreakoutNoFrameskip-v4.pt": (4, 300),  # 406
    "atari/ikostrikov-acktr-pong/PongNoFrameskip-v4.pt": (4, 6),  # 12.5
    "minigrid/doorkey/status.pt": (10, 0.9),  # 0.93
    "sb2/a2c-bipedalwalkerhardcore-stack4/BipedalWalkerHardcore-v2.pkl": (12, 30),  # 33
}
OWN_MODULES = {
    "atari/baby-a3c-pong/model.80.tar": "examples.own_networks.baby_a3c:Network",
    "tf1/ppo-cartpole/model.ckpt.index": "examples.own_networks.tf1_cartpole:build",
}


@pytest.fixture(scope="module")
def published(checkpoints, tmp_path_factory):
    """Exports each agent once, in its environment if it was measured in one."""

    @cache
    def export(file):
        env = AGENTS[file]["env_id"] if file in PLAYED else None
        path, folder = checkpoints / "published" / file, tmp_path_factory.mktemp("export")
        return exported(path, folder, env=env, module=OWN_MODULES.get(file))

    return export


@pytest.mark.parametrize("file", PLAYED)
def test_an_agent_exports_and_reaches_its_score(published, file):
    policy, measured = published(file), AGENTS[file]["measured"]
    assert policy.manifest.checked.sequence == "played"
    mode = "sample" if measured["action"] == "sampled" else "greedy"
    if file in FLOORS:
        episodes, floor = FLOORS[file]
        assert returns(policy, range(episodes), mode).mean() >= floor
    else:
        expected = pytest.approx(measured["returns"], abs=0.02)
        assert returns(policy, measured["seeds"], mode) == expected
    assert policy.manifest.warning is None


@pytest.mark.parametrize("file", [file for file in AGENTS if file not in PLAYED])
def test_an_agent_with_no_environment_here_exports_and_is_not_called_played(published, file):
    manifest = published(file).manifest
    assert (manifest.checked.sequence, manifest.played) == ("synthetic", None)
    assert manifest.checked.compared_with == (
        "original_file" if file.endswith(".onnx") else "reconstruction"
    )


def test_unity_branches_obey_masks_and_seeds(checkpoints, published):
    file = checkpoints / "published/unity/walljump/SmallWallJump.onnx"
    policy, random = published("unity/walljump/SmallWallJump.onnx"), np.random.default_rng(0)
    sizes = {"obs_0": 210, "obs_1": 210, "obs_2": 24}
    observations = {name: random.random((50, size), np.float32) for name, size in sizes.items()}
    masks = np.tile([1, 0, 1, 1, 1, 0, 0, 1, 1, 1, 1], (50, 1))
    feed = observations | {"action_masks": masks.astype(np.float32)}
    (expected,) = onnxruntime.InferenceSession(file).run(["deterministic_discrete_actions"], feed)
    np.testing.assert_array_equal(
        policy.agents(50, mode="greedy").act(observations, mask=masks), expected
    )
    np.testing.assert_array_equal(*(policy.agents(50, seed=1).act(observations) for _ in "12"))


def test_a_graph_that_samples_inside_itself_says_so(checkpoints, published):
    file = checkpoints / "published/unity/3dball/3DBall.onnx"
    policy, observation = published("unity/3dball/3DBall.onnx"), np.full(8, 0.1, np.float32)
    assert any("seeds do not control" in note for note in policy.manifest.provenance.notes)
    session = onnxruntime.InferenceSession(file)
    (expected,) = session.run(["deterministic_continuous_actions"], {"obs_0": observation[None]})
    assert policy.agent(mode="greedy").act(observation) == pytest.approx(expected[0], abs=1e-5)
    assert (policy.agent(seed=0).act(observation) != policy.agent(seed=0).act(observation)).any()


def test_a_godot_output_can_be_declared_as_logits(checkpoints, published, tmp_path):
    file = checkpoints / "published/godot/crosstheroad/model.onnx"
    observation = np.random.default_rng(0).random(78, np.float32)
    feed = {"obs": observation[None], "state_ins": np.zeros(1, np.float32)}
    (raw,) = onnxruntime.InferenceSession(file).run(["output"], feed)
    policy = published("godot/crosstheroad/model.onnx")
    assert policy.agent().act(observation) == pytest.approx(raw[0].clip(-1, 1), abs=1e-5)
    assert (
        exported(file, tmp_path, settings={"output": "logits"}).agent().act(observation)
        == raw.argmax()
    )
