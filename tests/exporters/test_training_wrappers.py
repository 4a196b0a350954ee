"""What is inferred about the wrappers of training, and how a user gives the rest."""

import json
import shutil
import zipfile
from functools import partial

import cv2
import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium.wrappers import FlattenObservation, FrameStackObservation
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from rollcast import RollcastError
from rollcast.policy.pipeline import Pipeline
from rollcast.policy.spaces import Box
from rollcast.policy.transforms import Normalize, Resize, TimeFeature
from rollcast_exporters.checkpoint import Checkpoint, open_checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.frameworks import detect
from rollcast_exporters.frameworks.stable_baselines.zoo import read_zoo_setup
from rollcast_exporters.locate import locate
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ImageInput, TrainingSetup, VectorInput

GRAY = "[gray, {step: resize, height: 48, width: 48}]"


class Read:
    """What the importer makes of a checkpoint, short of converting it."""

    def __init__(self, path, env=None, **settings):
        context = ExportContext(open_checkpoint(locate(path), 1 << 30), env, settings)
        self.policy = detect(context.checkpoint).read(context)
        context.check_all_read()
        self.provenance = context.provenance("", "")
        self.assumed = {each.key: each.value for each in self.provenance.assumed}
        self.observations = self.policy.observations
        self.steps = self.observations.pipeline[0].steps


