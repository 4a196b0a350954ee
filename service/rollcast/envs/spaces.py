"""Converting between Gymnasium's spaces and the manifest's, and naming actions."""

from enum import EnumType
from math import prod
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy import spaces

_ACTION_NAMES = {
    "Acrobot": ("torque -1", "no torque", "torque +1"),
    "CartPole": ("left", "right"),
    "LunarLander": ("nothing", "left engine", "main engine", "right engine"),
    "MountainCar": ("left", "coast", "right"),
}


def action_names(env: gym.Env[Any, Any]) -> tuple[str, ...] | None:
    """The names of an environment's discrete actions, if they are known."""
    game: Any = env.unwrapped
    if hasattr(game, "get_action_meanings"):
        return tuple(game.get_action_meanings())
    if isinstance(getattr(game, "actions", None), EnumType):
        return tuple(action.name for action in game.actions)
    is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
    return _ACTION_NAMES.get(env.spec.name) if env.spec and is_discrete else None


def action_labels(env: gym.Env[Any, Any]) -> list[str]:
    """A label for each choice of each branch, or for each element of a continuous action."""
    space = action_space_from_gymnasium(env.action_space)
    if isinstance(space, spaces.Box):
        numbered = [f"a{index}" for index in range(prod(space.shape))]
    elif len(space.branches) == 1:
        numbered = [f"action {choice}" for choice in range(space.branches[0])]
    else:
        numbered = [f"a{i} = {c}" for i, n in enumerate(space.branches) for c in range(n)]
    named = action_names(env) or ()
    return list(named) if len(named) == len(numbered) else numbered


def from_gymnasium(space: gym.Space[Any]) -> spaces.Space:
    """Convert an observation space to the manifest's form."""
    if isinstance(space, gym.spaces.Dict):
        return spaces.Dict(spaces={key: leaf_from_gymnasium(leaf) for key, leaf in space.items()})
    return leaf_from_gymnasium(space)


def leaf_from_gymnasium(space: gym.Space[Any]) -> spaces.LeafSpace:
    """Convert any space but a Dict to the manifest's form."""
    if space.dtype is not None and space.dtype.kind == "U":
        return spaces.Text()
    if isinstance(space, gym.spaces.Tuple) and all(map(_counts_from_zero, space)):
        return spaces.MultiDiscrete(nvec=tuple(int(part.n) for part in space))
    return action_space_from_gymnasium(space)


def _counts_from_zero(space: gym.Space[Any]) -> bool:
    return isinstance(space, gym.spaces.Discrete) and bool(space.start == 0)


def action_space_from_gymnasium(space: gym.Space[Any]) -> spaces.ActionSpace:
    """Convert an action space to the manifest's form."""
    match space:
        case gym.spaces.Box():
            return spaces.Box.between(space.low, space.high, space.low.dtype.name)
        case gym.spaces.Discrete() if space.start == 0:
            return spaces.Discrete(n=int(space.n))
        case gym.spaces.MultiDiscrete() if space.nvec.ndim == 1 and not space.start.any():
            return spaces.MultiDiscrete(nvec=tuple(space.nvec.tolist()))
        case gym.spaces.MultiBinary():
            return spaces.MultiBinary(shape=space.shape)
    raise InvalidInputError(
        f"The space {space} is not supported. These are: Box, MultiBinary, Discrete and "
        "MultiDiscrete counted from 0, Text, observations that are a Tuple of Discrete, and one "
        "level of Dict over them."
    )


def to_gymnasium(space: spaces.Space) -> gym.Space[Any]:
    """Convert one of the manifest's spaces to Gymnasium's form."""
    match space:
        case spaces.Box():
            dtype = np.dtype(space.dtype)
            low, high = (
                bound.astype(dtype) if dtype.kind == "f" else bound for bound in space.bounds
            )
            return gym.spaces.Box(low, high, dtype=dtype.type)
        case spaces.Discrete():
            return gym.spaces.Discrete(space.n)
        case spaces.MultiDiscrete():
            return gym.spaces.MultiDiscrete(list(space.nvec))
        case spaces.MultiBinary():
            return gym.spaces.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)
        case spaces.Text():
            return gym.spaces.Text(max_length=1024)
        case spaces.Dict():
            return gym.spaces.Dict([(k, to_gymnasium(leaf)) for k, leaf in space.spaces.items()])
