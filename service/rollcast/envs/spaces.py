"""Converting between Gymnasium's spaces and the manifest's."""

from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy import spaces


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
