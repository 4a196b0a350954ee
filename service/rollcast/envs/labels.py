"""The names of an environment's actions and features."""

from enum import EnumType
from math import prod
from typing import Any

import gymnasium as gym

from rollcast.envs.backends.base import Env
from rollcast.envs.spaces import action_space_from_gymnasium
from rollcast.policy import spaces

_DISCRETE_ACTIONS = {
    "Acrobot": "torque -1, no torque, torque +1",
    "CartPole": "left, right",
    "CliffWalking": "up, right, down, left",
    "FrozenLake": "left, down, right, up",
    "LunarLander": "nothing, left engine, main engine, right engine",
    "MountainCar": "left, coast, right",
    "Taxi": "south, north, east, west, pick up, drop off",
}
_CONTINUOUS_ACTIONS = {
    "BipedalWalker": "hip 1, knee 1, hip 2, knee 2",
    "CarRacing": "steering, gas, brake",
    "LunarLander": "main engine, side engines",
    "MountainCar": "force",
    "Pendulum": "torque",
}
_LEG = "hip {0} angle, hip {0} speed, knee {0} angle, knee {0} speed, leg {0} contact"
_FEATURES = {
    "Acrobot": "cos θ1, sin θ1, cos θ2, sin θ2, angular velocity 1, angular velocity 2",
    "BipedalWalker": "hull angle, angular velocity, x velocity, y velocity, "
    + ", ".join([_LEG.format(1), _LEG.format(2), *(f"lidar {n}" for n in range(10))]),
    "Blackjack": "player's sum, dealer's card, usable ace",
    "CartPole": "cart position, cart velocity, pole angle, pole angular velocity",
    "LunarLander": "x, y, x velocity, y velocity, angle, angular velocity, "
    "leg 1 contact, leg 2 contact",
    "MountainCar": "position, velocity",
    "Pendulum": "cos θ, sin θ, angular velocity",
}


def action_names(env: Env) -> tuple[str, ...] | None:
    """The names of an environment's discrete actions, if they are known."""
    game: Any = env.unwrapped
    if hasattr(game, "get_action_meanings"):
        return tuple(game.get_action_meanings())
    if isinstance(getattr(game, "actions", None), EnumType):
        return tuple(action.name for action in game.actions)
    is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
    return (_known(_DISCRETE_ACTIONS, env) or None) if is_discrete else None


def action_labels(env: Env) -> tuple[str, ...]:
    """A label for each choice of each branch, or for each element of a continuous action."""
    space, named = action_space_from_gymnasium(env.action_space), action_names(env) or ()
    if isinstance(space, spaces.Box):
        numbered = [f"a{index}" for index in range(prod(space.shape))]
        named = named or _known(_CONTINUOUS_ACTIONS, env)
    elif len(space.branches) == 1:
        numbered = [f"action {choice}" for choice in range(space.branches[0])]
    else:
        numbered = [f"a{i} = {c}" for i, n in enumerate(space.branches) for c in range(n)]
    return named if len(named) == len(numbered) else tuple(numbered)


def feature_names(env: Env) -> tuple[str, ...]:
    """The names of the elements of the simulator's own observation, if they are known."""
    return _known(_FEATURES, env)


def _known(table: dict[str, str], env: Env) -> tuple[str, ...]:
    name = env.spec.name if env.spec and not env.spec.namespace else ""
    names = table.get(name.removesuffix("Continuous").removesuffix("Hardcore"))
    return tuple(names.split(", ")) if names else ()
