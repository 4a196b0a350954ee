"""Random home-made networks, saved in the usual ways, against their own forward pass."""

import copy
import json
import pickle
import random
import subprocess
from itertools import pairwise

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from rollcast import RollcastError
from rollcast_exporters import export_checkpoint
from tests.support.exporting import exported, outputs_of
from tests.support.processes import ROLLCAST

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "gelu": nn.GELU}
ACTIVATIONS["leaky_relu:0.1"] = lambda: nn.LeakyReLU(0.1)
NORMS = [None, None, nn.LayerNorm, nn.BatchNorm1d]
NAMES = ["fc{}", "l{}", "linear{}", "layer_{}"]
HEADS = {
    "q": ("out", None),
    "dueling": ("advantage", "value"),
    "actor-critic": ("actor", "critic"),
    "deterministic": ("mu", None),
    "gaussian": ("mean_linear", "log_std_linear"),
}


class Network(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.kind, self.activation = draw.choice(list(HEADS)), draw.choice(list(ACTIVATIONS))
        self.env, self.inputs, outputs = ("Acrobot-v1", 6, 3)
        self.squash = None
        if self.kind in ("deterministic", "gaussian"):
            self.squash = draw.choice(["tanh", "none"])
            self.env, self.inputs, outputs = ("Pendulum-v1", 3, 1)
        widths = [self.inputs, *(draw.choice([6, 8, 8, 12]) for _ in range(draw.randint(1, 3)))]
        norm, name, has_prelu = draw.choice(NORMS), draw.choice(NAMES), draw.random() < 0.15
        named = []
        for n, (before, after) in enumerate(pairwise(widths), 1):
            named.append((name.format(n), nn.Linear(before, after)))
            if norm:
                named.append((f"norm{n}", norm(after)))
            activation = nn.PReLU(after) if has_prelu else ACTIVATIONS[self.activation]()
            named.append((f"prelu{n}" if has_prelu else f"activation{n}", activation))
        if draw.random() < 0.5:
            named = [("body", nn.Sequential(*(module for _, module in named)))]
        self.order = [key for key, _ in named]
        head, value = HEADS[self.kind]
        named.append((head, nn.Linear(widths[-1], outputs)))
        named += [(value, nn.Linear(widths[-1], 1))] if value else []
        if draw.random() < 0.3:  # People do not always define layers in the order of use.
            draw.shuffle(named)
        for key, module in named:
            self.add_module(key, module)
        for tensor in self.state_dict().values():
            if tensor.is_floating_point():
                tensor += torch.rand_like(tensor) * 0.3
        self.settings = {"norm_order": "before_activation"} if norm else {}
        self.settings |= {} if has_prelu else {"activation": self.activation}
        if self.squash:
            self.settings |= {"squash": self.squash, "action_scale": "bounds"}

    def forward(self, x):
        for key in self.order:
            x = getattr(self, key)(x)
        if self.kind == "dueling":
            return self.value(x) + (scores := self.advantage(x)) - scores.mean(1, keepdim=True)
        scores = getattr(self, HEADS[self.kind][0])(x)
        if not self.squash:
            return scores
        return 2 * (scores.tanh() if self.squash == "tanh" else scores.clamp(-1, 1))


def save(network, path, draw):
    weights = network.state_dict()
    optimiser = torch.optim.Adam(network.parameters(), lr=0)
    network(torch.randn(2, network.inputs)).sum().backward()
    optimiser.step()
    target = {name: tensor * 2 for name, tensor in copy.deepcopy(weights).items()}
    writers = [
        lambda: torch.save(weights, path),
        lambda: torch.save(network, path),
        lambda: torch.save({"model": dict(sorted(weights.items())), "scores": torch.ones(5)}, path),
        lambda: torch.save({f"module.{name}": each for name, each in weights.items()}, path),
        lambda: torch.save(
            {"model": weights, "optimizer": optimiser.state_dict(), "step": 9}, path
        ),
        lambda: torch.save({"target_net": target, "policy_net": weights}, path),
        lambda: save_file(weights, path),
        lambda: path.write_bytes(pickle.dumps(draw.choice([weights, network]))),
        lambda: np.savez(path.open("wb"), **{name: each.numpy() for name, each in weights.items()}),
    ]
    draw.choice(writers)()


def made(seed, folder):
    torch.manual_seed(seed)
    draw, path = random.Random(seed), folder / f"{seed}.pth"
    network = Network(draw).eval()
    save(network, path, draw)
    observations = torch.randn(16, network.inputs)
    with torch.no_grad():
        return network, path, observations, network(observations).numpy()


def test_a_random_network_with_its_architecture_set_is_right_or_refused(tmp_path):
    refused = []
    for seed in range(200):
        network, path, observations, expected = made(seed, tmp_path)
        try:
            outputs = outputs_of(path, observations, network.env, network.settings)
        except RollcastError:
            refused.append(seed)
            continue
        found = next(outputs[name] for name in ("logits", "q_values", "action") if name in outputs)
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4, err_msg=f"seed {seed}")
    assert len(refused) <= 20, refused


