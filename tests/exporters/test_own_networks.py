"""The two ways in for anything else: a torch module, and an ONNX file."""

import gymnasium as gym
import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from torch import nn

from rollcast import Policy, RollcastError
from rollcast_exporters import export_module
from tests.support import policies
from tests.support.exporting import assumed, exported


class Counter(nn.Module):
    observation_space = gym.spaces.Dict({"step": gym.spaces.Box(-1, 1, (1,))})
    action_space = gym.spaces.Box(-3, 3, (1,))
    state_size = 1

    def forward(self, observation, state):
        total = state + observation["step"]
        return {"action": 2 * total, "next_state": total}


def make_network():
    return nn.Sequential(nn.Linear(4, 8), nn.ELU(), nn.Linear(8, 2))


def save_graph(folder, text, opset=13):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}'),
        folder / "theirs",
    )
    return folder / "theirs"


def test_a_live_module_with_its_own_spaces_and_memory(tmp_path):
    export_module(Counter(), tmp_path / "policy.onnx")
    agent = Policy.load(tmp_path / "policy.onnx").agent()
    assert [agent.act({"step": [1.0]}).item() for _ in range(2)] == [2, 3]


def test_an_environment_that_is_not_installed_is_named_as_the_cause(monkeypatch, tmp_path):
    monkeypatch.setattr("rollcast.envs.backends.base.find_spec", lambda module: None)
    with pytest.raises(RollcastError, match=r"needs Rollcast's 'box2d' extra.*Without it"):
        export_module(nn.Linear(8, 4), tmp_path / "policy.onnx", env="LunarLander-v3")


def test_a_factory_is_given_its_state_dict_or_told_why_not(tmp_path):
    network, observation = make_network(), np.float32([0.1, 0.2, 0.3, 0.4])
    torch.save({"state_dict": network.state_dict()}, tmp_path / "m.pt")
    with pytest.raises(RollcastError, match="does not say what its 2 outputs are"):
        exported(tmp_path / "m.pt", tmp_path)
    with pytest.raises(RollcastError, match="cannot take these weights"):
        exported(tmp_path / "m.pt", tmp_path, module=f"{__name__}:Counter")
    policy = exported(
        tmp_path / "m.pt", tmp_path, module=f"{__name__}:make_network", env="CartPole-v1"
    )
    agent = policy.agent(outputs=["probabilities"])
    agent.act(observation)
    expected = network(torch.tensor(observation)).softmax(0).tolist()
    assert agent.outputs["probabilities"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("module", [None, f"{__name__}:make_network"])
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"epsilon": 2}, "^--set epsilon=2: Input should be less than or equal to 1"),
        ({"random_actions": 2}, "^--set random_actions=2: Input should be less than or equal to 1"),
        ({"frame_stack": 0}, "^--set frame_stack=0: It must be at least 1"),
        ({"max_steps": -1}, "^--set max_steps=-1: Input should be greater than 0"),
        ({"reward_scale": "nan"}, "^--set reward_scale=nan: Input should be a finite number"),
        ({"env.x": "["}, "^--set env.x is neither YAML nor JSON"),
    ],
)
def test_an_invalid_setting_is_named_and_the_checkpoint_is_not_blamed(
    tmp_path, module, setting, message
):
    torch.save(make_network().state_dict(), tmp_path / "m.pt")
    settings = {"output": "q_values"} | setting
    with pytest.raises(RollcastError, match=message):
        exported(tmp_path / "m.pt", tmp_path, module=module, env="CartPole-v1", settings=settings)


def test_an_onnx_file_with_its_tensors_named(tmp_path):
    file = save_graph(
        tmp_path,
        """(float[n,2] x, float[1,n,2] h) => (float[n,2] y, float[n,1] v, float[1,n,2] h_out) {
            h_out = Add(h, x)
            zero = Constant<value = int64[1] {0}>()
            y = Squeeze(h_out, zero)
            v = ReduceMax<axes = [1]>(y)
        }""",
    )
    with pytest.raises(RollcastError, match=r"which of the graph's outputs \['y', 'v'\] gives the"):
        exported(file, tmp_path, settings={"state": "h:h_out"})
    policy = exported(file, tmp_path, settings={"state": "h:h_out", "q_values": "y", "value": "v"})
    agents = policy.agents(2, outputs=["value"])
    agents.act([[3.0, 0], [0, 3]])
    assert agents.act([[0.0, 1], [1, 0]], reset=[False, True]).tolist() == [0, 0]
    assert agents.outputs["value"].tolist() == [3, 1]


@pytest.mark.parametrize("opset", [11, 21])
def test_a_graph_made_for_one_row_serves_many_agents_in_its_environment(tmp_path, opset):
    text = """(float[1,4] x) => (float[1,2] y) <float[4,2] w = {0,0, 0,0, 0,1, 0,1}> {
        y = MatMul(x, w)
    }"""
    policy = exported(save_graph(tmp_path, text, opset), tmp_path, env="CartPole-v1")
    assert assumed(policy) == {"output": "logits"}
    assert policy.agents(2).act([[0, 0, 1, 0], [0, 0, -1, 0]]).tolist() == [1, 0]
    assert policy.manifest.played.score > 100


def test_a_graph_that_samples_is_said_to_ignore_seeds(tmp_path):
    file = save_graph(
        tmp_path, "(float[n,3] x) => (int64[n,1] action) { action = Multinomial<dtype = 7>(x) }"
    )
    policy = exported(file, tmp_path, settings={"actions": 3})
    assert any("seeds do not control" in note for note in policy.manifest.provenance.notes)
    assert policy.agent().act([-99.0, 99, -99]) == 1


def test_a_policy_file_is_not_exported_again(tmp_path):
    with pytest.raises(RollcastError, match="a Rollcast policy file already"):
        exported(policies.CARTPOLE, tmp_path)
