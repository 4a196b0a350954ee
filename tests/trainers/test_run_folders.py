"""Sample Factory's and RLlib's recorded runs, moved about and altered as users' are."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from rollcast.errors import InvalidInputError
from rollcast_exporters.checkpoint import open_checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks import detect
from rollcast_exporters.locate import locate

RECORDED = Path(__file__).with_name("recorded")
MODULES = "learner_group/learner/rl_module"


@pytest.fixture
def run(tmp_path):
    return lambda case: shutil.copytree(RECORDED / case / "run", tmp_path / "run")


def read(path, **settings):
    context = ExportContext(open_checkpoint(locate(path), 10**8), None, settings)
    policy = detect(context.checkpoint).read(context)
    context.check_all_read()
    return policy, {each.key: each.value for each in context.provenance("", "").assumed}


def replace_in(file, old, new):
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new))


def change_weights(folder, change, **config):
    (file,) = folder.glob("checkpoint_p0/*.pth")
    torch.save({"model": change(torch.load(file)["model"])}, file)
    saved = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(saved | config))


def with_images(channels, height, width, path, filters):
    def change(weights):
        kept = {name: w for name, w in weights.items() if "encoder" not in name}
        for name in ("running_mean", "running_var"):
            key = f"obs_normalizer.running_mean_std.running_mean_std.obs.{name}"
            kept[key] = torch.ones(channels, height, width)
        shapes = {"conv_head.0": (32, channels, 8, 8), "conv_head.2": (64, 32, 4, 4)}
        shapes |= {"conv_head.4": (filters[0], 64, 3, 3), "mlp_layers.0": (4, filters[1])}
        for name, shape in shapes.items():
            kept[f"encoder.{path}.enc.{name}.weight"] = torch.zeros(shape)
            kept[f"encoder.{path}.enc.{name}.bias"] = torch.zeros(shape[0])
        return kept

    return change


def test_sample_factory_gives_its_latest_checkpoint_and_reads_the_old_config_name(run):
    folder = run("sample_factory-2.1/gru")
    (folder / "config.json").rename(folder / "cfg.json")
    for name in ("best_000000009_99_reward_1.000.pth", "checkpoint_000000001_32.pth"):
        (folder / "checkpoint_p0" / name).touch()
    policy, assumed = read(folder)
    assert policy.observations.env.recipe.id == "Acrobot-v1"
    assert assumed == {}


def test_sample_factory_without_a_config_says_what_it_assumed(run):
    folder = run("sample_factory-2.1/gru")
    (folder / "config.json").unlink()
    assert read(folder, actions=3)[1].keys() == {"activation", "obs_scale", "obs_subtract_mean"}


def test_sample_factory_asks_what_the_outputs_are_without_an_environment(run):
    with pytest.raises(InvalidInputError, match="--set actions=5"):
        read(run("sample_factory-2.1/tuple"))


def test_sample_factory_atari_is_resized_before_it_is_made_gray(run):
    folder = run("sample_factory-2.1/gru")
    change = with_images(4, 84, 84, "encoders.obs", (64, 3136))
    change_weights(folder, change, env="atari_freeway", env_frameskip=4)
    observations = read(folder)[0].observations
    assert observations.env.recipe.id == "FreewayNoFrameskip-v4"
    assert observations.env.recipe.atari.frame_skip == 4
    resize, gray, *_, stack = observations.pipeline[0].steps
    assert [type(step).__name__ for step in (resize, gray)] == ["Resize", "Grayscale"]
    assert (stack.frames, stack.padding) == (4, "repeat")


def test_sample_factory_doom_needs_no_setting(run):
    folder = run("sample_factory-2.1/gru")
    change = with_images(3, 72, 128, "basic_encoder", (128, 2304))
    change_weights(folder, change, env="doom_health_gathering_supreme")
    policy = read(folder)[0]
    assert policy.observations.observation_space.shape == (72, 128, 3)
    assert policy.action_space.n == 3


def test_sample_factory_names_a_pixel_scale_that_is_not_a_number(run):
    folder = run("sample_factory-2.1/gru")
    change_weights(folder, with_images(4, 84, 84, "encoders.obs", (64, 3136)))
    (folder / "config.json").unlink()
    with pytest.raises(InvalidInputError, match=r"^--set obs_scale=half: "):
        read(folder, actions=3, obs_scale="half")


def test_a_custom_sample_factory_encoder_is_refused_by_name(run):
    folder = run("sample_factory-2.1/gru")
    change_weights(folder, lambda weights: weights | {"encoder.attention.weight": torch.ones(2)})
    with pytest.raises(InvalidInputError, match=r"custom encoder \(encoder.attention"):
        read(folder)


@pytest.mark.parametrize(
    ("case", "policies"),
    [("rllib-2.61/ppo-discrete", MODULES), ("rllib-2.9/ppo-lstm", "policies")],
)
def test_one_of_several_rllib_policies_must_be_named(run, case, policies):
    folder = run(case)
    other = RECORDED / case.split("/")[0] / "sac" / "run" / policies / "default_policy"
    shutil.copytree(other, folder / policies / "other")
    with pytest.raises(InvalidInputError, match="policy=NAME: default_policy, other"):
        read(folder)
    assert read(folder, policy="default_policy")[0].algorithm == "PPO"


def test_an_rllib_module_alone_says_what_it_assumed(run, tmp_path):
    module = run("rllib-2.61/ppo-normalized") / MODULES / "default_policy"
    assert read(module)[1] == {}
    alone = module.rename(tmp_path / "alone")
    assert read(alone)[1] == {"normalize": "false", "normalize_actions": "true"}


def test_a_tune_trial_gives_its_last_checkpoint(run, tmp_path):
    last = run("rllib-2.9/dqn").rename(tmp_path / "checkpoint_000010")
    shutil.copytree(last, tmp_path / "checkpoint_000009")
    assert last in locate(tmp_path).parents


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        (f"{MODULES}/default_policy", b"DefaultPPOTorchRLModule", b"DreamerV3_TorchRLModule"),
        (f"{MODULES}/default_policy", b"ray.rllib.algorithms.ppo.t", b"own.rllib.algorithms.ppo.t"),
        ("env_runner/env_to_module_connector", b"MeanStdFilter", b"FrameStacking"),
    ],
)
def test_a_custom_rllib_part_is_refused_by_name(run, file, old, new):
    folder = run("rllib-2.61/ppo-normalized")
    replace_in(folder / file / "class_and_ctor_args.pkl", old, new)
    with pytest.raises(InvalidInputError, match=new.decode()):
        read(folder)


def test_an_rllib_run_without_its_connectors_is_refused(run):
    folder = run("rllib-2.61/ppo-normalized")
    shutil.rmtree(folder / "env_runner")
    with pytest.raises(InvalidInputError, match="lacks its env_to_module_connector"):
        read(folder)


def test_rllib_rescales_the_spread_with_the_mean(run):
    folder, inputs = run("rllib-2.61/ppo-normalized"), {"observation": torch.ones(1, 3)}
    scaled, plain = (read(folder, normalize_actions=on)[0].network(inputs, None) for on in (1, 0))
    np.testing.assert_allclose(scaled["mean"], 2 * plain["mean"], atol=1e-6)
    np.testing.assert_allclose(scaled["log_std"].exp(), 2 * plain["log_std"].exp(), rtol=1e-6)
