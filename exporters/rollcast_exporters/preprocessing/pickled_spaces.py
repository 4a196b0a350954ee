"""The spaces that a checkpoint holds as pickles of gym's or Gymnasium's classes."""

import gymnasium as gym
import numpy as np

from rollcast.envs.spaces import action_space_from_gymnasium
from rollcast.errors import InvalidInputError
from rollcast.policy import spaces
from rollcast_exporters.formats.placeholder import attributes, class_name, origin_of


def observation_space_of(pickled: object) -> spaces.Space:
    """The observation space that any version of gym or Gymnasium pickled."""
    if class_name(pickled) != "Dict":
        return action_space_of(pickled)
    children = attributes(pickled)["spaces"]
    return spaces.Dict(spaces={key: action_space_of(child) for key, child in children.items()})


def action_space_of(pickled: object) -> spaces.ActionSpace:
    """The action space that any version of gym or Gymnasium pickled."""
    found = attributes(pickled)
    match class_name(pickled):
        case "Box":
            low, high = np.asarray(found["low"]), np.asarray(found["high"])
            dtype = found["dtype"].dtype.name if "dtype" in found else "float32"
            return spaces.Box.between(low, high, dtype)
        case "Discrete":
            space = gym.spaces.Discrete(int(found["n"]), start=int(found.get("start", 0)))
            return action_space_from_gymnasium(space)
        case "MultiDiscrete":
            branches = gym.spaces.MultiDiscrete(np.asarray(found["nvec"]), start=found.get("start"))
            return action_space_from_gymnasium(branches)
        case "MultiBinary":
            return spaces.MultiBinary(shape=tuple(np.atleast_1d(found["n"]).tolist()))
    raise InvalidInputError(
        f"The space {origin_of(pickled) or pickled} is not supported. "
        "These are: Box, Discrete, MultiDiscrete, MultiBinary, and one level of Dict over them."
    )
