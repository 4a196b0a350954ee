"""No tensor of a checkpoint goes unread without a word."""

import io
import json
import pickle
import zipfile
from collections import deque
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

from rollcast import RollcastError
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.formats.placeholder import attributes
from rollcast_exporters.frameworks import cleanrl
from rollcast_exporters.nn.layers import sequential_layers
from rollcast_exporters.nn.weights import Weights
from tests.support.reading import opened, outputs, read

RANDOM = np.random.default_rng(0)
A, B = np.zeros((2, 3)), np.ones(4)


def holding(content):
    return Checkpoint(Path("m.pt"), "", "pickle", content, SizeLimit(1 << 20))


def saved(content, path):
    torch.save(content, path)
    return opened(path)


def test_only_getting_a_tensor_reads_it():
    weights = Weights({"net.0.weight": A, "net.1.weight": B})
    assert "net.0.weight" in weights
    assert weights.shape("net.0.weight") == (2, 3)
    assert [each.ndim for each in weights.values()] == [2, 1]
    assert sequential_layers(weights, "net") == ["net.0"]
    assert weights.unread == ["net.0.weight", "net.1.weight"]
    assert weights.get("net.1.weight") is B
    assert weights.unread == ["net.0.weight"]


def test_views_share_the_record_and_report_the_saved_names():
    weights = Weights({"a.x": A, "a.y": A, "a.z": A, "b.y": B})
    view = weights.scope("a.").renamed(str.upper)
    assert view["X"] is A
    view.ignore("Y")
    assert (view.unread, weights.unread) == (["a.z"], ["a.z", "b.y"])


def test_a_tensor_that_a_renaming_hides_stays_unread():
    weights = Weights({"w": A, "w_mu": B})
    assert weights.renamed(lambda name: "w")["w"] is B
    assert weights.unread == ["w"]


def test_an_importer_that_reads_around_the_record_is_refused():
    context = ExportContext(holding({"w": A, "b": B}), None, {})
    context.track({"from_a_side_file": np.ones(2)}).ignore()
    with pytest.raises(RollcastError, match=r"could be wrong: w, b\."):
        context.check_all_read()


def test_tensors_that_are_tracked_again_count_under_their_new_names():
    context = ExportContext(holding({"w": A, "b": B}), None, {})
    assert context.track({"kernel": A.T, "bias": B})["bias"] is B
    with pytest.raises(RollcastError, match=r"could be wrong: kernel\."):
        context.check_all_read()


def test_a_state_dict_that_is_referred_to_twice_has_both_names():
    state = {"w": A}
    assert list(holding({"target": state, "online": state}).tensors) == ["target.w", "online.w"]


def test_a_container_that_holds_itself_is_searched_once():
    content = {"parts": [A]}
    content["parts"].append(content)
    assert list(holding(content).tensors) == ["parts.0"]


@pytest.mark.parametrize(
    ("wrap", "times", "message"),
    [
        (lambda x: [x, x], 100, "refers to the same tensors too many times"),
        (lambda x: [x], 5000, "nested more than 200 levels deep"),
        (lambda x: {"a.b": x, "a": {"b": B}}, 1, r"two different tensors named a\.b"),
    ],
)
def test_tensors_that_cannot_all_be_named_are_refused(wrap, times, message):
    content = A
    for _ in range(times):
        content = wrap(content)
    with pytest.raises(RollcastError, match=message):
        read(holding(content))


def test_tensors_are_found_in_every_kind_of_container(tmp_path):
    layer, ragged, deep = nn.Linear(1, 1, bias=False), np.empty(2, object), B
    ragged[:] = [A, B]
    for _ in range(100):
        deep = [deep]
    content = {
        "module": nn.Sequential(layer, layer, nn.RNN(1, 1, bias=False)),
        "queue": deque([B]),
        "ragged": ragged,
        "deep": deep,
        "scope/alpha:0": np.float32(1),
        "score": np.float32(1),
        "names": np.array(["a"]),
    }
    assert list(saved(content, tmp_path / "m.pt").tensors) == [
        "module.0.weight",
        "module.1.weight",
        "module.2.weight_ih_l0",
        "module.2.weight_hh_l0",
        "queue.0",
        "ragged.0",
        "ragged.1",
        "deep" + ".0" * 100,
        "scope/alpha",
    ]


def test_an_optimiser_is_told_by_its_structure_and_not_by_its_name(tmp_path):
    layer = nn.Linear(1, 1)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(torch.ones(1)).backward()
    optimizer.step()
    content = {"anything": optimizer.state_dict(), "optimizer": {"mean": B}}
    content |= {"pi/w:0": A, "pi/w/Adam_1:0": A, "beta1_power:0": np.float32(1)}
    assert list(saved(content, tmp_path / "m.pt").tensors) == ["optimizer.mean", "pi/w"]


