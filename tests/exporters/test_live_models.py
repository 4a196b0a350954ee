"""Stable-Baselines3 models in memory, against their own `predict` and `evaluate_policy`."""

import random
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

from rollcast import Policy, RollcastError
from rollcast.envs.factory import EnvFactory
from rollcast.policy.recipe import CustomWrapper, Recipe
from rollcast.rollout.runner import EpisodeRunner
from rollcast.settings import AllowList
from rollcast_exporters import export_model
from rollcast_exporters.preprocessing.presets import atari_wrapper
from tests.exporters import own_world
from tests.support.exporting import assumed
from tests.support.own_environments import Anything

BRIEF = {"n_steps": 32, "batch_size": 32, "n_epochs": 2, "seed": 0}
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
MAGNIFY = CustomWrapper(entry_point=f"{own_world.__name__}:Magnify", arguments={"factor": 50})
MAGNIFIED = Recipe(id="Drift-v0", arguments={"wind": 0.2}, max_steps=25, wrappers=(MAGNIFY,))


@pytest.fixture
def export(tmp_path):
    def run(model, **options):
        export_model(model, tmp_path / "policy.onnx", **{"trial": False} | options)
        return Policy.load(tmp_path / "policy.onnx")

    return run


def shaken(model):
    """Fresh heads are nearly zero, which would hide a wrong input."""
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += torch.randn_like(parameter) / parameter[0].numel() ** 0.5
    return model


def assert_acts_alike(model, policy, raw, steps=35):
    """The model in its own VecEnv, and the policy in a bare one."""
    venv = model.get_env()
    if normalize := model.get_vec_normalize_env():
        normalize.training = False
    venv.seed(3), raw.seed(3)
    theirs, ours, their_state, our_state = venv.reset(), raw.reset(), None, None
    starts, seen = np.ones(raw.num_envs, bool), []
    for _ in range(steps):
        expected, their_state = model.predict(theirs, their_state, starts, deterministic=True)
        actions, our_state = policy.predict(ours, our_state, starts)
        np.testing.assert_allclose(actions, expected, rtol=0, atol=1e-4)
        assert (actions.shape, actions.dtype) == (expected.shape, expected.dtype)
        theirs, _, starts, _ = venv.step(expected)
        ours = raw.step(expected)[0]
        seen.append(actions)
    assert len(np.unique(seen)) > 1


def returns_in(evaluate, model, venv, seed):
    venv.seed(seed)
    return evaluate(model, venv, 1, return_episode_rewards=True)[0][0]


def test_an_own_environment_and_wrapper_under_vec_normalize_score_as_in_sb3(export):
    venv = VecFrameStack(VecNormalize(make_vec_env(own_world.magnified), clip_obs=1.5), 3)
    model = shaken(PPO("MlpPolicy", venv, **BRIEF).learn(64))
    policy = export(model, trial=True)
    manifest = policy.manifest
    assert manifest.environment == MAGNIFIED
    assert (manifest.checked.compared_with, manifest.checked.sequence) == ("framework", "played")
    assert (manifest.played.environment, assumed(policy)) == ("Drift-v0", {})

    venv.venv.training = False
    expected = [returns_in(evaluate_policy, model, venv, seed) for seed in range(8)]
    allowed = AllowList(allow_module=(own_world.__name__,))
    runner = EpisodeRunner(policy, EnvFactory.resolve(manifest.environment, allowed), None, 100)
    assert [episode.episode_return for episode in runner.run(range(8))] == expected
    raw = make_vec_env(own_world.magnified)
    assert [returns_in(evaluate_policy, policy, raw, seed) for seed in range(8)] == expected
    assert len(set(expected)) > 4


