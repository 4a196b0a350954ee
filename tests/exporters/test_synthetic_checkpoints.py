"""Layouts for which no real file is at hand, made as their frameworks' source describes them."""

import io
import pickle
import zipfile
from itertools import pairwise

import gymnasium as gym
import joblib
import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

from rollcast import RollcastError
from tests.support.bundles import bundle_parts, save_bundle
from tests.support.exporting import assumed, exported, outputs_of

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return np.float32(RANDOM.normal(size=shape) / np.prod(shape[:-1]) ** 0.5)


def dense(inputs, outputs):
    return [weights(inputs, outputs), weights(outputs)]


def named(layers, leaves=("w", "b")):
    return {
        f"{name}/{leaf}": a
        for name, layer in layers.items()
        for leaf, a in zip(leaves, layer, strict=True)
    }


def through(x, *layers, between=np.tanh):
    for matrix, bias in layers[:-1]:
        x = between(x @ matrix + bias)
    return x @ layers[-1][0] + layers[-1][1]


def relu(x):
    return np.maximum(x, 0)


def assert_outputs(policy, x, **expected):
    batch, state = policy.example(len(x))
    batch = batch._replace(observations={"observation": x}, preprocessed=True)
    found = policy.infer(batch, state).graph_outputs
    for name, values in expected.items():
        values = values.detach() if isinstance(values, torch.Tensor) else values
        np.testing.assert_allclose(found[name], values, rtol=0, atol=1e-4, err_msg=name)


def test_acer_values_a_state_by_its_expected_q(tmp_path):
    hidden, pi, q, x = dense(4, 8), dense(8, 3), dense(8, 3), weights(5, 4)
    joblib.dump(
        named({"acer_model/pi/mlp_fc0": hidden, "acer_model/pi": pi, "acer_model/q": q}),
        tmp_path / "m",
    )
    logits = through(x, hidden, pi)
    value = (softmax(logits, 1) * through(x, hidden, q)).sum(1)
    assert_outputs(exported(tmp_path / "m", tmp_path), x, logits=logits, value=value)


@pytest.mark.parametrize(("name", "slope"), [("leaky_relu", 0.2), ("leaky_relu:0.1", 0.1)])
def test_an_assumed_activation_can_be_set_with_a_slope(tmp_path, name, slope):
    hidden, pi, x = dense(4, 8), dense(8, 3), weights(5, 4)
    layers = {"ppo2_model/pi/mlp_fc0": hidden, "ppo2_model/pi": pi, "ppo2_model/vf": dense(8, 1)}
    joblib.dump(named(layers), tmp_path / "m")
    found = outputs_of(tmp_path / "m", torch.tensor(x), None, {"activation": name})
    expected = through(x, hidden, pi, between=lambda h: np.maximum(h, slope * h))
    np.testing.assert_allclose(found["logits"], expected, rtol=0, atol=1e-5)


def test_trpo_with_no_policy_head_and_one_hot_observations(tmp_path):
    hidden, vf = dense(16, 4), dense(4, 1)
    save_bundle(
        tmp_path / "m",
        named({"pi/pi/mlp_fc0": hidden, "pi/vf": vf, "oldpi/pi/mlp_fc0": dense(16, 4)}),
    )
    agent = exported(tmp_path / "m", tmp_path, env="FrozenLake-v1").agent(outputs=["probabilities"])
    agent.act(5)
    assert agent.outputs["probabilities"] == pytest.approx(
        softmax(np.tanh(hidden[0][5] + hidden[1])), abs=1e-5
    )


def test_acktr_with_the_small_cnn(tmp_path):
    first, second = nn.Conv2d(4, 8, 8, 4), nn.Conv2d(8, 16, 4, 2)
    c1, c2 = (
        [c.weight.detach().numpy().transpose(2, 3, 1, 0), c.bias.detach().numpy()]
        for c in (first, second)
    )
    fc1, pi = dense(1296, 128), dense(128, 6)
    layers = {"pi/c1": c1, "pi/c2": c2, "pi/fc1": fc1, "pi": pi, "vf": dense(128, 1)}
    joblib.dump(
        named({f"acktr_model/{name}": each for name, each in layers.items()}), tmp_path / "m"
    )
    x = RANDOM.integers(256, size=(2, 84, 84, 4), dtype=np.uint8)
    maps = second(first(torch.tensor(x).permute(0, 3, 1, 2) / 255).relu()).relu()
    features = maps.permute(0, 2, 3, 1).flatten(1).detach().numpy()
    assert_outputs(
        exported(tmp_path / "m", tmp_path), x, logits=through(features, fc1, pi, between=relu)
    )