def with_stray_tensor(content):
    match content:
        case dict():
            return content | {"stray": B}
        case [np.ndarray(), *_]:
            return [*content, B]
        case (dict() as settings, list() as parameters):
            return settings, [*parameters, B]
        case [policy, statistics]:
            return [with_stray_tensor(policy), statistics]
    attributes(content)["_buffers"]["stray"] = B
    return content


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("babyai-default/model.pt", "stray"),
        ("baselines-deepq-mlp/cartpole_model.pkl", "stray"),
        ("baselines-list-2018-mlp/checkpoints", "13"),
        ("baselines-ppo1-mlp/model", "stray"),
        ("baselines-ppo2-mlp-vecnormalize/checkpoints", "stray"),
        ("deeprl-ppo-gaussian/PPOAgent-BipedalWalker-v3-100000.model", "stray"),
        ("ikostrikov-mlp-gru/LunarLanderContinuous-v2.pt", "0.stray"),
        ("preferences-pong/policy_checkpoints", "stray"),
        ("preferences-pong/reward_predictor_checkpoints", "stray"),
        ("rl-starter-memory-text/status.pt", "stray"),
        ("socialai-default/model.pt", "stray"),
        ("tensorpack-dueling-bundle/model-25000", "stray"),
        ("published/cleanrl/dqn-trading/dqn.cleanrl_model", "stray"),
        ("published/sb2/a2c-acrobot/Acrobot-v1.pkl", "parameter 14"),
        ("published/sb2/dqn-mountaincar/MountainCar-v0.pkl", "parameter 49"),
    ],
)
def test_a_stray_tensor_refuses_each_frameworks_export(checkpoints, original_cases, file, name):
    checkpoint = opened((checkpoints if file.startswith("published") else original_cases) / file)
    read(checkpoint)
    with pytest.raises(RollcastError, match=rf"could be wrong: {name}\. "):
        read(replace(checkpoint, content=with_stray_tensor(checkpoint.content)))


def mlp(*sizes, between=lambda width: [nn.ReLU()]):
    *hidden, head = (nn.Linear(*pair) for pair in pairwise(sizes))
    parts = (part for each in hidden for part in (each, *between(each.out_features)))
    return nn.Sequential(*parts, head)


def normed(*shape):
    norm = nn.LayerNorm(shape)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    return [norm, nn.ReLU()]


def state(**modules):
    return nn.ModuleDict(modules).state_dict()


@pytest.mark.parametrize(
    ("modules", "is_proof"),
    [
        ({"network": mlp(4, 120, 84, 2)}, True),
        ({"network": mlp(4, 64, 64, 2)}, False),
        ({"network": mlp(4, 120, 84, 2, between=normed)}, False),
        ({"actor": mlp(4, 64, 64, 2), "critic": mlp(4, 64, 64, 1)}, False),
    ],
)
def test_cleanrl_claims_only_what_the_layers_the_name_or_the_user_prove(
    tmp_path, modules, is_proof
):
    plain, named = (saved(state(**modules), tmp_path / n) for n in ("m.pt", "m.cleanrl_model"))
    assert cleanrl.IMPORTER.detect(plain) == is_proof
    assert read(named)[1].framework == read(plain, framework="cleanrl")[1].framework == "cleanrl"


@pytest.mark.parametrize("pixels", [False, True])
def test_pqns_layer_norms_are_read(tmp_path, pixels):
    network, x = mlp(4, 120, 84, 2, between=normed), torch.randn(3, 4)
    if pixels:
        network = nn.Sequential(
            *(nn.Conv2d(4, 2, 8, 4), *normed(2, 20, 20), nn.Conv2d(2, 2, 4, 2), *normed(2, 9, 9)),
            *(nn.Conv2d(2, 2, 3), *normed(2, 7, 7), nn.Flatten(), *mlp(98, 8, 2, between=normed)),
        )
        x = torch.randint(256, (3, 4, 84, 84))
    imported, _ = read(saved(state(network=network), tmp_path / "m.pt"), framework="cleanrl")
    expected = network(x / 255 if pixels else x).detach()
    np.testing.assert_allclose(outputs(imported, x)["q_values"], expected, atol=1e-5)


@pytest.mark.parametrize("layer", [nn.PReLU, nn.BatchNorm1d, nn.RMSNorm])
def test_cleanrl_refuses_a_layer_that_it_never_has(tmp_path, layer):
    network = mlp(4, 8, 2, between=lambda width: [layer(width)])
    with pytest.raises(RollcastError, match=r"could be wrong: network\.1\.weight"):
        read(saved(state(network=network), tmp_path / "m.cleanrl_model"))


