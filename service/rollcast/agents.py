"""The interface that a game holds, whether the policy runs in its process or on a server."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from rollcast.errors import InvalidInputError

Array = NDArray[Any]
Mode = Literal["greedy", "sample"]
Seeds = int | Sequence[int] | Array | None

OBSERVATION = "observation"
"""The name of the only observation, where the space is not a Dict."""

OUTPUTS = ("value", "probabilities", "log_probability")


class Crowd(ABC):
    """Agents that act together: every array has one row an agent."""

    outputs: dict[str, Array]
    """The extra outputs of the last `act`, as asked for when the crowd was made."""

    version: str | None
    """The policy version that answered the last `act`."""

    def __init__(self, ids: Array, seed: Seeds) -> None:
        self.outputs = {}
        self.version = None
        self._ids = ids
        self._seeds = as_seeds(seed, len(ids))
        self._reset_due = False

    def __len__(self) -> int:
        return len(self._ids)

    def act(
        self, observations: Any, *, reset: Any = None, mask: Any = None, preprocessed: bool = False
    ) -> Array:
        """One action an agent. `reset` flags those whose observation begins an episode.

        A call that raises leaves every agent as it was.
        """
        flags = None if reset is None else as_flags(reset, len(self))
        if self._reset_due:
            flags = np.ones(len(self), bool)
        if mask is not None:
            mask = as_array(mask, "mask")
        actions = self._act(as_named_arrays(observations), flags, mask, preprocessed)
        self._reset_due = False
        return actions

    def reset(self, *, seed: Seeds = None) -> None:
        """Begin a new episode for every agent. A seed also starts their noise from the top."""
        if seed is not None:
            self._seeds = as_seeds(seed, len(self))
            self._forget()
        self._reset_due = True

    def close(self) -> None:
        """Release what the agents hold. Acting again starts them afresh."""
        self._forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _act(
        self,
        observations: dict[str, Array],
        reset: Array | None,
        mask: Array | None,
        preprocessed: bool,
    ) -> Array: ...

    @abstractmethod
    def _forget(self) -> None: ...


class Agent:
    """One agent: nothing that goes in or comes out has a batch axis."""

    def __init__(self, crowd: Crowd) -> None:
        self._crowd = crowd

    def act(self, observation: Any, *, mask: Any = None, preprocessed: bool = False) -> Any:
        """The action for what the game emitted, ready for `env.step`."""
        batch = {name: array[None] for name, array in as_named_arrays(observation).items()}
        masks = None if mask is None else as_array(mask, "mask")[None]
        action = self._crowd.act(batch, mask=masks, preprocessed=preprocessed)[0]
        return action.item() if action.ndim == 0 else action

    def reset(self, *, seed: int | None = None) -> None:
        """Begin a new episode. A seed also starts the agent's noise from the top."""
        self._crowd.reset(seed=seed)

    @property
    def outputs(self) -> dict[str, Any]:
        return {name: column[0] for name, column in self._crowd.outputs.items()}

    @property
    def version(self) -> str | None:
        return self._crowd.version

    def close(self) -> None:
        self._crowd.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def as_array(values: Any, field: str) -> Array:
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
    if isinstance(observations, Mapping):
        return {name: as_array(values, name) for name, values in observations.items()}
    return {OBSERVATION: as_array(observations, OBSERVATION)}


def as_flags(reset: Any, count: int) -> Array:
    flags = as_array(reset, "reset")
    if flags.shape != (count,) or flags.dtype.kind == "U":
        raise InvalidInputError(
            f"reset needs one flag for each of the {count} agents, but has shape {flags.shape}.",
            field="reset",
        )
    return flags.astype(bool, copy=False)


def as_seeds(seed: Seeds, count: int) -> Array | None:
    if seed is None:
        return None
    seeds = as_unsigned(seed, "seed")
    if len(seeds) not in (1, count):
        raise InvalidInputError(
            f"Give one seed, or one for each of the {count} agents, not {len(seeds)}.", field="seed"
        )
    return seeds


def as_ids(count: int, ids: Sequence[int] | Array | None) -> Array:
    if count < 1:
        raise InvalidInputError("There must be at least one agent.", field="count")
    if ids is None:
        return np.arange(count, dtype=np.uint64)
    column = as_unsigned(ids, "agent_ids")
    if len(column) != count or len(np.unique(column)) != count:
        raise InvalidInputError(
            f"agent_ids needs a distinct id for each of the {count} agents.", field="agent_ids"
        )
    return column


def as_unsigned(numbers: Any, field: str) -> Array:
    if isinstance(numbers, np.ndarray) and numbers.dtype == np.uint64 and numbers.ndim == 1:
        return numbers
    items = np.asarray(numbers, object).ravel()
    if not all(isinstance(item, Integral) and 0 <= int(item) < 2**64 for item in items):
        raise InvalidInputError(f"{field} takes whole numbers from 0 to 2**64 - 1.", field=field)
    return items.astype(np.uint64)