@pytest.mark.parametrize(
    "train",
    [
        lambda: PPO("MlpPolicy", VecNormalize(make_vec_env(own_world.magnified, 2)), **BRIEF),
        lambda: SAC(
            "MlpPolicy", "Pendulum-v1", use_sde=True, learning_starts=20, batch_size=8, seed=0
        ),
    ],
    ids=["PPO", "SAC"],
)
def test_an_export_in_mid_training_changes_nothing_and_prints_nothing(export, capfd, train):
    class Export(BaseCallback):
        def _on_step(self):
            if self.n_calls == 40:
                self.model.policy.set_training_mode(True)
                self.policy = export(self.model)
                assert self.model.policy.training
                self.model.policy.set_training_mode(False)
            return True

    def outcome(callback):
        model = train().learn(50 * 2, callback)
        draws = random.random(), np.random.random(), torch.rand(1).item()  # noqa: NPY002
        return model.policy.parameters_to_vector().tolist(), draws

    assert outcome(callback := Export()) == outcome(None)
    assert callback.policy.manifest.environment.id in ("Drift-v0", "Pendulum-v1")
    assert (callback.policy.manifest.played, tuple(capfd.readouterr())) == (None, ("", ""))


def test_a_recurrent_model_with_statistics_of_the_whole_stack(export):
    venv = VecNormalize(VecFrameStack(make_vec_env("Pendulum-v1", 3), 2), epsilon=0.1)
    model = RecurrentPPO("MlpLstmPolicy", venv, policy_kwargs={"lstm_hidden_size": 8}, **BRIEF)
    policy = export(shaken(model.learn(96)))
    assert_acts_alike(model, policy, make_vec_env("Pendulum-v1", 3))


def test_the_maskable_evaluation_takes_the_policy(export):
    model = shaken(MaskablePPO("MlpPolicy", "Drift-v0", **BRIEF))
    policy, venv = export(model), make_vec_env("Drift-v0")
    ours, theirs = (
        [returns_in(evaluate_masked, each, venv, seed) for seed in range(5)]
        for each in (policy, model)
    )
    assert ours == theirs


@pytest.mark.parametrize("normalised", ["speed", "image"])
def test_dict_observations_with_images_a_stack_and_one_key_normalised(export, normalised):
    space = spaces.Dict({"image": IMAGE, "speed": spaces.Box(0, 9, (2,)), "at": spaces.Box(0, 1)})

    def raw():
        venv = DummyVecEnv([lambda: Anything(deepcopy(space), spaces.Box(-9, 9, (2,)))] * 2)
        venv.observation_space = deepcopy(space)  # Anything draws from what VecNormalize changes.
        return venv

    venv = VecFrameStack(VecNormalize(VecMonitor(raw()), norm_obs_keys=[normalised]), 2)
    model = shaken(PPO("MultiInputPolicy", venv, **BRIEF).learn(64))
    policy = export(model)
    assert_acts_alike(model, policy, raw(), 10)  # Only its first episode is seeded.
    assert policy.manifest.environment == Recipe()
    assert "Anything was not made from a registered id" in policy.manifest.provenance.notes[0]
    one = space.sample()
    batch = {key: value[None] for key, value in one.items()}
    assert policy.predict(one)[0].tolist() == policy.predict(batch)[0][0].tolist()


def test_local_classes_lambdas_and_discrete_observations(export):
    class Extractor(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 16)
            self.bend, self.dropout = (
                lambda x: x.cumsum(1).flip(1).cumsum(1).sin(),
                torch.nn.Dropout(),
            )

        def forward(self, x):
            return self.dropout(9 * self.bend(x.flatten(1)))

    options = {"features_extractor_class": Extractor, "activation_fn": lambda: torch.nn.ELU(0.3)}
    model = shaken(DQN("MlpPolicy", "FrozenLake-v1", buffer_size=9, policy_kwargs=options, seed=0))
    policy = export(model)
    expected = model.predict(np.arange(16), deterministic=True)[0].tolist()
    assert policy.predict(np.arange(16))[0].tolist() == expected
    assert [policy.predict(cell)[0] for cell in range(16)] == expected
    assert len(set(expected)) > 1


