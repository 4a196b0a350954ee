import hashlib
import json

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from rollcast.envs.factory import EnvFactory
from rollcast.policy.pipeline import InputPipeline, Pipeline
from rollcast.policy.recipe import Recipe
from rollcast.policy.transforms import FrameStack
from rollcast.settings import AllowList
from rollcast_exporters.preprocessing.presets import ATARI_PRESETS, ATARI_SCREEN


def observations(preset, env_id, actions, *, seed=0, noops=(), stacked=True):
    """What the network is given, and the console's memory, after the reset and each action."""
    config, steps, *_ = ATARI_PRESETS[preset]
    steps += (FrameStack(frames=4, axis="last"),) * stacked
    pipeline = Pipeline(ATARI_SCREEN, [InputPipeline(steps=steps)])
    with EnvFactory.resolve(Recipe(id=env_id, atari=config), AllowList()).make() as env:
        (screen, _), fresh = env.reset(seed=seed, options={"noops": noops}), True
        for action in [*actions, 0]:
            if fresh:
                stacks = {name: spec.example() for name, spec in pipeline.stacks.items()}
            given = pipeline({"observation": screen[None]}, np.array([int(not fresh)]), stacks)
            yield given["observation"][0], env.unwrapped.ale.getRAM()
            screen, _, game_over, _, info = env.step(action)
            fresh = game_over or info["reset_agent"]
            if game_over:
                screen, _ = env.reset()


def sha256(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


@pytest.mark.parametrize(
    "name",
    ["baselines-mspacman"]
    + [
        f"{source}-{game}"
        for source in ("baselines", "tensorpack", "preferences")
        for game in ("breakout", "pong")
    ],
)
def test_a_preset_matches_its_frameworks_recording_hash_for_hash(checkpoints, name):
    recorded = json.loads((checkpoints / f"original/pipelines/{name}.json").read_text())
    played = observations(
        name.partition("-")[0].replace("preferences", "baselines-2017"),
        recorded["env_id"],
        recorded["actions"],
        noops=recorded["noop_counts"],
        stacked=recorded["shape"][-1] > 1,
    )
    frames, memories = zip(*played, strict=True)
    assert list(map(sha256, frames)) == recorded["obs_sha256"]
    assert list(map(sha256, memories)) == recorded["ram_sha256"]


@pytest.mark.parametrize("game", ["Breakout", "Seaquest", "Qbert"])
def test_the_baselines_preset_equals_stable_baselines3s_wrappers_under_one_seed(game):
    env_id, actions = f"{game}NoFrameskip-v4", np.random.default_rng(0).integers(4, size=500)
    theirs = VecFrameStack(DummyVecEnv([lambda: AtariWrapper(gym.make(env_id))]), 4)
    theirs.seed(7)
    expected = [theirs.reset()[0].copy()] + [theirs.step([a])[0][0].copy() for a in actions]
    ours = [frames for frames, _ in observations("baselines", env_id, actions, seed=7)]
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "Pong-v4", "Pong-v0"])
def test_without_rules_a_game_is_exactly_ale_pys(env_id):
    ours, theirs = EnvFactory.resolve(Recipe(id=env_id), AllowList()).make(), gym.make(env_id)
    np.testing.assert_array_equal(ours.reset(seed=3)[0], theirs.reset(seed=3)[0])
    for action in np.random.default_rng(0).integers(6, size=200):
        np.testing.assert_equal(ours.step(action)[:4], theirs.step(action)[:4])


@pytest.mark.parametrize("env_id", ["BreakoutNoFrameskip-v4", "ALE/Seaquest-v5"])
def test_an_emulator_that_has_been_played_on_is_as_good_as_new(env_id):
    actions = np.random.default_rng(0).integers(4, size=200)
    for seed in (1, 2, 1):
        with EnvFactory.resolve(Recipe(id=env_id), AllowList()).make() as used:
            new = gym.make(env_id)
            np.testing.assert_array_equal(used.reset(seed=seed)[0], new.reset(seed=seed)[0])
            for action in actions:
                np.testing.assert_equal(used.step(action)[:4], new.step(action)[:4])
