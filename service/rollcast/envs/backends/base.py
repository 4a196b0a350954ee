"""The interface of a backend, and the set-up of packages, OpenGL and MuJoCo that backends share."""

import inspect
import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from ctypes.util import find_library
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any, SupportsFloat

import gymnasium as gym

from rollcast.errors import MissingPackageError
from rollcast.policy.recipe import Recipe

log = logging.getLogger(__name__)

Env = gym.Env[Any, Any]
Info = dict[str, Any]
StepResult = tuple[Any, SupportsFloat, bool, bool, Info]

RESET_AGENT = "reset_agent"
"""An `info` key: the episode goes on, but the agent was trained to be reset here."""


def require_extra(env_id: str, module: str, extra: str) -> None:
    """Raise an error with the install command if `module` is missing."""
    if not find_spec(module):
        raise MissingPackageError.for_extra(env_id, extra)


class EnvBackend(ABC):
    """Recognises and builds the environments of one kind of simulator. See `factory.BACKENDS`."""

    max_envs = 64
    """How many of its environments may be open in one process."""
    flickers = False
    """Whether its games may draw an object only on every other frame."""

    @abstractmethod
    def resolve_id(self, env_id: str) -> str | None:
        """The current spelling of `env_id`, or None if it belongs to another backend."""

    @abstractmethod
    def make(self, env_id: str, recipe: Recipe, render_mode: str | None) -> Env:
        """Build the bare environment, without the recipe's step limit and wrappers."""

    def argument_names(self, env_id: str) -> list[str]:
        """The arguments that the environment is known to take, to correct a misspelt one."""
        return []


def parameter_names(function: Callable[..., object]) -> list[str]:
    """The names of a function's or a class's parameters, without `*args` and `**kwargs`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # Compiled code may have no signature.
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


class FrameHook(gym.Wrapper[Any, Any, Any, Any]):
    """Calls `on_frame` after each simulator frame, however outer wrappers group the steps."""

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


def prepare_opengl(*, required: bool) -> None:
    """Choose MuJoCo's renderer. It reads the choice once, so call this before importing it."""
    if "MUJOCO_GL" in os.environ or sys.platform != "linux" or os.environ.get("DISPLAY"):
        return
    if _has_software_renderer():
        os.environ["MUJOCO_GL"] = "osmesa"
    elif required:
        raise MissingPackageError(
            "Rendering MuJoCo without a display needs OSMesa: apt-get install libosmesa6. "
            "With a GPU, set MUJOCO_GL=egl instead."
        )


def deduplicate_mujoco_warnings() -> None:
    """Have MuJoCo, if it is imported, give each warning once and not once per episode."""
    mujoco = sys.modules.get("mujoco")
    # A handler of the user's own stays. That of dm_control is a C callback, and is replaced.
    if mujoco and not inspect.isfunction(mujoco.get_mju_user_warning()):
        mujoco.set_mju_user_warning(_log_mujoco_warning)


@lru_cache(1024)
def _log_mujoco_warning(message: str) -> None:
    log.warning("MuJoCo: %s", message)


@cache
def _has_software_renderer() -> bool:
    return find_library("OSMesa") is not None