def test_logs_and_a_target_beside_a_state_dict_are_ignored_but_statistics_are_not(tmp_path):
    weights = state(network=mlp(4, 120, 84, 2))
    content = {"model": weights, "target_net": weights, "episode_rewards": B, "losses": [B]}
    assert read(saved(content, tmp_path / "m.pt"))[1].algorithm == "DQN"
    with pytest.raises(RollcastError, match=r"could be wrong: obs_rms\.mean\."):
        read(saved(content | {"obs_rms": {"mean": B}}, tmp_path / "m.pt"))


def test_cleanrls_td3_is_saved_with_its_critics(tmp_path):
    actor = state(fc1=nn.Linear(3, 8), fc2=nn.Linear(8, 8), fc_mu=nn.Linear(8, 1))
    actor |= {"action_scale": torch.ones(1), "action_bias": torch.zeros(1)}
    critic = state(fc1=nn.Linear(4, 8), fc2=nn.Linear(8, 8), fc3=nn.Linear(8, 1))
    assert read(saved((actor, critic, critic), tmp_path / "m.pt"))[1].algorithm == "DDPG or TD3"


def test_deeprls_noise_and_its_critics_of_actions_are_ignored(tmp_path):
    def body(inputs):
        return nn.ModuleDict({"layers": nn.ModuleList([nn.Linear(inputs, 8)])})

    noise = ["weight_sigma", "weight_epsilon", "bias_sigma", "bias_epsilon", "noise_in"]
    noisy = {f"fc_head.{leaf}": B for leaf in (*noise, "noise_out_weight", "noise_out_bias")}
    noisy |= {"fc_head.weight_mu": np.zeros((2, 8)), "fc_head.bias_mu": np.array([1.0, 2])}
    imported, _ = read(saved(state(body=body(4)) | noisy, tmp_path / "m.model"))
    assert outputs(imported, np.ones((1, 4)))["q_values"].tolist() == [[1, 2]]
    critics = {f"critic_body_{n}": body(5) for n in "12"} | {"fc_critic_1": nn.Linear(8, 1)}
    td3 = state(actor_body=body(3), fc_action=nn.Linear(8, 2), **critics)
    assert read(saved(td3, tmp_path / "m.model"))[1].algorithm == "DDPG or TD3"


@pytest.mark.parametrize(
    ("scope", "extras"),
    [
        ("acktr_model/", "KFAC/vFv:0 KFAC_STATS/concat:0 acktr_model/pi/w/Momentum:0"),
        ("acer_model/", "acer_model/pi/w/ExponentialMovingAverage:0"),
        ("pi/", "oldpi/pi/w:0 adversary/fully_connected/weights:0"),
    ],
)
def test_what_only_baselines_training_needs_is_ignored(scope, extras):
    names = (f"{scope}{layer}/{leaf}:0" for layer in ("pi/mlp_fc0", "pi", "vf") for leaf in "wb")
    content = dict(zip(names, tower(4, 8, 2) + tower(8, 1), strict=True))
    assert read(holding(content | dict.fromkeys(extras.split(), B)))[1].framework == "baselines"


def tower(*sizes):
    """Dense layers as TensorFlow saves them."""
    shapes = (shape for pair in pairwise(sizes) for shape in (pair, pair[1:]))
    return [np.float32(RANDOM.normal(size=shape) / shape[0] ** 0.5) for shape in shapes]


def through(x, parameters):
    for matrix, bias in zip(parameters[:-2:2], parameters[1::2], strict=False):
        x = np.maximum(x @ matrix + bias, 0)
    return x @ parameters[-2] + parameters[-1]


def read_sb2(folder, inputs, actions, parameters, **settings):
    settings |= {"observation_space": gym.spaces.Box(-9, 9, (inputs,)), "action_space": actions}
    (folder / "m.pkl").write_bytes(pickle.dumps((settings | {"policy": None}, parameters)))
    return read(folder / "m.pkl")[0]


@pytest.mark.parametrize("inputs", [5, 64])
@pytest.mark.parametrize("hidden", [(), (64,), (64, 64), (64, 32)])
@pytest.mark.parametrize(("dueling", "copies"), [(False, 2), (True, 2), (False, 4), (True, 4)])
def test_an_sb2_dqn_whose_layers_are_as_wide_as_its_actions(
    tmp_path, inputs, hidden, dueling, copies
):
    networks = [
        (tower(inputs, *hidden, 64), tower(inputs, *hidden, 1) if dueling else [])
        for _ in range(copies)
    ]
    parameters = [np.float32(0.1), *(each for q, value in networks for each in q + value)]
    settings = {"prioritized_replay": False, "param_noise": copies == 4}
    imported = read_sb2(tmp_path, inputs, gym.spaces.Discrete(64), parameters, **settings)
    (q, value), x = networks[0], np.float32(RANDOM.normal(size=(3, inputs)))
    expected = through(x, q)
    if dueling:
        expected += through(x, value) - expected.mean(1, keepdims=True)
    np.testing.assert_allclose(outputs(imported, x)["q_values"], expected, atol=1e-5)


