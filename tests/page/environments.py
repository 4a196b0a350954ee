"""An environment with as many events as a test needs, for `--allow-module`."""

import gymnasium as gym

from tests.support.own_environments import Flicker


class Coins(Flicker):
    """Pays `coin` on every third step. It insists on a float, as some simulators do."""

    def __init__(self, render_mode=None, length=90, coin=1.0):
        assert isinstance(coin, float)
        super().__init__(render_mode)
        self.length, self.coin = length, coin

    def step(self, action):
        observation, *_ = super().step(action)
        reward = self.coin * (self.steps % 3 == 0)
        return observation, reward, self.steps == self.length, False, {}


gym.register("Coins-v0", Coins)
