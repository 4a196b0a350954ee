"""Whatever is in Gymnasium's registry: classic control, Box2D, MuJoCo and a user's own."""

import warnings
from importlib import import_module

import gymnasium as gym
from gymnasium.envs.registration import (
    find_highest_version,
    get_env_id,
    load_env_creator,
    parse_env_id,
)

from rollcast.envs.backends.base import (
    Env,
    EnvBackend,
    deduplicate_mujoco_warnings,
    parameter_names,
    prepare_opengl,
    require_extra,
)
from rollcast.policy.recipe import Recipe

# v4 kept the models and rewards of v2 and v3 and changed only the bindings. v5 changed both.
_MUJOCO_SUCCESSOR = 4
_EXTRAS = {"box2d": "Box2D", "mujoco": "mujoco"}


class GymnasiumBackend(EnvBackend):
    """Any id in Gymnasium's registry. A retired version resolves to its closest successor."""

    def resolve_id(self, env_id: str) -> str | None:
        try:
            namespace, name, version = parse_env_id(env_id)
        except gym.error.Error:
            return None
        newest = find_highest_version(namespace, name)
        if newest is None:
            return env_id if env_id in gym.registry else None
        oldest = 0
        if _extra_for(get_env_id(namespace, name, newest)) == "mujoco":
            # Gymnasium refuses Pusher-v4 on MuJoCo 3.
            oldest = newest if name == "Pusher" else _MUJOCO_SUCCESSOR
        wanted = newest if version is None else max(version, oldest)
        successors = (get_env_id(namespace, name, v) for v in range(wanted, newest + 1))
        return next((successor for successor in successors if successor in gym.registry), None)

    def make(self, env_id: str, recipe: Recipe, render_mode: str | None) -> Env:
        extra = _extra_for(env_id)
        if extra:
            require_extra(env_id, _EXTRAS[extra], extra)
        if extra == "mujoco":
            prepare_opengl(required=render_mode is not None)
            import_module("mujoco")
            deduplicate_mujoco_warnings()
        arguments = recipe.arguments | ({"render_mode": render_mode} if render_mode else {})
        with warnings.catch_warnings():
            # An older version is a deliberate choice: the agent was trained on it.
            warnings.filterwarnings("ignore", ".*(out of date|builtin type [Ss]wig)")
            return gym.make(env_id, recipe.max_steps, disable_env_checker=True, **arguments)

    def argument_names(self, env_id: str) -> list[str]:
        creator = gym.registry[env_id].entry_point
        return parameter_names(creator if callable(creator) else load_env_creator(str(creator)))


def is_mujoco(env_id: str) -> bool:
    """Whether `env_id` is one of Gymnasium's own MuJoCo environments."""
    return env_id in gym.registry and _extra_for(env_id) == "mujoco"


def _extra_for(env_id: str) -> str | None:
    entry_point = str(gym.registry[env_id].entry_point)
    return next((e for e in _EXTRAS if entry_point.startswith(f"gymnasium.envs.{e}")), None)
