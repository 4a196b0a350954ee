"""A policy's action space and range, from its environment and from the user's settings."""

import re
from contextlib import suppress
from math import isfinite, prod
from typing import Any

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.spaces import ActionSpace, Box, Discrete, MultiDiscrete
from rollcast_client.types import Array
from rollcast_exporters.context import EnvNeededError, ExportContext
from rollcast_exporters.preprocessing.spec import ObservationSetup


def discrete_space(sizes: tuple[int, ...]) -> ActionSpace:
    """The Discrete or MultiDiscrete space that has a branch of each size."""
    return Discrete(n=sizes[0]) if len(sizes) == 1 else MultiDiscrete(nvec=sizes)


def parse_sizes(text: str) -> ActionSpace:
    """The discrete space that the setting `actions` describes."""
    if not re.fullmatch(r"[1-9]\d*(, *[1-9]\d*)*", text.strip()):
        raise InvalidInputError(f"--set actions takes sizes such as 5 or 3,2, not {text!r}.")
    return discrete_space(tuple(map(int, text.split(","))))


def space_without_env(
    context: ExportContext, width: int, default: ActionSpace | None, *, per_action: int = 1
) -> ActionSpace:
    """The space that the setting `actions` gives `width` outputs, or `default`, or else an error.

    `per_action` is the number of outputs for each continuous action.
    """
    if text := context.setting("actions", ""):
        return Box(shape=(width // per_action,)) if text == "continuous" else parse_sizes(text)
    if default is None:
        raise EnvNeededError(
            f"{context.checkpoint} does not say what its {width} outputs are. Give --env, or "
            f"--set actions={width} for that many discrete actions, a list such as "
            "actions=3,2 for several branches, or --set actions=continuous."
        )
    return default


def continuous_space(observations: ObservationSetup, width: int) -> Box:
    """The environment's action space, which must fit; an unbounded one without an environment."""
    space = observations.env.action_space or Box(shape=(width,))
    if not isinstance(space, Box) or prod(space.shape) != width:
        raise InvalidInputError(
            f"The network has {width} continuous actions, but {observations.env.recipe.id} takes "
            f"{space}. Check --env."
        )
    return space


def is_bounded(space: Box) -> bool:
    """Whether every action has two finite bounds."""
    return bool(np.isfinite(space.bounds).all())


def is_unit(space: Box) -> bool:
    """Whether every action lies between -1 and 1."""
    low, high = space.bounds
    return bool((low == -1).all() and (high == 1).all())


def narrowed(space: Box, low: Array | float, high: Array | float) -> Box:
    """The space with its bounds clipped to `low` and `high`."""
    bounds = (np.clip(bound.ravel(), low, high).reshape(space.shape) for bound in space.bounds)
    return Box.between(next(bounds), next(bounds), space.dtype)


def action_range(action_scale: str, space: Box) -> tuple[Array, Array]:
    """The actions that -1 and 1 stand for, given a number or `bounds`."""
    if action_scale == "bounds" and is_bounded(space):
        return space.bounds[0].ravel(), space.bounds[1].ravel()
    if (scale := positive_number(action_scale)) is None:
        raise InvalidInputError(
            "The scale of the actions is not known. Give --set action_scale a positive number, or "
            "`bounds` if --env names an environment with bounded actions."
        )
    high = np.full(prod(space.shape), scale)
    return -high, high


def action_grid(context: ExportContext, space: Box, count: int) -> Array:
    """The `count` evenly spaced continuous actions that discrete outputs stand for, as rows."""
    if prod(space.shape) != 1 or not is_bounded(space):
        raise InvalidInputError(
            f"{context.checkpoint} chooses among {count} actions, and the game takes {space}. "
            "Check --env."
        )
    reason = f"the game takes one number, and the {count} outputs are taken to span it evenly"
    low, high = action_range(context.assume("action_scale", "bounds", reason), space)
    return np.linspace(low, high, count)


def positive_number(value: Any) -> float | None:
    """The value as a float if it is finite and positive, and otherwise None."""
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and isfinite(number := float(value)) and number > 0:
            return number
    return None
