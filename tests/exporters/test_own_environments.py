"""The recipe that an export records for a user's arguments, wrappers, function or training run."""

import os
from pathlib import Path

import gymnasium as gym
import pytest
import torch
import yaml
from gymnasium.wrappers import FrameStackObservation, NormalizeObservation, NormalizeReward
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from rollcast import RollcastError
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Box
from rollcast_exporters import export_checkpoint, export_module
from rollcast_exporters.checkpoint import Checkpoint, open_checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.frameworks import detect
from rollcast_exporters.frameworks.stable_baselines.training_env import training_recipe
from rollcast_exporters.frameworks.stable_baselines.vec_env import read_snapshots
from rollcast_exporters.preprocessing.describe import describe_function
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import TrainingSetup
from tests.exporters import own_world
from tests.exporters.own_world import Drift, Halve, Magnify, Shift

OWN = own_world.__name__


def new_context(env=None, settings=None, kwargs=None, wrappers=(), path=None):
    blank = Checkpoint(Path("/a"), "", "", None, SizeLimit(1))
    checkpoint = open_checkpoint(path, 1 << 24) if path else blank
    return ExportContext(checkpoint, env, settings, (), (), kwargs, wrappers)


def short(recipe):
    wrappers = [str(each).removeprefix(f"{OWN}:") for each in recipe.wrappers]
    return recipe.id, recipe.arguments, recipe.max_steps, wrappers


def of_training(*makers, **options):
    venv = DummyVecEnv(makers)
    venv.reset()
    for _ in range(40):
        venv.step([1] * len(makers))
    context = new_context(**options)
    recipe, _ = training_recipe(context, read_snapshots(venv))
    return recipe, " ".join(context.take_notes())


def of_function(make):
    context = new_context(make)
    found = describe_function(context, context.function)
    return found.recipe, " ".join(found.notes)


def drift(**options):
    return gym.make("Drift-v0", **options)


def with_more_wind():
    env = drift()
    env.unwrapped.wind = 0.5
    return env


def with_local_wrapper():
    class Local(gym.Wrapper):
        pass

    return Local(drift())


@pytest.mark.parametrize("describe", [of_training, of_function])
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: make_vec_env("CartPole-v1").envs[0], ("CartPole-v1", {}, None, [])),
        (own_world.magnified, ("Drift-v0", {"wind": 0.2}, 25, ["Magnify(factor=50)"])),
        (lambda: gym.make("ShiftedDrift-v0"), ("ShiftedDrift-v0", {}, None, [])),
        (lambda: gym.wrappers.TimeLimit(drift(), 7), ("Drift-v0", {}, 7, [])),
        (
            lambda: gym.wrappers.TimeLimit(FrameStackObservation(drift(), 2), 7),
            (
                *("Drift-v0", {}, None),
                [
                    "gymnasium.wrappers:FrameStackObservation(stack_size=2)",
                    "gymnasium.wrappers:TimeLimit(max_episode_steps=7)",
                ],
            ),
        ),
    ],
)
def test_an_environment_is_described(describe, make, expected):
    assert short(describe(make)[0]) == expected


@pytest.mark.parametrize("describe", [of_training, of_function])
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (Drift, "Drift was not made from a registered id"),
        (own_world.with_lambda, "func of TransformObservation is not JSON data"),
        (lambda: Shift(drift(), 2), "Shift does not record its argument by"),
        (with_local_wrapper, "Local is not defined at the top of a module"),
        (lambda: drift().unwrapped, "it lacks the step limit of Drift-v0"),
        (lambda: Halve(drift(), 2), "it plays differently"),
        (with_more_wind, "it plays differently"),
    ],
)
def test_no_recipe_is_recorded_that_makes_another_environment(describe, make, reason):
    recipe, notes = describe(make)
    assert recipe == Recipe()
    assert reason in notes
    assert "env_wrappers" in notes


def test_what_a_wrapper_has_learned_is_not_in_a_recipe():
    recipe, notes = of_training(lambda: NormalizeObservation(drift()))
    assert (recipe, "obs_rms" in notes) == (Recipe(), True)
    recipe, notes = of_training(lambda: NormalizeReward(drift()))
    assert (recipe, "NormalizeReward only shaped training" in notes) == (
        Recipe(id="Drift-v0"),
        True,
    )


def test_training_environments_that_differ_have_no_recipe():
    recipe, notes = of_training(drift, lambda: drift(wind=1))
    assert (recipe, "differ from each other" in notes) == (Recipe(), True)


def test_a_recipe_that_cannot_be_checked_says_so():
    class Unseeded(Drift):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=int.from_bytes(os.urandom(4)))

    gym.register("Unseeded-v0", Unseeded)
    recipe, notes = of_training(lambda: gym.make("Unseeded-v0"))
    assert (recipe.id, "could not be checked" in notes) == ("Unseeded-v0", True)


