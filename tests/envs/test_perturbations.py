import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pydantic import ValidationError

from rollcast import Policy, RollcastError
from rollcast.envs.factory import EnvFactory
from rollcast.envs.wrappers import wrap
from rollcast.policy.manifest import Manifest
from rollcast.policy.recipe import ActionDelay, CustomWrapper, ObservationNoise, Recipe, SkipResets
from rollcast.rollout.runner import EpisodeRunner
from rollcast.rollout.trace import TracedPolicy, trace_format
from rollcast.settings import AllowList
from tests.support import policies

FLOATS = spaces.Box(-1, 1, (20_000,))
NOISE, DELAY, SKIP = ObservationNoise(std=0.5), ActionDelay(decisions=2), SkipResets(count=3)


class Still(gym.Env):
    """Always gives the same observation object, and spoils each action after noting it."""

    def __init__(self, space=FLOATS, state=None):
        self.observation_space, self.taken = space, []
        self.state = np.zeros(space.shape, space.dtype) if state is None else state

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.state, {}

    def step(self, action):
        self.taken.append(action.item())
        action[:] = -1
        return self.state, 0.0, False, False, {}


@pytest.mark.parametrize(
    ("decisions", "taken"), [(0, [1, 2, 3, 4]), (2, [1, 1, 1, 2]), (9, [1, 1, 1, 1])]
)
def test_actions_are_taken_late_and_no_episode_inherits_any(decisions, taken):
    env, reused = wrap(Still(), ActionDelay(decisions=decisions)), np.zeros(1)
    for _ in range(2):
        env.reset(seed=0)
        for action in (1, 2, 3, 4):
            reused[:] = action
            env.step(reused)
    assert env.unwrapped.taken == taken * 2


def test_noise_has_its_spread_and_leaves_the_simulator_alone():
    env = wrap(Still(), NOISE)
    first, second = env.reset(seed=7)[0], env.step(np.zeros(1))[0]
    assert (first.mean(), first.std()) == pytest.approx((0, 0.5), abs=0.01)
    assert (first.dtype, first.max() > 1, env.unwrapped.state.any()) == (np.float32, True, False)
    own = env.np_random.normal(size=first.shape)
    np.testing.assert_array_equal(own, np.random.default_rng(7).normal(size=first.shape))
    for other in (second, own, env.reset(seed=8)[0]):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.03
    np.testing.assert_array_equal(env.reset(seed=7)[0], first)


def test_two_noises_are_independent():
    observation, _ = wrap(wrap(Still(), NOISE), NOISE).reset(seed=0)
    assert observation.std() == pytest.approx(0.5 * 2**0.5, abs=0.01)


def test_an_image_is_rounded_and_clipped():
    state = np.array([0, 100, 255], np.uint8).repeat(5000).reshape(3, -1)
    env = wrap(Still(spaces.Box(0, 255, state.shape, np.uint8), state), ObservationNoise(std=3))
    dark, middle, bright = env.reset(seed=0)[0]
    assert (dark.dtype, dark.max() < 20, bright.min() > 235) == (np.uint8, True, True)
    assert (middle.mean(), middle.std()) == pytest.approx((100, 3), abs=0.15)


def test_in_a_dict_only_boxes_get_noise_and_no_mask_does():
    space = spaces.Dict(
        position=FLOATS, action_mask=spaces.Box(0, 1, (3,)), room=spaces.Discrete(3)
    )
    state = {"position": np.zeros(FLOATS.shape), "action_mask": np.ones(3), "room": 2}
    seen, _ = wrap(Still(space, state), NOISE).reset(seed=0)
    assert seen["position"].std() == pytest.approx(0.5, abs=0.01)
    assert (seen["action_mask"].tolist(), seen["room"]) == ([1, 1, 1], 2)
    assert not state["position"].any()


def test_noise_without_a_box_is_refused():
    with pytest.raises(RollcastError, match=r"emits Discrete\(16\)") as refusal:
        EnvFactory.resolve(Recipe(id="FrozenLake-v1"), AllowList(), wrappers=[NOISE]).make()
    assert refusal.value.field == "observation_noise"


@pytest.mark.parametrize("wrappers", [(SKIP, DELAY, NOISE), (DELAY, NOISE, SKIP)])
def test_a_perturbed_episode_repeats_alone_and_replays_from_its_stored_recipe(wrappers):
    policy = Policy.load(policies.CARTPOLE)

    def runner(recipe, added=()):
        factory = EnvFactory.resolve(recipe, AllowList(), wrappers=added)
        return EpisodeRunner(policy, factory, "greedy", 100)

    perturbed = runner(policy.manifest.environment, wrappers)
    stored = runner(Recipe.model_validate_json(perturbed.env_factory.recipe.model_dump_json()))
    episode, (alone,) = list(perturbed.run([4, 5]))[1], stored.run([5])
    (plain,) = runner(policy.manifest.environment, [SKIP]).run([5])
    assert episode.trajectory_sha256 == alone.trajectory_sha256 != plain.trajectory_sha256
    replayer = stored.replayer(episode)
    rollout = replayer.start([stored.env_factory.make()], [5])
    while not rollout.has_ended(0):
        rollout.step()
    assert replayer.diverges_at(rollout.episode(0)) is None


@pytest.mark.parametrize("wrapper", [DELAY, NOISE, CustomWrapper(entry_point="a:B")], ids=str)
def test_a_new_wrapper_needs_format_2(wrapper):
    old = Policy.load(policies.CARTPOLE).manifest
    recipe = Recipe(id="CartPole-v1", wrappers=(wrapper,))
    document = json.loads(old.model_dump_json()) | {"environment": recipe.model_dump()}
    assert Manifest.model_validate(document | {"format_version": 2}).environment == recipe
    with pytest.raises(ValidationError, match="need format 2"):
        Manifest.model_validate(document | {"format_version": 1})
    for manifest in (old, None):
        traced = [
            TracedPolicy(version=None, environment=each, manifest=manifest)
            for each in (Recipe(wrappers=(SKIP,)), recipe)
        ]
        assert (trace_format(traced[:1]), trace_format(traced)) == (1, 2)
