"""The Gymnasium wrappers that a recipe can name."""

from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.agents import Array
from rollcast.episodes.families.family import Env, StepResult
from rollcast.policy import recipe


def wrap(env: Env, wrapper: recipe.Wrapper) -> Env:
    match wrapper:
        case recipe.RepeatAction(frames=frames):
            return RepeatAction(env, frames)
        case recipe.PadObservation(zeros=zeros):
            return _pad_observation(env, zeros)


class RepeatAction(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, frames: int) -> None:
        super().__init__(env)
        self._frames = frames

    def step(self, action: Any) -> StepResult:
        total = 0.0
        for _ in range(self._frames):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def _pad_observation(env: Env, zeros: int) -> Env:
    def pad(observation: Array) -> Array:
        return np.concatenate([observation, np.zeros(zeros, observation.dtype)])

    space = env.observation_space
    assert isinstance(space, gym.spaces.Box), "only a Box observation can be padded"
    padded = gym.spaces.Box(-np.inf, np.inf, pad(space.low).shape, space.low.dtype.type)
    return gym.wrappers.TransformObservation(env, pad, padded)
