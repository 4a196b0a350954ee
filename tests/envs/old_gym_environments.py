"""One game, written for each API of the old `gym` package."""

import gym
import numpy as np
from gym.utils import seeding


class Game(gym.Env):
    """Pays a random reward times `stake`, and draws a bar that grows by five pixels a step."""

    observation_space = gym.spaces.Box(0, 1, (4,), np.float64)
    action_space = gym.spaces.Discrete(4)

    def start(self):
        self.steps = 0
        return self.np_random.random(4)

    def play(self):
        self.steps += 1
        return self.np_random.random(4), self.stake * self.np_random.random(), self.steps == 8

    def draw(self, mode):
        image = np.zeros((32, 50, 3), np.uint8)
        image[:, : 5 * self.steps] = 200
        return image if mode == "rgb_array" else None


class WithoutSeed(Game):
    metadata = {"render.modes": ["rgb_array"], "video.frames_per_second": 5}  # noqa: RUF012

    def __init__(self, stake=1):
        self.stake = stake

    def reset(self, *args, **kwargs):
        return self.start()

    def step(self, action):
        return *self.play(), {}

    def render(self, mode="human"):
        return self.draw(mode)


class Api21(WithoutSeed):
    def seed(self, seed=None):
        self.np_random, _ = seeding.np_random(seed)


class Api23(WithoutSeed):
    def reset(self, *, seed=None, return_info=False, options=None):
        if seed is not None:
            self.np_random, _ = seeding.np_random(seed)
        return self.start()


class Api26(Game):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, stake=1, render_mode=None):
        self.stake, self.render_mode = stake, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.start(), {}

    def step(self, action):
        return *self.play(), False, {}

    def render(self):
        return self.draw(self.render_mode)


for api in (WithoutSeed, Api21, Api23, Api26):
    gym.register(
        f"{api.__name__}-v0", entry_point=f"{__name__}:{api.__name__}", max_episode_steps=5
    )
gym.register("MiniGrid-Fork-v0", entry_point=Api21)
gym.register("Short-v0", entry_point="gym.envs.classic_control:CartPoleEnv", max_episode_steps=3)
