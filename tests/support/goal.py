"""A researcher's own task and wrapper, for `--allow-module tests.support.goal`."""

import gymnasium as gym
import numpy as np


class Goal(gym.Env):
    """Push a point on a line to 0 within 20 steps, against a wind."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, wind=0.0, tells_failure=True):
        self.render_mode, self.wind, self.tells_failure = render_mode, wind, tells_failure
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-10, 10)
        return np.float32([self.x]), {}

    def step(self, action):
        self.x += action - 1 + self.wind
        is_there = abs(self.x) < 0.5
        info = {"distance": np.float32(abs(self.x)), "steps": 7, "at": {"x": self.x}, "mood": "ok"}
        if is_there or self.tells_failure:
            info["is_success"] = np.bool_(is_there)
        return np.float32([self.x]), -abs(self.x), is_there, False, info

    def render(self):
        image = np.zeros((16, 64, 3), np.uint8)
        image[:, int(np.clip(32 + self.x, 0, 63))] = 255
        return image


class WithSquare(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Appends the scaled square, so that the policy fits only the wrapped task."""

    def __init__(self, env, scale=1.0):
        gym.utils.RecordConstructorArgs.__init__(self, scale=scale)
        super().__init__(env)
        self.scale, self.observation_space = scale, gym.spaces.Box(-np.inf, np.inf, (2,))

    def observation(self, observation):
        return np.float32([observation[0], self.scale * observation[0] ** 2])


gym.register("Goal-v0", Goal, max_episode_steps=20)
