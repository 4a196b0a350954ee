"""Flax's parameters in other arrangements than those that tests/trainers has from Flax itself."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional

from rollcast import RollcastError
from rollcast_exporters.checkpoint import open_checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks import detect


def layer(*shape):
    random = np.random.default_rng(shape)
    return {"bias": random.normal(size=shape[-1]), "kernel": random.normal(size=shape)}


def dense(x, params):
    return x @ params["kernel"] + params["bias"]


def outputs(content, file, x, env, **settings):
    file.write_bytes(pickle.dumps(content))
    context = ExportContext(open_checkpoint(file, 1 << 24), env, settings)
    importer = detect(context.checkpoint)
    policy = importer.read(context)
    context.check_all_read()
    assert importer.name == "flax"
    return policy.network({"observation": torch.from_numpy(x)}, None)


MLP = {"Dense_0": layer(4, 5), "Dense_1": layer(5, 2)}
X = np.random.default_rng(0).normal(size=(3, 4))
ARRANGEMENTS = {
    "bare": MLP,
    "train state": {
        "step": np.array(9),
        "params": {"params": MLP},
        "target_params": {"params": MLP},
        "opt_state": {"0": {"mu": {"params": MLP}}},
    },
    "flattened": {f"params,{name},{key}": MLP[name][key] for name in MLP for key in MLP[name]},
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_each_arrangement_gives_the_same_network(name, tmp_path):
    found = outputs(ARRANGEMENTS[name], tmp_path / "dqn.pkl", X, "CartPole-v1")
    expected = dense(dense(X, MLP["Dense_0"]).clip(0), MLP["Dense_1"])
    np.testing.assert_allclose(found["q_values"], expected, atol=1e-5)


def test_cleanrls_atari_ppo(tmp_path):
    body = {"Conv_0": layer(8, 8, 4, 2), "Dense_0": layer(800, 5)}
    actor, critic = layer(5, 4), layer(5, 1)
    parts = [{"params": each} for each in (body, {"Dense_0": actor}, {"Dense_0": critic})]
    frames = np.random.default_rng(0).integers(256, size=(2, 4, 84, 84), dtype=np.uint8)
    file = tmp_path / "ppo.cleanrl_model"
    found = outputs([{"seed": 1}, parts], file, frames, "BreakoutNoFrameskip-v4")

    bias, kernel = map(torch.from_numpy, body["Conv_0"].values())
    maps = functional.conv2d(torch.from_numpy(frames / 255), kernel.permute(3, 2, 0, 1), bias, 4)
    features = dense(maps.relu().permute(0, 2, 3, 1).flatten(1).numpy(), body["Dense_0"]).clip(0)
    np.testing.assert_allclose(found["logits"], dense(features, actor), rtol=1e-4)
    np.testing.assert_allclose(found["value"], dense(features, critic), rtol=1e-4)


def test_agents_that_were_trained_side_by_side_are_refused(tmp_path):
    with pytest.raises(RollcastError, match="several agents along a leading axis"):
        outputs({"params": {"Dense_0": layer(3, 4, 2)}}, tmp_path / "a.pkl", X, "CartPole-v1")