class LastAction(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        space, actions = env.observation_space, env.action_space
        is_box = isinstance(actions, gym.spaces.Box)
        low, high = (actions.low, actions.high) if is_box else (0, actions.n - 1)
        bounds = np.float32(np.append(space.low, low)), np.float32(np.append(space.high, high))
        self.observation_space = gym.spaces.Box(*bounds)

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return np.float32(np.append(observation, 0)), info

    def step(self, action):
        observation, *rest = self.env.step(action)
        return np.float32(np.append(observation, action)), *rest


def save(path, env, steps=0, algorithm=A2C, seed=0, **policy_kwargs):
    options = {"buffer_size": 50} if algorithm is DQN else {}
    policy_kwargs = {"net_arch": [4]} | policy_kwargs
    model = algorithm("MlpPolicy", env, seed=seed, policy_kwargs=policy_kwargs, **options)
    (model.learn(steps) if steps else model).save(path)
    return model


def normalized(path, statistics, algorithm=A2C, seed=0):
    env = VecNormalize(make_vec_env("CartPole-v1", seed=seed))
    model = save(path, env, 10, algorithm, seed)
    statistics.parent.mkdir(parents=True, exist_ok=True)
    env.save(statistics)
    return model, env


def infer(path, setup, env=None, **settings):
    """`setup` is a `TrainingSetup`, or the space that a Stable Baselines model records."""
    context = ExportContext(Checkpoint(path, "", "test", None, SizeLimit(1 << 20)), env, settings)
    if not isinstance(setup, TrainingSetup):
        setup = read_zoo_setup(context, setup, used_vec_normalize=False)
    observations = infer_preprocessing(context, setup)
    return observations, {each.key: each.value for each in context.provenance("", "").assumed}


def network_inputs(observations, episode):
    pipeline = Pipeline(observations.observation_space, observations.pipeline)
    stacks = {name: spec.example() for name, spec in pipeline.stacks.items()}
    return [
        pipeline({"observation": raw[None]}, np.array([step]), stacks)["observation"][0]
        for step, raw in enumerate(episode)
    ]


def play(env):
    return [env.reset(seed=0)[0], *(env.step(action)[0] for action in (0, 1, 1, 0))]


@pytest.mark.parametrize("algorithm", [A2C, DQN])
@pytest.mark.parametrize("config", ["", "# nothing", "{}", "lr: 3", "policy: MlpPolicy"])
def test_a_config_that_is_silent_on_normalisation_does_not_drop_it(tmp_path, algorithm, config):
    _, env = normalized(tmp_path / "m.zip", tmp_path / "vecnormalize.pkl", algorithm)
    (tmp_path / "config.yml").write_text(config)
    assert Read(tmp_path / "m.zip").steps[0].mean == tuple(env.obs_rms.mean)


def test_a_published_run_with_an_empty_config_keeps_or_misses_its_statistics(checkpoints, tmp_path):
    source, run = checkpoints / "sb3/a2c/Pendulum-v1_1", tmp_path / "a/b/run"
    (run / "Pendulum-v1").mkdir(parents=True)
    shutil.copyfile(source / "Pendulum-v1.zip", run / "Pendulum-v1.zip")
    (run / "Pendulum-v1/config.yml").touch()
    with pytest.raises(RollcastError, match="trained on normalised observations"):
        Read(run)
    shutil.copyfile(source / "Pendulum-v1/vecnormalize.pkl", run / "Pendulum-v1/vecnormalize.pkl")
    assert Read(run).steps == Read(source).steps != ()


def test_statistics_that_are_left_out_are_mentioned(tmp_path):
    normalized(tmp_path / "m.zip", tmp_path / "vecnormalize.pkl")
    save(tmp_path / "m.zip", "CartPole-v1", 10)
    read = Read(tmp_path / "m.zip", "CartPole-v1")
    assert read.steps == ()
    assert "normalize=true" in read.provenance.notes[0]


@pytest.mark.parametrize("algorithm", [A2C, DQN])
@pytest.mark.parametrize("name", ["models/env.pkl", "models/more/norm", "stats/a.pkl", "a.pickle"])
def test_a_models_own_statistics_are_found_among_another_runs(tmp_path, algorithm, name):
    normalized(tmp_path / "other.zip", tmp_path / "models/another.pkl", algorithm, seed=1)
    _, env = normalized(tmp_path / "models/m.zip", tmp_path / name, algorithm)
    assert Read(tmp_path / "models").steps[0].mean == tuple(env.obs_rms.mean)


def test_statistics_that_may_be_another_runs_are_only_offered(tmp_path):
    normalized(tmp_path / "other.zip", tmp_path / "logs/fits.pkl", seed=1)
    VecNormalize(make_vec_env("Pendulum-v1")).save(tmp_path / "logs/misfit.pkl")
    (tmp_path / "logs/cut.pkl").write_bytes((tmp_path / "logs/fits.pkl").read_bytes()[:200])
    save(tmp_path / "models/m.zip", VecNormalize(make_vec_env("CartPole-v1", seed=0)), 10)
    with pytest.raises(RollcastError, match=r"another run's: [^,]*logs/fits\.pkl\)"):
        Read(tmp_path / "models/m.zip")
    (step,) = Read(tmp_path / "models/m.zip", statistics=tmp_path / "logs/fits.pkl").steps
    assert isinstance(step, Normalize)


@pytest.mark.parametrize("name", ["best_model.zip", "ppo-Pong-v5.zip", "PongNoFrameskip-v4.zip"])
def test_the_atari_frame_skip_follows_the_environment_and_not_the_files_name(tmp_path, name):
    def skip(env, **settings):
        found, assumed = infer(tmp_path / name, Box.image(4, 84, 84), env, **settings)
        return found.env.recipe.arguments.get("frameskip"), assumed.get("env.frameskip")

    assert skip("ALE/Pong-v5") == (4, "4")
    assert skip("ALE/Pong-v5", **{"env.frameskip": 1}) == (1, None)
    assert skip("PongNoFrameskip-v4") == (None, None)
    assert skip("Pong-v4") == ([2, 5], "[2, 5]")


def test_the_frame_skip_that_a_run_records_is_no_assumption(tmp_path):
    (tmp_path / "args.yml").write_text("env: ALE/Pong-v5")
    (tmp_path / "config.yml").write_text("{env_wrapper: a.AtariWrapper, frame_stack: 4}")
    found, assumed = infer(tmp_path / "m.zip", Box.image(4, 84, 84))
    assert (found.env.recipe.arguments, assumed) == ({"frameskip": 4}, {})


@pytest.mark.parametrize("flatten", [FlattenObservation, gym.Wrapper])
@pytest.mark.parametrize("frames", [1, 3, 4])
def test_gymnasiums_frame_stack_repeats_the_first_observation(tmp_path, flatten, frames):
    env = flatten(FrameStackObservation(gym.make("CartPole-v1"), frames))
    save(tmp_path / "m.zip", env)
    raw = play(gym.make("CartPole-v1"))
    without_env = [{"frame_stack": frames}] if frames > 1 else []
    for options in [{"env": "CartPole-v1"}, *without_env]:
        read = Read(tmp_path / "m.zip", **options)
        np.testing.assert_array_equal(network_inputs(read.observations, raw), play(env))
        assert read.assumed.get("stack_padding") == ("repeat" if frames > 1 else None)


@pytest.mark.parametrize("flatten", [FlattenObservation, gym.Wrapper])
def test_its_padding_comes_from_a_setting_or_the_zoos_config(tmp_path, flatten):
    env = flatten(FrameStackObservation(gym.make("CartPole-v1"), 3, padding_type="zero"))
    save(tmp_path / "m.zip", env)
    read = Read(tmp_path / "m.zip", "CartPole-v1", stack_padding="zeros")
    raw = play(gym.make("CartPole-v1"))
    np.testing.assert_array_equal(network_inputs(read.observations, raw), play(env))
    wrapper = {"a.FrameStackObservation": {"stack_size": 3, "padding_type": "zero"}}
    (tmp_path / "config.yml").write_text(yaml.dump({"env_wrapper": [wrapper]}))
    assert Read(tmp_path / "m.zip", "CartPole-v1").steps == read.steps


def test_zeros_are_assumed_only_where_the_bounds_do_not_show_a_vector_stack(tmp_path):
    save(tmp_path / "m.zip", VecFrameStack(make_vec_env("CartPole-v1"), 3))
    read = Read(tmp_path / "m.zip", "CartPole-v1")
    assert (read.steps[0].padding, "stack_padding" in read.assumed) == ("zeros", False)
    assert infer(tmp_path / "m", Box(shape=(12,)), "CartPole-v1")[1]["stack_padding"] == "zeros"


@pytest.mark.parametrize(("algorithm", "steps"), [(A2C, 0), (A2C, 5), (A2C, 10), (DQN, 8)])
@pytest.mark.parametrize("game", ["CartPole-v1", "MountainCar-v0"])
def test_the_last_action_is_not_taken_for_the_time(tmp_path, game, algorithm, steps):
    save(tmp_path / "m.zip", LastAction(gym.make(game)), steps, algorithm)
    with pytest.raises(RollcastError, match=r"time_feature=true.*last action"):
        Read(tmp_path / "m.zip", game)
    assert Read(tmp_path / "m.zip").steps == ()


def test_other_extra_inputs_are_neither_the_time_nor_a_stack(tmp_path):
    save(
        tmp_path / "m.zip",
        FlattenObservation(FrameStackObservation(LastAction(gym.make("Pendulum-v1")), 3)),
    )
    with pytest.raises(RollcastError, match="last action"):
        Read(tmp_path / "m.zip", "Pendulum-v1")
    with pytest.raises(RollcastError, match="timestep=true"):
        infer(tmp_path / "m", TrainingSetup(VectorInput(4)), "Pendulum-v1")


@pytest.mark.parametrize(
    ("game", "algorithm", "steps", "horizon"),
    [("CartPole-v1", A2C, 5, 500), ("CartPole-v1", DQN, 4, 500), ("Pendulum-v1", A2C, 0, 200)],
)
def test_a_time_feature_is_still_recognised(tmp_path, game, algorithm, steps, horizon):
    save(tmp_path / "m.zip", TimeFeatureWrapper(gym.make(game)), steps, algorithm)
    assert Read(tmp_path / "m.zip", game).steps == (TimeFeature(horizon=horizon),)


@pytest.mark.parametrize(
    "setup",
    [
        Box.image(4, 48, 48),
        TrainingSetup(ImageInput(4, "first")),
        TrainingSetup(Box(shape=(4, 48, 48)), observation_space=Box(shape=(4, 48, 48))),
    ],
    ids=["recorded space", "weights only", "onnx"],
)
@pytest.mark.parametrize("form", ["inline", "file", "whole"])
def test_hand_made_image_wrappers_can_be_given(tmp_path, setup, form):
    (tmp_path / "steps.yml").write_text("- gray\n- {step: resize, height: 48, width: 48}")
    rest = [
        {"step": "transpose", "axes": [2, 0, 1]},
        {"step": "stack", "frames": 4, "axis": "first", "padding": "repeat"},
    ]
    settings = {
        "inline": {"pipeline": GRAY, "stack_padding": "repeat", "observation_shape": "96,96,3"},
        "file": {
            "pipeline": tmp_path / "steps.yml",
            "stack_padding": "repeat",
            "env": "CarRacing-v3",
        },
        "whole": {"pipeline": json.dumps(yaml.safe_load(GRAY) + rest), "env": "CarRacing-v3"},
    }[form]
    screens = np.random.default_rng(0).integers(0, 256, (2, 96, 96, 3), np.uint8)
    first, second = (
        cv2.resize(cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY), (48, 48), interpolation=cv2.INTER_AREA)
        for screen in screens
    )
    found, _ = infer(tmp_path / "m", setup, **settings)
    np.testing.assert_array_equal(network_inputs(found, screens)[1], [first, first, first, second])