@pytest.mark.parametrize("inner", ["joblib", "bundle"])
def test_deepqs_pickled_zip(tmp_path, inner):
    hidden, head, x = dense(4, 8), dense(8, 2), weights(5, 4)
    scope = "deepq/q_func/fully_connected"
    arrays = named({scope: hidden, f"{scope}_1": head}, ("weights", "biases"))
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        joblib.dump(arrays, dumped := io.BytesIO())
        for suffix, data in (
            bundle_parts(arrays) if inner == "bundle" else {"": dumped.getvalue()}
        ).items():
            archive.writestr(f"model{suffix}", data)
    (tmp_path / "m.pkl").write_bytes(pickle.dumps((zipped.getvalue(), {"q_func": relu})))
    assert_outputs(
        exported(tmp_path / "m.pkl", tmp_path), x, q_values=through(x, hidden, head, between=relu)
    )


def test_a_tensorpack_npy_reads_as_its_npz_does(original_cases, tmp_path):
    case = original_cases / "tensorpack-dqn-npz"
    saved = {
        name.replace("prelu/", ""): a for name, a in np.load(case / "DQN-Breakout.npz").items()
    }
    np.save(tmp_path / "old.npy", saved)
    reference = np.load(case / "reference.npz")
    assert_outputs(
        exported(tmp_path / "old.npy", tmp_path), reference["obs"], q_values=reference["q"]
    )


def save_sb2(folder, layers, **settings):
    spaces = {
        "observation_space": gym.spaces.Box(-9, 9, (3,)),
        "action_space": gym.spaces.Box(-2, 2, (2,)),
    }
    parameters = [array for layer in layers for array in layer]
    (folder / "m.pkl").write_bytes(pickle.dumps((spaces | {"policy": None} | settings, parameters)))
    return exported(folder / "m.pkl", folder)


def test_stable_baselines_with_shared_layers_and_towers_of_unequal_depth(tmp_path):
    shared, pi0, vf0, vf1, vf, pi = (
        dense(3, 8),
        dense(8, 6),
        dense(8, 5),
        dense(5, 4),
        dense(4, 1),
        dense(6, 2),
    )
    log_std, x = weights(1, 2), weights(5, 3)
    arguments = {"net_arch": [8, {"pi": [6], "vf": [5, 4]}], "act_fun": relu}
    policy = save_sb2(
        tmp_path,
        [shared, pi0, vf0, vf1, vf, pi, [log_std], dense(4, 2)],
        cliprange=0.2,
        policy_kwargs=arguments,
    )
    value = through(x, shared, vf0, vf1, vf, between=relu).ravel()
    assert_outputs(
        policy,
        x,
        mean=through(x, shared, pi0, pi, between=relu),
        value=value,
        log_std=log_std.repeat(5, 0),
    )


def test_stable_baselines_with_an_lstm(tmp_path):
    fc0, fc1, wx, wh, b, vf, pi = (
        dense(3, 8),
        dense(8, 8),
        weights(8, 16),
        weights(4, 16),
        weights(16),
        dense(4, 1),
        dense(4, 2),
    )
    x = weights(5, 3)
    write, _, read, candidate = np.split(np.tanh(through(x, fc0, fc1)) @ wx + b, 4, 1)
    hidden = np.tanh(np.tanh(candidate) / (1 + np.exp(-write))) / (1 + np.exp(-read))
    policy = save_sb2(tmp_path, [fc0, fc1, [wx, wh, b], vf, pi, [weights(1, 2)]])
    assert_outputs(policy, x, mean=through(hidden, pi))


@pytest.mark.parametrize("own_setting", ["target_entropy", "policy_delay", "nb_rollout_steps"])
def test_stable_baselines_off_policy_actors(tmp_path, own_setting):
    fc0, fc1, head, x = dense(3, 8), dense(8, 8), dense(8, 2), weights(5, 3)
    policy = save_sb2(tmp_path, [fc0, fc1, head, dense(8, 2), dense(5, 8)], **{own_setting: 1})
    assert_outputs(policy, x, action=2 * np.tanh(through(x, fc0, fc1, head, between=relu)))


def mlp(activation, *sizes):
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def save_torch(folder, name, extra=None, **modules):
    torch.save(nn.ModuleDict(modules).state_dict() | (extra or {}), folder / name)
    return folder / name


