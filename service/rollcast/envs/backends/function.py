"""An environment that a function of the user's makes."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym

from rollcast.envs.backends.base import Env, EnvBackend, parameter_names, prepare_opengl
from rollcast.envs.backends.old_gym import from_old_gym, is_old_gym
from rollcast.errors import InvalidInputError
from rollcast.policy.recipe import Recipe

_EXAMPLE = 'such as lambda: gymnasium.make("CartPole-v1")'

# Shared by all factories, because policies that are recorded side by side have one each.
_returned: WeakValueDictionary[int, object] = WeakValueDictionary()


class FunctionBackend(EnvBackend):
    """Calls a function for each environment, with the recipe's arguments as keywords."""

    def __init__(self, function: Callable[..., object]) -> None:
        if hasattr(function, "step") and not isinstance(function, type):
            raise InvalidInputError(
                f"env is an instance of {type(function).__name__}, but each episode needs an "
                f"environment of its own. Pass an id, or a function that makes one, {_EXAMPLE}.",
                field="env",
            )
        if not callable(function):
            raise InvalidInputError(
                f"env must be an id, or a function that makes an environment, {_EXAMPLE}. "
                f"It is of type {type(function).__name__}.",
                field="env",
            )
        self._function = function
        named = function.func if isinstance(function, partial) else function
        self.name: str = getattr(named, "__name__", type(named).__name__) + "()"

    def resolve_id(self, env_id: str) -> None:
        return None

    def make(self, env_id: str, recipe: Recipe, render_mode: str | None) -> Env:
        prepare_opengl(required=False)
        arguments = dict(recipe.arguments)
        if render_mode and self._takes_render_mode():
            arguments["render_mode"] = render_mode
        env = self._function(**arguments)
        self._check(env)
        if not isinstance(env, gym.Env):
            return from_old_gym(env, render_mode)
        bare = env.unwrapped
        is_offered = render_mode in bare.metadata.get("render_modes", ())
        if render_mode and is_offered and bare.render_mode != render_mode:
            bare.render_mode = render_mode  # Simulators read it only when they draw.
        return env

    def argument_names(self, env_id: str) -> list[str]:
        return parameter_names(self._function)

    def _takes_render_mode(self) -> bool:
        try:
            inspect.signature(self._function).bind_partial(render_mode=None)
        except (TypeError, ValueError):
            return False
        return True

    def _check(self, env: Any) -> None:
        if not (isinstance(env, gym.Env) or is_old_gym(env)):
            kind = "the vector environment " if hasattr(env, "num_envs") else ""
            raise InvalidInputError(
                f"{self.name} must return a single Gymnasium environment, "
                f"not {kind}{type(env).__name__}.",
                field="env",
            )
        if id(env.unwrapped) in _returned:
            raise InvalidInputError(
                f"{self.name} returned the same environment twice. Episodes are stepped "
                f"together, so it must make a new one on each call, {_EXAMPLE}.",
                field="env",
            )
        _returned[id(env.unwrapped)] = env.unwrapped
