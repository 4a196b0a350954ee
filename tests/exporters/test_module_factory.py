"""--module: finding the state dict that fits, and saying what is left beside it."""

import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from rollcast import Policy, RollcastError
from rollcast.cli import local
from rollcast.policy.distributions import Categorical, EpsilonGreedy
from rollcast_exporters import export_module
from tests.support import policies
from tests.support.reading import outputs, read

X = np.float32([[0.1, -0.2, 0.3, 0.4]])
STATISTICS = {"running_mean": torch.full((4,), 0.5), "running_variance": torch.full((4,), 2.0)}
received = {}


def network(width=2):
    module = nn.Sequential(nn.Linear(4, 8), nn.ELU(), nn.Linear(8, width))
    module.scale = torch.tensor([2.0])
    return module


def from_policy_net(weights):
    received.update(weights)
    module = network()
    module.load_state_dict({name: weights[f"policy_net.{name}"] for name in module.state_dict()})
    return module


def from_state_dict(weights):
    module = network()
    module.load_state_dict(weights)
    return module


ONLINE, OTHER, CRITIC = (network(width).state_dict() for width in (2, 2, 1))
EXPECTED = from_state_dict(ONLINE)(torch.tensor(X)).detach().numpy()


@pytest.fixture
def load(tmp_path):
    def load(content, factory="network", **settings):
        torch.save(content, tmp_path / "m.pt")
        module = f"{__name__}:{factory}"
        imported, provenance = read(tmp_path / "m.pt", env="CartPole-v1", module=module, **settings)
        (found,) = outputs(imported, X).values()
        np.testing.assert_allclose(found, EXPECTED, atol=1e-6)
        return imported, provenance

    return load


def assumed(provenance):
    return {each.key: each.value for each in provenance.assumed}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ({"target_net": OTHER, "policy_net": ONLINE, "scores": torch.ones(3)}, "policy_net"),
        ({"value": CRITIC, "policy": ONLINE, "value_preprocessor": STATISTICS}, "policy"),
        ({"actor_state_dict": ONLINE, "critic_state_dict": CRITIC}, "actor_state_dict"),
        ({f"module.{name}": each for name, each in ONLINE.items()}, "module"),
        ({"agent": [CRITIC, ONLINE]}, "agent.1"),
        ({"best": OTHER, "state_dict": ONLINE}, None),
        (from_state_dict(ONLINE), None),
    ],
)
def test_the_state_dict_that_fits_is_found(load, content, name):
    assert assumed(load(content)[1]).get("state_dict") == name


def test_one_of_several_that_fit_has_to_be_named(load):
    content = {"red": OTHER, "blue": ONLINE}
    with pytest.raises(RollcastError, match=r"fit the module: red, blue\. .*--set state_dict="):
        load(content)
    with pytest.raises(RollcastError, match=r"no tensors under green\. It holds red, blue"):
        load(content, state_dict="green")
    (note,) = load(content, state_dict="blue")[1].notes
    assert note == "Only blue was loaded into the module, and not red."
    load(content, "from_state_dict", state_dict="blue")


def test_when_none_fits_the_error_lists_those_there_are(load):
    with pytest.raises(RollcastError, match=r"holds red, blue, and no state dict there"):
        load({"red": CRITIC, "blue": CRITIC})
    with pytest.raises(RollcastError, match=r"size mismatch for 2\.weight"):
        load({"red": CRITIC, "blue": CRITIC}, state_dict="red")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ({"policy": ONLINE, "state_preprocessor": STATISTICS}, "state_preprocessor"),
        ({"state_dict": ONLINE, "obs_mean": torch.ones(4)}, "obs_mean"),
        ({"actor": ONLINE | {"normalizer._mean": torch.ones(4)}}, "actor.normalizer"),
        (ONLINE | {"4.weight": torch.ones(2, 2)}, "4"),
    ],
)
def test_tensors_that_the_module_has_no_place_for_are_refused_until_they_are_named(
    load, content, name
):
    with pytest.raises(RollcastError, match=rf"no place for: {name}.*--set ignore="):
        load(content)
    with pytest.raises(RollcastError, match="holds no tensor typo"):
        load(content, ignore=f"{name},typo")
    assert load(content, ignore=name)[1].overridden == {"ignore": name}


def test_a_factory_gets_every_tensor_and_what_it_leaves_is_named(load):
    content = {"policy_net": ONLINE, "target_net": OTHER, "obs": STATISTICS, "epsilon": 0.25}
    (note,) = load(content, "from_policy_net")[1].notes
    assert {"target_net.0.bias", "obs.running_mean", "epsilon"} < received.keys()
    assert "no copy of obs.running_mean, obs.running_variance. " in note


def test_a_factory_that_loads_all_it_is_given_gets_the_state_dict_alone(load):
    (note,) = load({"model": ONLINE, "obs": STATISTICS}, "from_state_dict")[1].notes
    assert "obs.running_mean" in note


def test_tensors_in_bfloat16_reach_a_factory(load):
    load({"policy_net": ONLINE, "half": torch.ones(2, dtype=torch.bfloat16)}, "from_policy_net")
    assert received["half"].tolist() == [1, 1]


def test_one_tensor_is_assumed_to_be_logits_unless_it_is_set_to_be_q_values(load):
    imported, provenance = load(ONLINE)
    assert (assumed(provenance), imported.choice) == ({"output": "logits"}, Categorical())
    imported, provenance = load(ONLINE, output="q_values", epsilon=0.1)
    assert (assumed(provenance), imported.choice) == ({}, EpsilonGreedy(epsilon=0.1))
    assert list(outputs(imported, X)) == ["q_values"]


def test_a_live_module_takes_statistics_from_a_file(tmp_path):
    module, file = from_state_dict(ONLINE), tmp_path / "policy.onnx"
    np.savez(tmp_path / "s.npz", mean=np.ones(4), var=np.full(4, 4))
    settings = {"statistics": tmp_path / "s.npz"}
    export_module(module, file, env="CartPole-v1", settings=settings)
    agent = Policy.load(file).agent(outputs=["probabilities"])
    agent.act(X[0])
    expected = module(torch.tensor(X[0] - 1) / 2).softmax(0).tolist()
    assert agent.outputs["probabilities"] == pytest.approx(expected, abs=1e-5)


def test_evaluate_takes_a_module_for_its_checkpoints(tmp_path):
    torch.save({"policy": ONLINE, "value": CRITIC}, tmp_path / "m.pt")
    arguments = [tmp_path / "m.pt", policies.CARTPOLE, "--module", f"{__name__}:network"]
    arguments += ["--env", "CartPole-v1", "--episodes", "1", "--json"]
    done = CliRunner().invoke(local.evaluate, list(map(str, arguments)), catch_exceptions=False)
    assert len(json.loads(done.stdout)["ranking"]) == 2
    for said in ("assumed output=logits", "and not value", "--module does not apply"):
        assert said in " ".join(done.stderr.split())


def test_render_takes_a_framework(tmp_path):
    torch.save(ONLINE, tmp_path / "m.pt")
    arguments = [tmp_path / "m.pt", "-o", tmp_path / "m.mp4", "--framework", "deeprl"]
    with pytest.raises(RollcastError, match="not a checkpoint of deeprl"):
        CliRunner().invoke(local.render, list(map(str, arguments)), catch_exceptions=False)
