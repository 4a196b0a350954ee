"""Environments of a user's own, for `--allow-module tests.support.own_environments`."""

import ctypes
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Anything(gym.Env):
    """Ten steps of noise, in whichever spaces a test asks for."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == 10, False, {}


class Flicker(Anything):
    """Fits the `echo` policy, and draws an image of odd size. It can be told to misbehave,
    or to stand still until the file `gate` exists."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, fault=None, gate=None):
        super().__init__(spaces.Box(-1, 1, (4,)), spaces.Discrete(4))
        self.render_mode, self.fault, self.gate = render_mode, fault, gate

    def step(self, action):
        while self.gate and not Path(self.gate).exists():
            time.sleep(0.02)
        if self.fault == "raise":
            raise RuntimeError("the floor is lava")
        if self.fault == "segfault":
            os.kill(os.getpid(), 11)
        if self.fault == "hang":
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            while True:
                ctypes.PyDLL(None).sleep(1000)
        observation, reward, *rest = super().step(action)
        if self.fault == "unseeded" and self.steps == 4:
            reward = float(int.from_bytes(os.urandom(4)))
        return observation, reward, *rest

    def action_masks(self):
        return np.arange(4) == self.steps % 4

    def render(self):
        image = np.zeros((33, 51, 3), np.uint8)
        image[4:, : 5 * self.steps + 1] = 200
        return image


class Lottery(Flicker):
    """One step, whose reward is the seed modulo `period`. It raises on the seed `breaks_on`."""

    def __init__(self, render_mode=None, period=150, breaks_on=None, step_seconds=0):
        super().__init__(render_mode)
        self.period, self.breaks_on, self.step_seconds = period, breaks_on, step_seconds

    def step(self, action):
        time.sleep(self.step_seconds)
        if self.np_random_seed == self.breaks_on:
            raise RuntimeError(f"seed {self.breaks_on} is unlucky")
        reward = float(self.np_random_seed % self.period)
        return self.observation_space.sample(), reward, True, False, {}


class Spot(Anything):
    """Its observation is its frame: noise, or one plain colour."""

    metadata = Flicker.metadata

    def __init__(self, render_mode=None, steps=3, pattern="noise"):
        super().__init__(spaces.Box(0, 255, (90, 120, 3), np.uint8), spaces.Discrete(2))
        self.render_mode, self.length, self.pattern = render_mode, steps, pattern

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.next_frame(), {}

    def step(self, action):
        self.steps += 1
        return self.next_frame(), float(action), self.steps == self.length, False, {}

    def next_frame(self):
        is_noise = self.pattern == "noise"
        self.frame = self.np_random.integers(0, 256, (90, 120, 3), np.uint8) * is_noise
        return self.frame

    def render(self):
        return self.frame


class Summing(Flicker):
    """Fits the `adder` policy, and pays its action."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.observation_space = spaces.Box(-1, 1, (1,))
        self.action_space = spaces.Box(-np.inf, np.inf, (1,))

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action[0]), *rest


class Bonus(gym.RewardWrapper):
    """Adds `amount` to every reward."""

    def __init__(self, env, amount=1, note=None):
        super().__init__(env)
        self.amount, self.note = amount, note

    def reward(self, reward):
        return reward + self.amount


gym.register("Flicker-v0", Flicker)
gym.register("Lottery-v0", Lottery)
gym.register("Spot-v0", Spot)
gym.register("Summing-v0", Summing)
