"""A researcher's own environment and wrappers, written without a thought for Rollcast."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Drift(gym.Env):
    """Keep a point near zero against the wind. It draws from NumPy's global generator too."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, wind=0.1, render_mode=None):
        self.render_mode = render_mode
        self.wind, self.episodes = wind, 0
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        np.random.random()  # noqa: NPY002
        self.episodes += 1
        self.x = self.np_random.uniform(-2, 2)
        return np.float32([self.x, 0]), {}

    def step(self, action):
        move = (action - 1) / 4 + self.wind * self.np_random.normal(1)
        self.x += move
        return np.float32([self.x, move]), -round(abs(self.x) * 8) / 8, abs(self.x) > 4, False, {}

    def action_masks(self):
        return np.array([self.x > -1, True, self.x < 1])


class Magnify(gym.ObservationWrapper):
    """Appends the squared position, and scales. Its argument is an attribute."""

    def __init__(self, env, factor=1):
        super().__init__(env)
        self._factor = factor
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def observation(self, observation):
        return np.append(observation, observation[0] ** 2) * np.float32(self._factor)


class Shift(gym.ObservationWrapper):
    """Keeps its argument under another name."""

    def __init__(self, env, by=0):
        super().__init__(env)
        self.offset = by

    def observation(self, observation):
        return observation + np.float32(self.offset)


class Halve(gym.ObservationWrapper):
    """Keeps another value under its argument's name."""

    def __init__(self, env, times=1):
        super().__init__(env)
        self.times = 2**times

    def observation(self, observation):
        return observation / np.float32(self.times)


def magnified(wind=0.2):
    return Magnify(gym.make("Drift-v0", wind=wind, max_episode_steps=25), 50)


def with_lambda():
    env = gym.make("Drift-v0")
    return gym.wrappers.TransformObservation(env, lambda x: -x, env.observation_space)


gym.register("Drift-v0", Drift, max_episode_steps=30)
gym.register("ShiftedDrift-v0", lambda: Shift(Drift(), 3), max_episode_steps=30)