def test_a_given_pipeline_replaces_the_frames_of_atari_and_keeps_its_emulator(tmp_path):
    steps = "[{step: crop, top: 34, bottom: 194}, gray, {step: resize, height: 84, width: 84}]"
    found, _ = infer(tmp_path / "m", Box.image(4, 84, 84), "PongNoFrameskip-v4", pipeline=steps)
    names = [step.step for step in found.pipeline[0].steps]
    assert (names, found.env.recipe.atari.frame_skip) == (
        ["crop", "gray", "resize", "transpose", "stack"],
        4,
    )


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CarRacing-v3", {}, r"--set 'pipeline=\[gray"),
        ("CarRacing-v3", {"pipeline": GRAY}, "would be given bytes"),
        ("CarRacing-v3", {"pipeline": "{image: [gray]}"}, "the inputs are"),
        (None, {"pipeline": "[grey]"}, "--set pipeline.*grey"),
        (None, {"pipeline": "[gray"}, "neither YAML nor JSON"),
        (None, {"pipeline": "{step: gray}"}, "a list of steps"),
        (None, {"pipeline": "absent.yml"}, "absent.yml does not exist"),
        (None, {"pipeline": GRAY}, "observation_shape=96,96,3"),
        (None, {"pipeline": GRAY, "observation_shape": "0,1"}, "takes sizes"),
    ],
)
def test_a_pipeline_that_is_missing_or_wrong_is_explained(tmp_path, env, settings, message):
    with pytest.raises(RollcastError, match=message):
        infer(tmp_path / "m", Box(shape=(4, 48, 48), low=0, high=1), env, **settings)


