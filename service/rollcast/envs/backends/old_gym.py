"""Environments written for the old `gym` package, through Shimmy."""

import sys
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rollcast.envs.backends.base import (
    Env,
    EnvBackend,
    parameter_names,
    prepare_opengl,
    require_extra,
)
from rollcast.envs.backends.gymnasium import GymnasiumBackend
from rollcast.policy.recipe import Recipe


class OldGymBackend(EnvBackend):
    """The ids that a user's module has registered with `gym`. This never imports `gym` itself."""

    def resolve_id(self, env_id: str) -> str | None:
        old, new = old_gym_registry().get(env_id), gymnasium.registry.get(env_id)
        if not old or (new and _package(new) == _package(old)):
            return None  # A package that supports both is run through Gymnasium.
        if _package(old) == "gym" and GymnasiumBackend().resolve_id(env_id):
            return None  # An id must mean the same whether or not gym is imported.
        require_extra(env_id, "shimmy", "gym")
        return env_id

    def make(self, env_id: str, recipe: Recipe, render_mode: str | None) -> Env:
        arguments = recipe.arguments
        if render_mode and "render_mode" in self.argument_names(env_id):
            arguments = arguments | {"render_mode": render_mode}
        old = sys.modules["gym"].make(env_id, **arguments)
        return from_old_gym(old, render_mode, keep_limit=not recipe.max_steps)

    def argument_names(self, env_id: str) -> list[str]:
        creator = old_gym_registry()[env_id].entry_point
        return parameter_names(creator if callable(creator) else load_env_creator(creator))


def old_gym_registry() -> dict[str, Any]:
    """The specs that are registered with `gym`, by id. There are none until it is imported."""
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    return registry if isinstance(registry, dict) else dict(registry.env_specs)  # Before 0.24.


def is_old_gym(env: object) -> bool:
    """Whether `env` is a single environment of the `gym` package."""
    core = sys.modules.get("gym.core")
    return core is not None and isinstance(env, core.Env) and not hasattr(env, "num_envs")


def from_old_gym(old: Any, render_mode: str | None, *, keep_limit: bool = True) -> Env:
    """Convert an environment that has the API of gym 0.21 or of 0.26, whichever is installed."""
    require_extra("An environment of the gym package", "shimmy", "gym")
    prepare_opengl(required=False)  # Shimmy imports dm_control, if it is installed.
    from shimmy import GymV21CompatibilityV0, GymV26CompatibilityV0

    old, limit = _without_default_wrappers(old)
    bare, resets_with = old.unwrapped, parameter_names(old.unwrapped.reset)
    env: Env
    if _has_new_api(bare, resets_with):
        if render_mode and getattr(bare, "render_mode", None) != render_mode:
            bare.render_mode = render_mode
        env = GymV26CompatibilityV0(env=old)
    else:
        if "seed" in resets_with or not hasattr(old, "seed"):
            bare.seed = _seed_method(bare, resets_with)
        env = GymV21CompatibilityV0(env=old, render_mode=render_mode)
    # Shimmy keeps gym's spec and its name for the frame rate, and sorts the keys of a Dict.
    env.spec = EnvSpec(bare.spec.id) if bare.spec else None
    env.metadata = {"render_fps": env.metadata.get("video.frames_per_second")} | env.metadata
    if isinstance(by_name := env.observation_space, gymnasium.spaces.Dict):
        in_order = [(key, by_name[key]) for key in old.observation_space.spaces]
        env.observation_space = gymnasium.spaces.Dict(in_order)
    return gymnasium.wrappers.TimeLimit(env, limit) if limit and keep_limit else env


def _has_new_api(bare: Any, resets_with: list[str]) -> bool:
    if "seed" in resets_with:
        return "return_info" not in resets_with  # gym 0.22 to 0.25 still step as 0.21 does.
    # `reset(**kwargs)` may belong to either API, but only the new one is given its render mode.
    return not hasattr(bare, "seed") and "render_mode" in vars(bare)


def _seed_method(bare: Any, resets_with: list[str]) -> Callable[[int], object]:
    """Shimmy calls `seed`, which gym 0.26 has removed from the base class."""
    if "seed" in resets_with:
        return lambda seed: bare.reset(seed=seed)
    return lambda seed: setattr(bare, "np_random", np.random.default_rng(seed))


def _without_default_wrappers(env: Any) -> tuple[Any, int | None]:
    """Remove what `gym.make` adds, and return the step limit that it had.

    In gym 0.26 these wrappers fail on the old API, and the checker fails on NumPy 2.
    """
    limits = []
    while _is_one_of(env, "TimeLimit", "OrderEnforcing", "PassiveEnvChecker"):
        limits.append(vars(env).get("_max_episode_steps"))
        env = env.env
    outer = env
    while isinstance(outer, sys.modules["gym"].Wrapper):
        if _is_one_of(outer.env, "PassiveEnvChecker"):
            outer.env = outer.env.env
        outer = outer.env
    return env, min(filter(None, limits), default=None)


def _is_one_of(env: object, *wrappers: str) -> bool:
    return type(env).__module__.startswith("gym.wrappers") and type(env).__name__ in wrappers


def _package(spec: Any) -> str:
    creator = spec.entry_point
    module = creator if isinstance(creator, str) else getattr(creator, "__module__", "")
    return module.partition(":")[0].partition(".")[0]
