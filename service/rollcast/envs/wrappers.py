"""The Gymnasium wrappers that a recipe can name."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.envs.allow_list import wrapper_class
from rollcast.envs.backends.base import RESET_AGENT, Env, Info, StepResult
from rollcast.envs.backends.minigrid import grid_view
from rollcast.envs.perturbations import ActionDelay, ObservationNoise
from rollcast.errors import InvalidInputError, format_error
from rollcast.policy import recipe
from rollcast_client.types import Array


def wrap(env: Env, wrapper: recipe.Wrapper) -> Env:
    """Apply the wrapper that a recipe's entry describes."""
    match wrapper:
        case recipe.RepeatAction():
            return RepeatAction(env, wrapper)
        case recipe.PreventStuck():
            return PreventStuck(env, wrapper)
        case recipe.RandomActions(probability=probability):
            return RandomActions(env, probability)
        case recipe.ScaleReward(factor=factor):
            return gym.wrappers.TransformReward(env, lambda reward: float(reward) * factor)
        case recipe.GridView():
            return grid_view(env, wrapper)
        case recipe.PadObservation(zeros=zeros):
            return _pad_observation(env, zeros)
        case recipe.SkipResets(count=count):
            return SkipResets(env, count)
        case recipe.ActionDelay(decisions=decisions):
            return ActionDelay(env, decisions)
        case recipe.ObservationNoise(std=std):
            return ObservationNoise(env, std)
        case recipe.CustomWrapper():
            return _custom(env, wrapper)


class RepeatAction(gym.Wrapper[Any, Any, Any, Any]):
    """Repeats each action and sums the rewards. A sticky first frame keeps the last action."""

    def __init__(self, env: Env, config: recipe.RepeatAction) -> None:
        super().__init__(env)
        self._config = config
        self._previous: Any = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._previous = None
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> StepResult:
        actions = [action] * self._config.frames
        sticky = self._config.sticky
        if sticky and self._previous is not None and self.np_random.random() < sticky:
            actions[0] = self._previous
        self._previous, total = action, 0.0
        for each in actions:
            observation, reward, terminated, truncated, info = self.env.step(each)
            total += float(reward)
            if terminated or truncated or info.get(RESET_AGENT):
                break
        return observation, total, terminated, truncated, info


class PreventStuck(gym.Wrapper[Any, Any, Any, Any]):
    """Substitutes a fixed action when the agent keeps choosing the same one."""

    def __init__(self, env: Env, config: recipe.PreventStuck) -> None:
        super().__init__(env)
        self._config = config
        self._recent: deque[int] = deque(maxlen=config.repeats)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._recent.clear()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: int) -> StepResult:
        self._recent.append(action)
        stuck = self._recent.count(action) == self._config.repeats
        return self.env.step(self._config.action if stuck else action)


class RandomActions(gym.Wrapper[Any, Any, Any, Any]):
    """Replaces a share of the actions with random ones, without using the simulator's generator."""

    def __init__(self, env: Env, probability: float) -> None:
        super().__init__(env)
        self._probability = probability

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if seed is not None:
            self.action_space.seed(seed + 2**63)  # Not the sequence that the simulator draws.
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> StepResult:
        if self.action_space.np_random.random() < self._probability:
            action = self.action_space.sample()
        return self.env.step(action)


class SkipResets(gym.Wrapper[Any, Any, Any, Any]):
    """Discards the first resets of each seeded episode."""

    def __init__(self, env: Env, count: int) -> None:
        super().__init__(env)
        self._count = count

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if seed is not None:
            with _capture_paused(self.env):
                for index in range(self._count):
                    self.env.reset(seed=None if index else seed, options=options)
        return self.env.reset(options=options)


@contextmanager
def _capture_paused(env: Env) -> Iterator[None]:
    hook = env.get_wrapper_attr("on_frame") if env.has_wrapper_attr("on_frame") else None
    env.set_wrapper_attr("on_frame", None, force=False)
    yield
    env.set_wrapper_attr("on_frame", hook, force=False)


def _custom(env: Env, wrapper: recipe.CustomWrapper) -> Env:
    cls = wrapper_class(wrapper)
    try:
        return cls(env, **wrapper.arguments)
    except Exception as error:
        raise InvalidInputError(
            f"Cannot apply the wrapper {wrapper}: {format_error(error)}", field="env_wrappers"
        ) from error


def _pad_observation(env: Env, zeros: int) -> Env:
    def pad(observation: Array) -> Array:
        return np.concatenate([observation, np.zeros(zeros, observation.dtype)])

    space = env.observation_space
    assert isinstance(space, gym.spaces.Box), "only a Box observation can be padded"
    padded = gym.spaces.Box(-np.inf, np.inf, pad(space.low).shape, space.low.dtype.type)
    return gym.wrappers.TransformObservation(env, pad, padded)
