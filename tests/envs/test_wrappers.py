import shutil

import gymnasium as gym
import numpy as np
import pytest

from rollcast import RollcastError
from rollcast.envs.backends import base
from rollcast.envs.backends.atari import bundled_rom
from rollcast.envs.factory import EnvFactory
from rollcast.envs.wrappers import wrap
from rollcast.policy import recipe
from rollcast.settings import AllowList


class ActionLog(gym.Env):
    """Observes the actions that it has been given."""

    action_space = gym.spaces.Discrete(100)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        return self.actions, {}

    def step(self, action):
        self.actions.append(action)
        return self.actions, 1.0, False, False, {}


def applied(wrapper, actions, seed=0):
    env = wrap(ActionLog(), wrapper)
    env.reset(seed=seed)
    return [env.step(action)[0] for action in actions][-1]


def make(env_id, allow_list=AllowList(), **fields):
    return EnvFactory.resolve(recipe.Recipe(id=env_id, **fields), allow_list).make()


def test_prevent_stuck_replaces_a_run_of_equal_requests():
    assert applied(recipe.PreventStuck(repeats=3), [5, 5, 5, 5, 2, 5]) == [5, 5, 1, 1, 2, 5]


def test_a_sticky_repeat_keeps_the_last_action_for_one_frame():
    assert applied(recipe.RepeatAction(frames=3, sticky=1), [1, 2]) == [1, 1, 1, 1, 2, 2]


def test_random_actions_take_their_share_and_follow_the_seed():
    first, again, other = (
        applied(recipe.RandomActions(probability=0.2), [0] * 2000, seed) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert np.mean(np.array(first) != 0) == pytest.approx(0.2, abs=0.03)


def test_rewards_can_be_scaled():
    env = wrap(ActionLog(), recipe.ScaleReward(factor=0.25))
    env.reset()
    assert env.step(0)[1] == 0.25


@pytest.mark.parametrize(
    ("view", "shape"), [("flat_27", (2739,)), ("flat", (2835,)), ("image", (7, 7, 3))]
)
def test_a_grid_has_the_views_that_agents_were_trained_on(view, shape):
    env = make("MiniGrid-Empty-5x5-v0", wrappers=[recipe.GridView(view=view)])
    assert env.reset(seed=0)[0].shape == env.observation_space.shape == shape


@pytest.mark.parametrize(
    ("env_id", "frames", "shape"),
    [
        ("BreakoutDeterministic-v4", 4, (210, 160, 3)),
        ("SpaceInvadersDeterministic-v0", 3, (210, 160, 3)),
        ("Pong-ramNoFrameskip-v4", 1, (128,)),
        ("breakout.bin", 1, (210, 160, 3)),
    ],
)
def test_retired_atari_spellings_keep_their_meaning(env_id, frames, shape):
    env = make(env_id)
    env.reset()
    assert env.step(0)[0].shape == shape
    assert env.unwrapped.ale.getEpisodeFrameNumber() == frames


def test_a_rom_file_needs_an_allowed_folder_and_must_be_a_rom(tmp_path):
    rom, allow_list = (
        shutil.copy(bundled_rom("pong"), tmp_path / "mine.bin"),
        AllowList(allow_folder=(tmp_path,)),
    )
    with pytest.raises(RollcastError, match="--allow-folder"):
        make(str(rom))
    assert make(str(rom), allow_list).action_space.n == 6
    rom.write_bytes(b"not a game")
    with pytest.raises(RollcastError, match="is not the ROM of a game"):
        make(str(rom), allow_list)


@pytest.mark.parametrize(
    ("env_id", "extra"),
    [
        ("LunarLander-v3", "box2d"),
        ("Hopper-v4", "mujoco"),
        ("BabyAI-GoTo-v0", "minigrid"),
        ("dm-cheetah-run", "dm-control"),
        ("Airstriker-Genesis", "retro"),
    ],
)
def test_a_missing_extra_is_reported_with_its_install_command(monkeypatch, env_id, extra):
    monkeypatch.setattr(base, "find_spec", lambda name: None)
    with pytest.raises(RollcastError, match=rf'pip install "\.\[{extra}\]"'):
        make(env_id)