@pytest.mark.parametrize(("inputs", "actions"), [(3, 8), (8, 8), (8, 1), (1, 1)])
@pytest.mark.parametrize("own_setting", ["target_entropy", "policy_delay", "nb_rollout_steps"])
def test_an_sb2_actor_whose_layers_are_as_wide_as_its_actions(
    tmp_path, inputs, actions, own_setting
):
    actor, q = tower(inputs, 8, 8, actions), tower(inputs + actions, 8, 8, 1)
    value, late_q = tower(inputs, 8, 8, 1), tower(inputs, 8) + tower(8 + actions, 8, 1)
    rest = {
        "target_entropy": [*tower(8, actions), *value, *q, *q, np.float32(0), *value],
        "policy_delay": q + q + tower(inputs, 8, 8, actions) + q + q,
        "nb_rollout_steps": late_q + tower(inputs, 8, 8, actions) + late_q,
    }[own_setting]
    space = gym.spaces.Box(-1, 1, (actions,))
    imported = read_sb2(tmp_path, inputs, space, actor + rest, **{own_setting: 1})
    x = np.float32(RANDOM.normal(size=(3, inputs)))
    found = outputs(imported, x)
    action = np.tanh(found["mean"]) if "mean" in found else found["action"]
    np.testing.assert_allclose(action, np.tanh(through(x, actor)), atol=1e-5)


def test_an_sb2_ddpg_with_its_running_sums_after_its_targets(tmp_path):
    actor, critic = tower(3, 8, 2), tower(3, 8) + tower(10, 1)
    sums = [np.full(3, 4.0), np.full(3, 26.0), np.float64(2)]
    settings = {"nb_rollout_steps": 1, "normalize_observations": True, "observation_range": (-5, 5)}
    parameters = 2 * (actor + critic) + sums
    imported = read_sb2(tmp_path, 3, gym.spaces.Box(-1, 1, (2,)), parameters, **settings)
    step = imported.observations.pipeline[0].steps[-1]
    assert (step.mean, step.deviation, step.clip) == ((2, 2, 2), (3, 3, 3), 5)


def test_an_sb2_dqn_over_images_has_hidden_layers_in_its_value_stream_alone(tmp_path):
    kernels = [np.zeros(shape, np.float32) for shape in ((8, 8, 4, 2), (1, 2, 1, 1))]
    dense, q, value = tower(800, 6), tower(6, 6), tower(6, 6, 6, 1)
    settings = {
        "observation_space": gym.spaces.Box(0, 255, (84, 84, 4), np.uint8),
        "action_space": gym.spaces.Discrete(6),
        "policy": None,
        "prioritized_replay": False,
    }
    (tmp_path / "m.pkl").write_bytes(pickle.dumps((settings, 2 * (kernels + dense + q + value))))
    found = outputs(read(tmp_path / "m.pkl")[0], np.zeros((1, 84, 84, 4), np.uint8))["q_values"]
    advantages, baseline = (through(np.maximum(dense[1], 0), stream) for stream in (q, value))
    np.testing.assert_allclose(found[0], advantages - advantages.mean() + baseline, atol=1e-5)


def test_an_sb2_actor_whose_end_cannot_be_told_is_refused(tmp_path):
    parameters = tower(3, 8, 8, 8) + tower(11, 5, 1)
    with pytest.raises(RollcastError, match="Cannot tell where the actor ends"):
        read_sb2(tmp_path, 3, gym.spaces.Box(-1, 1, (8,)), parameters, policy_delay=2)


def test_a_parameter_that_an_sb2_zip_does_not_list_is_named(checkpoints, tmp_path):
    source = checkpoints / "published/sb2/acktr-mountaincarcontinuous/MountainCarContinuous-v0.zip"
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(tmp_path / "m.zip", "w") as changed:
        assert "stray" not in json.loads(original.read("parameter_list"))
        parameters = np.load(io.BytesIO(original.read("parameters")))
        np.savez(planted := io.BytesIO(), stray=B, **parameters)
        changed.writestr("parameters", planted.getvalue())
        for name in ("data", "parameter_list"):
            changed.writestr(name, original.read(name))
    with pytest.raises(RollcastError, match=r"could be wrong: stray\."):
        read(tmp_path / "m.zip", normalize=False)
