"""Reading an environment and its wrappers into plain data, without changing or stepping them."""

import inspect
import pickle
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from pydantic import JsonValue, TypeAdapter

from rollcast.envs.backends.base import Env
from rollcast.policy.recipe import EnvKwargs

# These only watch or check the environment.
_PASSIVE = {
    "gymnasium": (
        "HumanRendering",
        "OrderEnforcing",
        "PassiveEnvChecker",
        "RecordEpisodeStatistics",
        "RecordVideo",
        "RenderCollection",
    ),
    "stable_baselines3": ("Monitor",),
}
_NOT_STATE = {"_cached_spec", "_np_random_seed", "_saved_kwargs", "metadata", "render_mode", "spec"}
_SCALARS = (bool, int, float, str, bytes, type(None), np.generic, Enum)
_MAX_DEPTH = 6


class Layer(NamedTuple):
    """An environment, or one of its wrappers."""

    entry_point: str
    """Its class, as `module:Class`."""
    arguments: dict[str, JsonValue]
    """The arguments that differ from the defaults."""
    attributes: dict[str, bytes]
    """The attributes that hold plain data, pickled so that they can be compared."""
    problem: str = ""
    """Why a recipe cannot name it."""
    is_inferred: bool = False
    """Whether the arguments were read from attributes, because Gymnasium did not record them."""

    @property
    def name(self) -> str:
        return self.entry_point.rpartition(":")[2].rpartition(".")[2]

    def attribute(self, name: str) -> Any:
        return pickle.loads(self.attributes[name])


class Snapshot(NamedTuple):
    """An environment as it is at one moment."""

    id: str | None
    base: Layer
    wrappers: tuple[Layer, ...]
    """Innermost first, without the passive ones."""


def take_snapshot(env: Env) -> Snapshot:
    """Record the id, the arguments and the attributes of an environment and its wrappers."""
    base, *wrappers = layers_of(env)
    env_id = base.spec.id if base.spec else None
    return Snapshot(env_id, _base_layer(base), tuple(map(_layer, wrappers)))


def layers_of(env: Env) -> list[Env]:
    """The environment, and then its wrappers from the innermost, without the passive ones."""
    if not isinstance(env, gym.Wrapper):
        return [env]
    package = type(env).__module__.partition(".")[0]
    return layers_of(env.env) + ([] if type(env).__name__ in _PASSIVE.get(package, ()) else [env])


def _base_layer(env: Env) -> Layer:
    layer = Layer(_entry_point(type(env)), {}, _attributes(env))
    if env.spec is None or env.spec.id not in gym.registry:
        return layer._replace(problem=f"{layer.name} was not made from a registered id")
    given = {key: value for key, value in env.spec.kwargs.items() if key != "render_mode"}
    return _with_arguments(layer, given, gym.registry[env.spec.id].kwargs)


def _layer(wrapper: Env) -> Layer:
    cls = type(wrapper)
    layer = Layer(_entry_point(cls), {}, _attributes(wrapper))
    if cls.__qualname__ != cls.__name__:
        return layer._replace(problem=f"{layer.name} is not defined at the top of a module")
    parameters = list(inspect.signature(cls.__init__).parameters.values())[2:]  # After self, env.
    defaults = {each.name: each.default for each in parameters}
    recorded = {k: v for k, v in vars(wrapper).get("_saved_kwargs", {}).items() if k != "env"}
    # A subclass that records nothing has its parent's record.
    is_gymnasiums = cls.__module__.startswith("gymnasium.")
    if is_gymnasiums or recorded.keys() == defaults.keys():
        return _with_arguments(layer, recorded, defaults)
    held = {name.lstrip("_"): value for name, value in vars(wrapper).items()} | vars(wrapper)
    if missing := [name for name in defaults if name not in held]:
        return layer._replace(problem=f"{layer.name} does not record its argument {missing[0]}")
    inferred = {name: held[name] for name in defaults}
    return _with_arguments(layer._replace(is_inferred=True), inferred, defaults)


def _with_arguments(layer: Layer, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Layer:
    arguments: dict[str, JsonValue] = {}
    for name, value in given.items():
        if name in defaults and _is_same(value, defaults[name]):
            continue
        try:
            arguments |= TypeAdapter(EnvKwargs).validate_python({name: value})
        except ValueError:
            return layer._replace(problem=f"the argument {name} of {layer.name} is not JSON data")
    return layer._replace(arguments=arguments)


def _is_same(value: Any, default: Any) -> bool:
    with suppress(Exception):  # Gymnasium copies what it records, so identity is not enough.
        return value is default or pickle.dumps(value) == pickle.dumps(default)
    return False


def _entry_point(cls: type) -> str:
    module = cls.__module__.replace("__mp_main__", "__main__")  # As a subprocess calls it.
    if module.startswith("gymnasium.wrappers.") and cls.__name__ in gym.wrappers.__all__:
        module = "gymnasium.wrappers"
    return f"{module}:{cls.__qualname__}"


def _attributes(env: Env) -> dict[str, bytes]:
    found = {}
    for name, value in vars(env).items():
        if name not in _NOT_STATE and _is_plain(value):
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                found[name] = pickle.dumps(value)
    return found


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether a value is only data, such as a number, a table or running statistics."""
    if isinstance(value, _SCALARS):
        return True
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if depth > _MAX_DEPTH or callable(value) or isinstance(value, gym.Env | gym.Space):
        return False
    if isinstance(value, list | tuple | set | deque | dict):
        items = value.values() if isinstance(value, dict) else value
        return all(_is_plain(item, depth + 1) for item in items)
    fields = getattr(value, "__dict__", None)
    return bool(fields) and not hasattr(value, "__del__") and _is_plain(fields, depth + 1)
