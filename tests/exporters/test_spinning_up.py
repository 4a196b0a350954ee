"""Spinning Up is not on PyPI, so these modules copy only its names and its layout."""

import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

from rollcast.errors import InvalidInputError
from tests.support.exporting import exported
from tests.trainers.recording import episode


class MLPActorCritic(nn.ModuleDict): ...


class MLPCategoricalActor(nn.ModuleDict): ...


class MLPGaussianActor(nn.ModuleDict): ...


class MLPActor(nn.ModuleDict): ...


class SquashedGaussianMLPActor(nn.ModuleDict): ...


def mlp(inputs, outputs, activation=nn.Tanh, last=nn.Identity):
    return nn.Sequential(nn.Linear(inputs, 5), activation(), nn.Linear(5, outputs), last())


def save(folder, actor, env=None, name="model.pt", **critics):
    (folder / "pyt_save").mkdir(exist_ok=True)
    torch.save(MLPActorCritic({"pi": actor, **critics}), folder / "pyt_save" / name)
    if env:
        (folder / "vars.pkl").write_bytes(pickle.dumps({"env": gym.make(env)}))


def categorical(x):
    net = mlp(x.shape[1], 3, partial(nn.LeakyReLU, 0.3))
    return MLPCategoricalActor({"logits_net": net}), net(x).argmax(1)


def gaussian(x):
    actor = MLPGaussianActor({"mu_net": mlp(3, 1)})
    actor.log_std = nn.Parameter(torch.tensor([-0.5]))
    return actor, actor.mu_net(x)


def deterministic(x):
    actor = MLPActor({"pi": mlp(3, 1, nn.ReLU, nn.Tanh)})
    actor.act_limit = np.float32(2)
    return actor, 2 * actor.pi(x)


def squashed(x):
    heads = {"mu_layer": nn.Linear(4, 1), "log_std_layer": nn.Linear(4, 1)}
    actor = SquashedGaussianMLPActor({"net": mlp(3, 4, nn.ELU, nn.ELU), **heads})
    actor.act_limit = np.float32(2)
    return actor, 2 * actor.mu_layer(actor.net(x)).tanh()


@pytest.mark.parametrize("build", [categorical, gaussian, deterministic, squashed])
def test_a_run_folder_exports_its_last_model(build, tmp_path):
    torch.manual_seed(0)
    env, width = (None, 6) if build is categorical else ("Pendulum-v1", 3)
    x = torch.from_numpy(episode(width))
    value = mlp(width, 1)
    has_value = build in (categorical, gaussian)
    critics = {"v": nn.ModuleDict({"v_net": value})} if has_value else {"q1": mlp(4, 1)}
    save(tmp_path, build(x)[0], name="model9.pt", **critics)
    actor, expected = build(x)
    save(tmp_path, actor, env, "model10.pt", **critics)

    policy = exported(tmp_path, tmp_path)

    assert policy.manifest.provenance.framework == "spinning-up"
    assert policy.manifest.environment.id == env
    agent = policy.agent(mode="greedy", outputs=["value"] if has_value else [])
    for row, action in zip(x, expected.detach(), strict=True):
        np.testing.assert_allclose(agent.act(row.numpy()), action, atol=1e-5)
        if has_value:
            np.testing.assert_allclose(agent.outputs["value"], value(row).item(), atol=1e-5)


@pytest.mark.parametrize("activation", [partial(nn.Softplus, 3), nn.Tanhshrink])
def test_an_unknown_activation_is_refused_by_name(activation, tmp_path):
    save(tmp_path, MLPCategoricalActor({"logits_net": mlp(4, 2, activation)}))
    with pytest.raises(InvalidInputError, match=type(activation()).__name__):
        exported(tmp_path, tmp_path)