@pytest.mark.parametrize("seed", range(3))
def test_a_random_networks_export_gives_its_actions(tmp_path, seed):
    network, path, observations, expected = made(seed, tmp_path)
    policy = exported(path, tmp_path, env=network.env, settings=network.settings)
    actions = policy.agents(len(observations), mode="greedy").act(observations.numpy())
    wanted = expected if network.squash else expected.argmax(1)
    np.testing.assert_allclose(actions, wanted, atol=1e-4)


def test_without_an_environment_the_actions_are_asked_for(tmp_path):
    torch.save(nn.Sequential(nn.Linear(3, 8), nn.Linear(8, 4)).state_dict(), tmp_path / "a.pth")
    with pytest.raises(RollcastError, match=r"--env.*--set actions=continuous"):
        export_checkpoint(tmp_path / "a.pth", tmp_path / "a.onnx")


def test_a_refusal_lists_the_layers_and_prints_a_module_that_exports(tmp_path):
    layers = {"fc1": nn.Linear(4, 8), "residual": nn.Linear(8, 8), "fc2": nn.Linear(8, 2)}
    torch.save(nn.ModuleDict(layers).state_dict(), tmp_path / "a.pth")
    with pytest.raises(RollcastError, match=r"(?s)a residual network.*residual \[8, 8\]") as caught:
        export_checkpoint(tmp_path / "a.pth", tmp_path / "a.onnx", env="CartPole-v1")
    (tmp_path / "network.py").write_text(str(caught.value).partition("network:Network.\n")[2])
    flags = ["-o", "a.onnx", "--env", "CartPole-v1", "--module", "network:Network"]
    subprocess.run([*ROLLCAST, "export", "a.pth", *flags], cwd=tmp_path, check=True)
    assert (tmp_path / "a.onnx").is_file()


def mlp(*widths, activation=nn.ReLU):
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def saved(folder, content, name="agent.pth"):
    torch.save(content, folder / name)
    return folder / name


def assert_close(found, expected):
    torch.testing.assert_close(found.reshape(expected.shape), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("geometry", "area", "settings"),
    [
        ([(8, 4, 0), (4, 2, 0), (3, 1, 0)], 49, {}),
        ([(3, 2, 1)] * 4, 36, {"strides": "2:1,2:1,2:1,2:1"}),
    ],
    ids=["the usual strides", "strides that are set"],
)
def test_an_atari_network_gives_its_q_values(tmp_path, geometry, area, settings):
    convolutions = [part for each in geometry for part in (nn.Conv2d(4, 4, *each), nn.ReLU())]
    network = nn.Sequential(*convolutions, nn.Flatten(), *mlp(4 * area, 16, 6))
    frames = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    settings = settings | {"activation": "relu", "pixel_scale": 255}
    path = saved(tmp_path, network.state_dict())
    assert_close(
        outputs_of(path, frames, "PongNoFrameskip-v4", settings)["q_values"], network(frames / 255)
    )


def test_a_noisy_distributional_network_uses_its_means_and_its_support(tmp_path):
    network, support, x = mlp(4, 8, 2 * 11), torch.linspace(-3, 7, 11), torch.randn(5, 4)
    weights = {"support": support}
    for name, tensor in network.state_dict().items():
        weights |= {f"{name}_{part}": torch.randn_like(tensor) for part in ("sigma", "epsilon")}
        weights[f"{name}_mu"] = tensor
    outputs = outputs_of(saved(tmp_path, weights), x, "CartPole-v1", {"activation": "relu"})
    assert_close(outputs["q_values"], network(x).view(5, 2, 11).softmax(2) @ support)


def test_a_separate_critic_and_a_fixed_deviation_are_kept_in_half_precision(tmp_path):
    parts = {name: mlp(3, 8, 8, 1, activation=nn.Tanh) for name in ("actor", "critic")}
    agent, x = nn.ModuleDict(parts).half(), torch.randn(5, 3)
    path = saved(tmp_path, agent.state_dict() | {"log_std": torch.tensor([-0.5]).half()})
    settings = {"activation": "tanh", "squash": "none", "action_scale": 1}
    outputs = outputs_of(path, x, "Pendulum-v1", settings)
    assert_close(outputs["mean"], agent.float()["actor"](x))
    assert_close(outputs["value"], agent["critic"](x))
    assert_close(outputs["log_std"], torch.full((5,), -0.5))


def test_a_beta_policy_plays_its_mean(tmp_path):
    parts = {"fc1": nn.Linear(3, 8), "alpha_head": nn.Linear(8, 1), "beta_head": nn.Linear(8, 1)}
    path, x = saved(tmp_path, nn.ModuleDict(parts).state_dict()), torch.randn(5, 3)
    alpha, beta = (
        nn.functional.softplus(parts[name](parts["fc1"](x).relu())) + 1
        for name in ("alpha_head", "beta_head")
    )
    outputs = outputs_of(path, x, "Pendulum-v1", {"activation": "relu", "action_scale": "bounds"})
    assert_close(outputs["action"], 4 * alpha / (alpha + beta) - 2)


