"""The wrappers that test a policy's robustness. Both repeat exactly from an episode's seed."""

import re
from collections import deque
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.envs.backends.base import Env, Info, StepResult
from rollcast.errors import InvalidInputError
from rollcast_client.types import Array

_ACTION_MASK = re.compile(r"action.?mask|^masks?$", re.IGNORECASE)
_NOISE_STREAM = int.from_bytes(b"obs")


class ActionDelay(gym.Wrapper[Any, Any, Any, Any]):
    """Takes each action `decisions` steps late, and holds the episode's first until then."""

    def __init__(self, env: Env, decisions: int) -> None:
        super().__init__(env)
        self._recent: deque[Any] = deque(maxlen=decisions + 1)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._recent.clear()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> StepResult:
        # The caller may reuse its array, and the environment may change one that is still held.
        self._recent.append(deepcopy(action))
        return self.env.step(deepcopy(self._recent[0]))


class ObservationNoise(gym.ObservationWrapper[Any, Any, Any]):
    """Adds Gaussian noise to each Box but an action mask, without the simulator's generator."""

    def __init__(self, env: Env, std: float) -> None:
        super().__init__(env)
        space = env.observation_space
        by_key: dict[str | None, gym.Space[Any]] = {None: space}
        if isinstance(space, gym.spaces.Dict):
            by_key = {key: leaf for key, leaf in space.items() if not _ACTION_MASK.search(key)}
        self._boxes = {key: box for key, box in by_key.items() if isinstance(box, gym.spaces.Box)}
        if not self._boxes:
            raise InvalidInputError(
                f"Observation noise needs a Box to add it to, and the environment emits {space}.",
                field="observation_noise",
            )
        self._std = std
        self._rng = np.random.default_rng()
        # Two of these wrappers around one environment must not draw the same numbers.
        is_outer = env.has_wrapper_attr("noise_stream")
        self.noise_stream = env.get_wrapper_attr("noise_stream") + 1 if is_outer else _NOISE_STREAM

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if seed is not None:
            sequence = np.random.SeedSequence(seed, spawn_key=[self.noise_stream])
            self._rng = np.random.default_rng(sequence)
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        if None in self._boxes:
            return self._noisy(observation, self._boxes[None])
        noisy = {key: self._noisy(observation[key], box) for key, box in self._boxes.items()}
        return {**observation, **noisy}

    def _noisy(self, values: Any, box: gym.spaces.Box) -> Array:
        """Return a new array, because an environment's observation may be its own state."""
        values = np.asarray(values)
        noisy = values + self._rng.normal(0, self._std, values.shape)
        if box.low.dtype.kind != "f":
            return np.asarray(np.clip(np.rint(noisy), box.low, box.high), box.dtype)
        return np.asarray(noisy, values.dtype if values.dtype.kind == "f" else box.dtype)
