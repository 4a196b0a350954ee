"""Checking what a caller passes in, and turning it into arrays with one row per agent."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from rollcast_client.errors import InvalidInputError
from rollcast_client.types import OBSERVATION, Array, Seeds

# A server sums rewards as float32, and would refuse one that overflows each time it was sent again.
_MAX_REWARD = 1e30


def as_array(values: Any, field: str) -> Array:
    """Convert to an array of numbers or text. `field` names the argument in errors."""
    try:
        array = np.asarray(values)
    except ValueError:
        array = None
    if array is None or array.dtype.kind not in "biufU":
        returned_by_reset = isinstance(values, tuple) and isinstance(values[-1], dict)
        hint = " Is this the (observation, info) pair of env.reset()?" if returned_by_reset else ""
        raise InvalidInputError(
            f"{field} must be a regular array of numbers or text.{hint}", field=field
        )
    return array


def as_named_arrays(observations: Any) -> dict[str, Array]:
    """Convert observations to arrays by key. Anything but a mapping gets the default key."""
    if isinstance(observations, Mapping):
        return {name: as_array(values, name) for name, values in observations.items()}
    return {OBSERVATION: as_array(observations, OBSERVATION)}


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """Convert one name, or several, to a tuple."""
    return (names,) if isinstance(names, str) else tuple(names)


def as_flags(reset: Any, count: int) -> Array:
    """Convert `reset` to one boolean per agent."""
    flags = as_array(reset, "reset")
    if flags.shape != (count,) or flags.dtype.kind == "U":
        raise InvalidInputError(
            f"reset needs one flag for each of the {count} agents, but has shape {flags.shape}.",
            field="reset",
        )
    return flags.astype(bool, copy=False)


def as_rewards(rewards: Any, count: int) -> Array | None:
    """Convert one number, or one per agent, to a new float64 array. None stays None."""
    if rewards is None:
        return None
    given = as_array(rewards, "rewards")
    if given.shape not in ((), (count,)) or given.dtype.kind == "U":
        raise InvalidInputError(
            f"rewards needs one number, or one for each of the {count} agents, "
            f"but is {given.dtype}{list(given.shape)}.",
            field="rewards",
        )
    numbers = np.full(count, given, np.float64)
    if not (is_valid := np.abs(numbers) <= _MAX_REWARD).all():
        row = is_valid.argmin()
        raise InvalidInputError(
            f"rewards must be finite and at most 1e30 in size, but row {row} has {numbers[row]}.",
            field="rewards",
        )
    return numbers


def as_seeds(seed: Seeds, count: int) -> Array | None:
    """Convert to one shared seed or one per agent. None stays None."""
    if seed is None:
        return None
    seeds = as_unsigned(seed, "seed")
    if len(seeds) not in (1, count):
        raise InvalidInputError(
            f"Give one seed, or one for each of the {count} agents, not {len(seeds)}.", field="seed"
        )
    return seeds


def as_ids(count: int, ids: Sequence[int] | Array | None) -> Array:
    """Convert to one distinct id per agent. By default the ids are the row numbers."""
    if count < 1:
        raise InvalidInputError("There must be at least one agent.", field="count")
    if ids is None:
        return np.arange(count, dtype=np.uint64)
    agent_ids = as_unsigned(ids, "agent_ids")
    if len(agent_ids) != count:
        fault = f"it has {len(agent_ids)}"
    elif count > 1 and len(repeats := _repeats(agent_ids)):
        fault = f"{repeats[0]} comes twice"
    else:
        return agent_ids
    raise InvalidInputError(
        f"agent_ids needs a distinct id for each of the {count} agents, but {fault}.",
        field="agent_ids",
    )


def _repeats(numbers: Array) -> Array:
    ordered = np.sort(numbers)
    repeats: Array = ordered[1:][ordered[1:] == ordered[:-1]]
    return repeats


def as_unsigned(numbers: Any, field: str) -> Array:
    """Convert whole numbers to a flat uint64 array, without loss."""
    if isinstance(numbers, np.ndarray) and numbers.dtype == np.uint64 and numbers.ndim == 1:
        return numbers
    with suppress(ValueError):  # A ragged list is refused below.
        array = np.asarray(numbers)
        if array.dtype.kind in "iu" and array.min(initial=0) >= 0:
            return array.astype(np.uint64).ravel()
    items = np.asarray(numbers, object).ravel()  # NumPy makes floats of 1 beside 2**63.
    if not all(isinstance(item, Integral) and 0 <= int(item) < 2**64 for item in items):
        raise InvalidInputError(f"{field} takes whole numbers from 0 to 2**64 - 1.", field=field)
    return items.astype(np.uint64)
