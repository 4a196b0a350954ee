"""What Rollcast asks of a kind of simulator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, SupportsFloat

import gymnasium as gym

from rollcast.errors import MissingPackageError
from rollcast.policy.recipe import Recipe

Env = gym.Env[Any, Any]
Info = dict[str, Any]
StepResult = tuple[Any, SupportsFloat, bool, bool, Info]

RESET_AGENT = "reset_agent"
"""An `info` key: the episode goes on, but the agent was trained to start afresh here."""


def require_extra(env_id: str, module: str, extra: str) -> None:
    if not find_spec(module):
        raise MissingPackageError.for_extra(env_id, extra)


class EnvBackend(ABC):
    max_envs = 64
    """How many of its environments may be open in one process."""

    @abstractmethod
    def resolve_id(self, env_id: str) -> str | None:
        """Today's spelling of `env_id`, or None if it is not of this family."""

    @abstractmethod
    def make(self, env_id: str, recipe: Recipe, render_mode: str | None) -> Env:
        """The bare environment, before the recipe's step limit and wrappers."""


class FrameHook(gym.Wrapper[Any, Any, Any, Any]):
    """Calls `on_frame` whenever the simulator has a new picture, however steps are grouped."""

    on_frame: Callable[[], None] | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        result = self.env.reset(seed=seed, options=options)
        if self.on_frame:
            self.on_frame()
        return result

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        if self.on_frame:
            self.on_frame()
        return result