def test_the_user_fills_the_gaps_of_a_training_environment():
    def make():
        return Shift(gym.wrappers.TimeLimit(Drift(0.3), 30), 2)

    options = {"env": "Drift-v0", "kwargs": {"wind": 0.3}}
    recipe, notes = of_training(make, **options, wrappers=[f"{OWN}:Shift(by=2)"])
    assert (short(recipe), notes) == (("Drift-v0", {"wind": 0.3}, None, ["Shift(by=2)"]), "")
    for wrappers in ([f"{OWN}:Shift(by=3)"], []):
        notes = of_training(make, **options, wrappers=wrappers)[1]
        assert notes.startswith("Drift-v0 may differ from the training environment")


def test_a_module_observes_what_its_outermost_wrapper_emits(tmp_path):
    manifest = export_module(
        torch.nn.Linear(3, 3),
        tmp_path / "policy.onnx",
        env="Drift-v0",
        env_kwargs={"wind": 0.3, "max_episode_steps": 6},
        env_wrappers=[f"{OWN}:Magnify(factor=2)"],
    )
    assert short(manifest.environment) == ("Drift-v0", {"wind": 0.3}, 6, ["Magnify(factor=2)"])
    assert (manifest.observation_space.shape, manifest.played.steps) == ((3,), 6)


def test_candidates_are_played_in_a_function_that_has_no_recipe(tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    torch.save(layers.state_dict(), path := tmp_path / "CartPole-v1.pt")
    manifest = export_checkpoint(path, tmp_path / "policy.onnx", env=own_world.with_lambda)
    assert (manifest.environment, manifest.played.environment) == (Recipe(), "with_lambda()")
    assert any(each.episodes for each in manifest.provenance.candidates)
    assert "give the function as env again" in manifest.provenance.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": "Drift-v0", "kwargs": {"gust": 1}}, "gust"),
        ({"env": own_world.magnified, "kwargs": {"gust": 1}}, "gust"),
        ({"wrappers": [f"{OWN}:Magnifi"]}, "no wrapper 'Magnifi'"),
        ({"env": "Drift-v0", "wrappers": [f"{OWN}:Magnify(size=1)"]}, "size"),
        ({"env": "Drift-v0", "kwargs": {"wind": 1}, "settings": {"env.wind": 2}}, "given twice"),
        ({"env": drift, "settings": {"max_steps": 2}}, "max_steps means nothing"),
    ],
)
def test_an_option_that_cannot_apply_is_named(options, message):
    def infer():
        context = new_context(**options)
        infer_preprocessing(context, TrainingSetup())
        context.provenance("", "")

    with pytest.raises(RollcastError, match=message):
        infer()


def test_an_environment_that_is_not_installed_keeps_the_users_options():
    context = new_context(kwargs={"a": 1}, wrappers=[Magnify], settings={"env.b": 2})
    setup = TrainingSetup(Box(shape=(3,)), recipe=Recipe(id="Elsewhere-v0"))
    recipe = infer_preprocessing(context, setup).env.recipe
    assert short(recipe) == ("Elsewhere-v0", {"a": 1, "b": 2}, None, ["Magnify"])


def test_wrappers_that_change_the_screen_take_the_place_of_the_atari_preset():
    wrapper = "stable_baselines3.common.atari_wrappers:WarpFrame"
    context = new_context("PongNoFrameskip-v4", wrappers=[wrapper])
    found = infer_preprocessing(context, TrainingSetup(Box.image(4, 84, 84)))
    assert (found.env.recipe.atari, found.observation_space) == (None, Box.image(84, 84, 1))
    assert [step.step for step in found.pipeline[0].steps] == ["transpose", "stack"]


def test_a_zoo_run_with_its_own_wrapper(tmp_path):
    def read(listed, env="Drift-v0", **options):
        (tmp_path / "config.yml").write_text(yaml.dump({"env_wrapper": listed}))
        context = new_context(env, path=tmp_path / "model.zip", **options)
        if context.function:
            context.function_env = describe_function(context, context.function)
        return short(detect(context.checkpoint).read(context).observations.env.recipe)[3]

    PPO("MlpPolicy", own_world.magnified()).save(tmp_path / "model.zip")
    listed = [{"lab.wrappers.Magnify": {"factor": 50}}]
    with pytest.raises(RollcastError, match="--env-wrappers module:Magnify"):
        read(listed)
    assert read(listed, wrappers=[f"{OWN}:Magnify"]) == ["Magnify(factor=50)"]
    assert read(listed, wrappers=[f"{OWN}:Magnify(factor=3)"]) == ["Magnify(factor=3)"]
    assert read(listed, env=own_world.magnified) == ["Magnify(factor=50)"]
    with pytest.raises(RollcastError, match="applied Magnify after TimeFeatureWrapper"):
        read(["sb3_contrib.common.wrappers.TimeFeatureWrapper", *listed], wrappers=[Magnify])