def test_cleanrl_sac_squashes_into_its_saved_bounds(tmp_path):
    parts = {
        "fc1": nn.Linear(3, 8),
        "fc2": nn.Linear(8, 8),
        "fc_mean": nn.Linear(8, 1),
        "fc_logstd": nn.Linear(8, 1),
    }
    bounds = {"action_scale": torch.tensor([2.0]), "action_bias": torch.tensor([1.0])}
    x = weights(5, 3)
    hidden = parts["fc2"](parts["fc1"](torch.tensor(x)).relu()).relu()
    assert_outputs(
        exported(save_torch(tmp_path, "sac.cleanrl_model", bounds, **parts), tmp_path),
        x,
        action=parts["fc_mean"](hidden).tanh() * 2 + 1,
        log_std=-5 + 3.5 * (parts["fc_logstd"](hidden).tanh() + 1),
    )


def test_cleanrls_continuous_ppo_is_refused_without_the_statistics_that_it_never_saves(tmp_path):
    actor, x = mlp(nn.Tanh, 3, 8, 8, 1), weights(5, 3)
    spread = {"actor_logstd": torch.zeros(1, 1)}
    file = save_torch(
        tmp_path, "ppo.cleanrl_model", spread, actor_mean=actor, critic=mlp(nn.Tanh, 3, 8, 8, 1)
    )
    with pytest.raises(RollcastError, match="statistics were not saved"):
        exported(file, tmp_path)
    assert_outputs(
        exported(file, tmp_path, settings={"normalize": False}), x, mean=actor(torch.tensor(x))
    )


def test_cleanrls_atari_ppo(tmp_path):
    convolutions = (nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3))
    network = nn.Sequential(*(part for each in convolutions for part in (each, nn.ReLU())))
    network.extend([nn.Flatten(), nn.Linear(3136, 16), nn.ReLU()])
    actor, x = nn.Linear(16, 4), RANDOM.integers(256, size=(2, 4, 84, 84), dtype=np.uint8)
    policy = exported(
        save_torch(tmp_path, "m", network=network, actor=actor, critic=nn.Linear(16, 1)), tmp_path
    )
    assert_outputs(policy, x, logits=actor(network(torch.tensor(x) / 255)))
    assert assumed(policy)["stack_padding"] == "repeat"


def test_deeprls_categorical_head_is_the_mean_of_its_support(tmp_path):
    body, head = nn.ModuleDict({"layers": nn.ModuleList([nn.Linear(4, 8)])}), nn.Linear(8, 2 * 50)
    x = weights(5, 4)
    file = save_torch(
        tmp_path, "CategoricalDQNAgent-CartPole-v0-1.model", body=body, fc_categorical=head
    )
    atoms = head(body["layers"][0](torch.tensor(x)).relu()).view(5, 2, 50).softmax(2)
    assert_outputs(exported(file, tmp_path), x, q_values=atoms @ torch.linspace(-100, 100, 50))


def save_ikostrikov(folder, inputs, actions, *, acktr=False):
    actor, head = mlp(nn.Tanh, inputs, 8, 8), nn.Linear(8, actions)
    base = nn.ModuleDict(
        {"actor": actor, "critic": mlp(nn.Tanh, inputs, 8, 8), "critic_linear": nn.Linear(8, 1)}
    )
    saved = nn.ModuleDict({"base": base, "dist": nn.ModuleDict({"fc_mean": head})}).state_dict()
    if acktr:
        saved = {
            name.replace(".weight", ".module.weight").replace(
                ".bias", ".add_bias._bias"
            ): each.view(len(each), -1)
            for name, each in saved.items()
        }
    torch.save([saved | {"dist.logstd._bias": torch.zeros(actions, 1)}, None], folder / "m.pt")
    return lambda x: head(actor(torch.tensor(x, dtype=torch.float32)).tanh()).detach().numpy()


def test_acktrs_renamed_layers_and_the_timestep_feature(tmp_path):
    network = save_ikostrikov(tmp_path, 4, 1, acktr=True)
    policy = exported(tmp_path / "m.pt", tmp_path, env="Pendulum-v0")
    assert assumed(policy) == {"timestep": "true"}
    agent = policy.agent()
    for step in range(3):
        assert agent.act([1, 0, 0.5]) == pytest.approx(network([1, 0, 0.5, step]), abs=1e-5)


def test_dm_control_observations_are_flattened_in_the_tasks_own_order(tmp_path):
    network = save_ikostrikov(tmp_path, 24, 6)
    policy = exported(tmp_path / "m.pt", tmp_path, env="dm.walker.walk", settings={"max_steps": 5})
    parts = {"orientations": weights(14), "height": np.float32(1.5), "velocity": weights(9)}
    assert policy.agent().act(parts) == pytest.approx(
        network(np.hstack(list(parts.values()))), abs=1e-5
    )