def test_atari_wrappers_become_the_recipe_and_the_pipeline(export):
    options = {"noop_max": 5, "screen_size": 42, "terminal_on_life_loss": False}
    venv = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", wrapper_kwargs=options), 4)
    manifest = export(DQN("CnnPolicy", venv, buffer_size=9)).manifest
    preset = atari_wrapper(**options)
    assert manifest.environment == Recipe(id="BreakoutNoFrameskip-v4", atari=preset.config)
    steps = manifest.pipeline[0].steps
    assert (steps[:2], [each.step for each in steps[2:]]) == (preset.steps, ["stack", "transpose"])
    assert manifest.observation_space.shape == (210, 160, 3)
    assert (manifest.provenance.assumed, manifest.provenance.notes) == ((), ())


def test_subprocesses_are_read_and_survive_a_lambda(export):
    for make, recipe in [(own_world.magnified, MAGNIFIED), (own_world.with_lambda, Recipe())]:
        venv = SubprocVecEnv([make] * 2, "fork")
        try:
            model = PPO("MlpPolicy", venv, **BRIEF).learn(64)
            assert export(model).manifest.environment == recipe
            assert model.learn(64, reset_num_timesteps=False).num_timesteps == 128
        finally:
            venv.close()


def test_a_loaded_model_needs_the_statistics_that_it_was_trained_with(export, tmp_path):
    venv = VecNormalize(make_vec_env(own_world.magnified))
    model = PPO("MlpPolicy", venv, **BRIEF).learn(32)
    model.save(tmp_path / "model.zip")
    venv.save(tmp_path / "statistics.pkl")
    for env in (own_world.magnified(), None):
        loaded = PPO.load(tmp_path / "model.zip", env)
        with pytest.raises(
            RollcastError, match=r"^PPO was trained on normalised .*statistics=FILE"
        ):
            export(loaded)
    settings = {"statistics": tmp_path / "statistics.pkl"}
    policy = export(loaded, env=own_world.magnified, settings=settings)
    assert policy.manifest.environment == MAGNIFIED
    assert_acts_alike(model, policy, make_vec_env(own_world.magnified))
    with pytest.raises(RollcastError, match="the model's own VecNormalize is exported"):
        export(model, settings=settings)


def test_a_function_without_a_recipe_is_still_tried(export):
    model = PPO("MlpPolicy", own_world.with_lambda(), **BRIEF)
    manifest = export(model, env=own_world.with_lambda, trial=True).manifest
    assert (manifest.environment, manifest.played.environment) == (Recipe(), "with_lambda()")
    (note,) = manifest.provenance.notes
    assert "func of TransformObservation is not JSON data" in note


def test_an_algorithm_that_acts_otherwise_than_its_policy_is_refused(export):
    class Contrary(PPO):
        def predict(self, *arguments, **options):
            return 1 - super().predict(*arguments, **options)[0], None

    with pytest.raises(RollcastError, match="does not match the source network"):
        export(shaken(Contrary("MlpPolicy", "CartPole-v1", **BRIEF)))


def test_what_cannot_be_exported_rightly_is_refused_by_name(export, tmp_path):
    keyed = DummyVecEnv([lambda: Anything(spaces.Dict(a=spaces.Box(0, 1)), spaces.Discrete(2))])
    model = PPO("MlpPolicy", own_world.magnified())
    in_use = model.get_env().envs[0]
    for given, options, message in [
        (PPO("MlpPolicy", VecExtractDictObs(keyed, "a")), {}, "the wrapper VecExtractDictObs"),
        (model, {"env": lambda: gym.make("Drift-v0")}, r"emits Box\(\[3\].* emits Box\(\[2\]"),
        (model, {"env": lambda: in_use}, "the same environment twice"),
        (model, {"env_kwargs": {"gust": 1}}, "gust"),
        (PPO("MlpPolicy", "Pendulum-v1"), {"env": "CartPole-v1"}, "but CartPole-v1 emits"),
        (model.policy, {}, "the Stable-Baselines3 model itself"),
        ({"weights": 1}, {}, "an object of type dict"),
    ]:
        with pytest.raises(RollcastError, match=message):
            export(given, **options)
    assert (list(tmp_path.iterdir()), in_use.unwrapped.episodes) == ([], 0)