@pytest.mark.parametrize("is_beside", [False, True])
def test_a_saved_normaliser_is_applied(tmp_path, is_beside):
    network, x, mean, var = mlp(4, 8, 2), torch.randn(5, 4), torch.randn(4), torch.rand(4) + 0.5
    content = {"policy": network.state_dict()}
    if is_beside:
        np.savez(tmp_path / "obs_rms.npz", mean=mean.numpy(), var=var.numpy())
    else:
        content["obs_rms"] = {"mean": mean, "var": var, "count": torch.tensor(9.0)}
    settings = {"activation": "relu", "output": "logits"}
    policy = exported(saved(tmp_path, content), tmp_path, env="CartPole-v1", settings=settings)
    (agents := policy.agents(5, outputs=["probabilities"])).act(x.numpy())
    expected = network((x - mean) / var.sqrt()).softmax(1)
    assert_close(torch.from_numpy(agents.outputs["probabilities"]), expected)


def test_one_of_several_policies_in_a_file_can_be_named(tmp_path):
    networks, x = {name: mlp(4, 8, 2) for name in ("red", "blue")}, torch.randn(5, 4)
    path = saved(tmp_path, {name: each.state_dict() for name, each in networks.items()})
    outputs = outputs_of(path, x, "CartPole-v1", {"activation": "relu", "state_dict": "blue"})
    assert_close(outputs["q_values"], networks["blue"](x))


def test_a_critic_alone_is_refused_with_the_name_of_its_actor(checkpoints, tmp_path):
    critic = checkpoints / "wild/torch-udacity-ddpg/checkpoint_critic.pth"
    with pytest.raises(RollcastError, match=r"looks like a critic.*checkpoint_actor\.pth"):
        export_checkpoint(critic, tmp_path / "a.onnx", env="Pendulum-v1")


def test_a_dqns_outputs_span_a_continuous_action(tmp_path):
    network, x = mlp(3, 8, 5), torch.randn(20, 3) * 9
    path = saved(tmp_path, network.state_dict())
    outputs = outputs_of(path, x, "Pendulum-v1", {"activation": "relu"})
    assert_close(outputs["action"], network(x).argmax(1) - 2.0)


def test_an_actor_is_found_beside_twin_critics(tmp_path):
    parts = {"actor": mlp(8, 16, 2), "q1": mlp(10, 16, 1), "q2": mlp(10, 16, 1)}
    path, x = saved(tmp_path, nn.ModuleDict(parts).state_dict()), torch.randn(5, 8)
    settings = {"activation": "relu", "squash": "sigmoid"}
    outputs = outputs_of(path, x, "LunarLanderContinuous-v3", settings)
    assert_close(outputs["action"], 2 * parts["actor"](x).sigmoid() - 1)


@pytest.mark.parametrize("names", ["_n _M _S", "z_filter_n z_filter_m z_filter_s", "n mean M2"])
def test_a_normaliser_that_saves_sums_of_squares_is_applied(tmp_path, names):
    network, seen = mlp(3, 8, 1), torch.randn(9, 3) * 3 + 1
    running = dict(zip(names.split(), (9, seen.mean(0), seen.var(0) * 8), strict=True))
    if "M2" in running:
        (tmp_path / "env.json").write_text(json.dumps(running, default=torch.Tensor.tolist))
        (tmp_path / "other.json").write_text("{")
    content = {"actor": network.state_dict()} | ({} if "M2" in running else running)
    settings = {"activation": "relu", "squash": "none", "action_scale": 1}
    policy = exported(saved(tmp_path, content), tmp_path, env="Pendulum-v1", settings=settings)
    expected = network((seen - seen.mean(0)) / seen.std(0))
    assert_close(torch.from_numpy(policy.agents(9).act(seen.numpy())), expected)


def test_an_atari_network_may_use_some_of_the_actions(tmp_path):
    network = nn.Sequential(nn.Conv2d(4, 2, 8, 4), nn.ReLU(), nn.Flatten(), nn.Linear(800, 3))
    frames = torch.randint(256, (20, 4, 84, 84), dtype=torch.uint8)
    outputs = outputs_of(saved(tmp_path, network.state_dict()), frames, "PongNoFrameskip-v4", {})
    assert_close(outputs["action"], torch.tensor([0, 2, 3])[network(frames / 255).argmax(1)])


def test_heads_that_sort_before_their_body_are_no_critic(tmp_path):
    parts = {"action": nn.Linear(8, 2), "baseline": nn.Linear(8, 1), "body": nn.Linear(4, 8)}
    path, x = saved(tmp_path, nn.ModuleDict(parts).state_dict()), torch.randn(5, 4)
    outputs = outputs_of(path, x, "CartPole-v1", {"activation": "relu", "output": "logits"})
    assert_close(outputs["logits"], parts["action"](parts["body"](x).relu()))
