import sys
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from rollcast import RollcastError
from rollcast.envs.backends import base
from rollcast.envs.capture import FrameCapture
from rollcast.envs.factory import EnvFactory
from rollcast.policy.recipe import Recipe
from rollcast.rollout.runner import EpisodeRunner
from rollcast.settings import AllowList
from tests.support import policies
from tests.support.jobs import episode_returns, render
from tests.support.needs import require

MODULE = "tests.envs.old_gym_environments"
ALLOWED = AllowList(allow_module=(MODULE,))
APIS = ["WithoutSeed-v0", "Api21-v0", "Api23-v0", "Api26-v0"]


@pytest.fixture(autouse=True)
def old_gym():
    require(find_spec("gym") and find_spec("shimmy"), "the gym extra")
    return import_module(MODULE).gym


def play(factory, seeds=(3, 4)):
    return list(EpisodeRunner(policies.load(policies.echo()), factory, None, 100).run(seeds))


def rewards_of(seed, steps, resets=1):
    return np.random.default_rng(seed).random(4 * resets + 5 * steps)[4 * resets + 4 :: 5]


@pytest.mark.parametrize("by_function", [False, True], ids=["id", "function"])
@pytest.mark.parametrize("env_id", APIS)
def test_each_api_is_seeded_limited_and_drawn(old_gym, env_id, by_function):
    env = (lambda stake: old_gym.make(env_id, stake=stake)) if by_function else env_id
    factory = EnvFactory.resolve(Recipe(), ALLOWED, override=env, kwargs={"stake": 2})
    for episode in play(factory):
        expected = 2 * rewards_of(episode.seed, 5, resets=2 if env_id == "Api23-v0" else 1)
        assert (episode.ended_by, episode.rewards.tolist()) == ("truncated", expected.tolist())
    with factory.make("rgb_array") as made:
        capture = FrameCapture(made, "frame")
        made.reset(seed=0)
        made.step(0)
        assert [(f.image[0, :, 0].sum(), f.seconds) for f in capture.drain()] == [
            (0, 0.2),
            (5 * 200, 0.2),
        ]


def test_a_job_records_the_old_api(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.jobs.OWN", ALLOWED)
    result, video = render(tmp_path, policies.echo(), env="Api21-v0", seed=3)
    assert episode_returns(result) == pytest.approx([rewards_of(3, 5).sum()])
    assert [int((image[16, :50, 1] > 100).sum()) // 5 for image in video.images] == list(range(6))


def test_a_recipe_replaces_the_registered_limit():
    (episode,) = play(EnvFactory.resolve(Recipe(id="Api21-v0", max_steps=20), ALLOWED), [0])
    assert (episode.steps, episode.ended_by) == (8, "terminated")


def test_a_function_may_wrap_what_gym_makes(old_gym):
    env_id = "Api26-v0" if old_gym.__version__ >= "0.26" else "Api21-v0"  # As its wrappers expect.

    def function():
        return old_gym.wrappers.TransformReward(old_gym.make(env_id), lambda reward: -reward)

    (episode,) = play(EnvFactory.resolve(Recipe(), ALLOWED, override=function), [3])
    assert episode.rewards.tolist() == (-rewards_of(3, 5)).tolist()


def test_a_fork_keeps_its_ids_and_gymnasium_keeps_gyms_own():
    with EnvFactory.resolve(Recipe(id="MiniGrid-Fork-v0"), ALLOWED).make() as fork:
        assert fork.get_wrapper_attr("stake") == 1
    with EnvFactory.resolve(Recipe(id="CartPole-v1"), ALLOWED).make() as pole:
        assert type(pole.unwrapped).__module__.startswith("gymnasium.envs")


def test_an_id_of_ones_own_may_name_one_of_gyms_classes():
    (episode,) = EpisodeRunner(
        None, EnvFactory.resolve(Recipe(id="Short-v0"), ALLOWED), None, 9
    ).run([0])
    assert episode.rewards.tolist() == [1, 1, 1]


def test_a_misspelt_id_or_argument_is_named():
    with pytest.raises(RollcastError, match="Did you mean 'Api21-v0'"):
        EnvFactory.resolve(Recipe(id="Api21-vO"), ALLOWED)
    with pytest.raises(RollcastError, match=r"no argument 'steak'\. Did you mean 'stake'"):
        EnvFactory.resolve(Recipe(id="Api21-v0"), ALLOWED, kwargs={"steak": 1}).make()


def test_a_missing_package_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(base, "find_spec", lambda module: None)
    with pytest.raises(RollcastError, match=r'pip install "\.\[gym\]"'):
        EnvFactory.resolve(Recipe(id="Api21-v0"), ALLOWED)
    monkeypatch.delitem(sys.modules, MODULE)
    monkeypatch.setitem(sys.modules, "gym", None)
    with pytest.raises(RollcastError, match=rf'{MODULE} needs .* pip install "\.\[gym\]"'):
        EnvFactory.resolve(Recipe(id="Api21-v0"), ALLOWED)