def test_the_zoos_own_resize_wrapper_is_read(tmp_path):
    (tmp_path / "config.yml").write_text(
        "env_wrapper: [rl_zoo3.wrappers.YAMLCompatResizeObservation: {shape: [64, 48]}]"
    )
    found, _ = infer(tmp_path / "m.zip", Box.image(3, 64, 48), "CarRacing-v3")
    assert found.pipeline[0].steps[0] == Resize(height=64, width=48)


def assert_same_values(read, model):
    observations = torch.linspace(-3, 3, 20).reshape(5, 4)
    found = read.policy.network({"observation": observations}, None)["value"]
    torch.testing.assert_close(found, model.policy.predict_values(observations))


@pytest.mark.parametrize("given", ["run", "run/ppo-CartPole-v1", "run/ppo-CartPole-v1/policy.pth"])
def test_an_unpacked_zip_is_read_with_its_side_files(tmp_path, given):
    model, env = normalized(tmp_path / "m.zip", tmp_path / "run/vec_normalize.pkl")
    with zipfile.ZipFile(tmp_path / "m.zip") as archive:
        archive.extractall(tmp_path / "run/ppo-CartPole-v1")
    read = Read(tmp_path / given)
    assert_same_values(read, model)
    assert (read.steps[0].mean, read.assumed) == (tuple(env.obs_rms.mean), {"env": "CartPole-v1"})


@pytest.mark.parametrize("activation", [partial(nn.LeakyReLU, 0.3), partial(nn.ELU, alpha=0.5)])
def test_a_partial_activation_keeps_its_arguments(tmp_path, activation):
    model = save(tmp_path / "m.zip", "CartPole-v1", activation_fn=activation)
    assert_same_values(Read(tmp_path / "m.zip"), model)


def test_a_lambda_is_refused_with_advice_that_works(tmp_path):
    model = save(tmp_path / "m.zip", "CartPole-v1", activation_fn=lambda: nn.LeakyReLU(0.1))
    with pytest.raises(RollcastError, match=r"a lambda.*--set activation=leaky_relu:0\.1"):
        Read(tmp_path / "m.zip")
    assert_same_values(Read(tmp_path / "m.zip", activation="leaky_relu:0.1"), model)


@pytest.mark.parametrize("name", ["gain", "my_target_gain"])
def test_a_tensor_that_the_policy_has_no_place_for_is_named(tmp_path, name):
    model = A2C("MlpPolicy", "CartPole-v1")
    model.policy.register_buffer(name, torch.ones(2))
    model.save(tmp_path / "m.zip")
    with pytest.raises(RollcastError, match=f"cannot place.*: {name}"):
        Read(tmp_path / "m.zip")
