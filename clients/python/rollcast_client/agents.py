"""The agents that a game holds, whether the policy runs in its process or on a server."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from rollcast_client.errors import InvalidInputError
from rollcast_client.types import Array, Seeds
from rollcast_client.validation import (
    as_array,
    as_flags,
    as_ids,
    as_named_arrays,
    as_seeds,
    as_unsigned,
)


class ActInputs(NamedTuple):
    """The arguments of `act`, as arrays."""

    observations: dict[str, Array]
    reset: Array | None
    mask: Array | None
    preprocessed: bool


class AgentBatchState:
    """The part of a crowd that does not act. Rows are in the order of `ids`."""

    outputs: dict[str, Array]
    """The extra outputs of the last `act`, as asked for when the crowd was made."""

    version: str | None
    """The policy version that answered the last `act`."""

    _state: Array | None
    """None while only a server has it. An agent that has not acted yet has a row of zeros."""

    _seeds: Array | None
    _shared_seed: Seeds

    def __init__(self, ids: Array, seed: Seeds) -> None:
        self.outputs = {}
        self.version = None
        self._ids = ids
        self._departed: list[int] = []
        self._upgrading = False
        self._reseed(seed)
        self._start_afresh()

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def ids(self) -> list[int]:
        return list(self._ids.tolist())

    def reset(self, *, seed: Seeds = None) -> None:
        """Begin a new episode for every agent. A seed also starts their noise from the top."""
        if seed is not None:
            self._reseed(seed)
            self._start_afresh()
        self._due = np.ones(len(self), bool)

    def join(self, ids: Sequence[int] | Array, *, seed: Seeds = None) -> None:
        """Add agents as the last rows. By default they share the crowd's seed, if it has one."""
        joining = as_unsigned(ids, "agent_ids")
        if not (count := len(joining)):
            return
        everyone = as_ids(len(self) + count, np.concatenate([self._ids, joining]))
        seeds = as_seeds(self._shared_seed if seed is None else seed, count)
        if seeds is not None or self._seeds is not None:
            self._seeds = np.concatenate([_each(self._seeds, len(self)), _each(seeds, count)])
        if self._state is not None:
            self._state = np.pad(self._state, ((0, count), (0, 0)))
        self._due = np.pad(self._due, (0, count), constant_values=True)
        self._ids, self._has_newcomers = everyone, True

    def leave(self, ids: Sequence[int] | Array) -> None:
        """Drop these agents, with their rows and their memory."""
        leaving = as_unsigned(ids, "agent_ids")
        if len(strangers := np.setdiff1d(leaving, self._ids)):
            raise InvalidInputError(f"There is no agent {strangers[0]} here.", field="agent_ids")
        staying = ~np.isin(self._ids, leaving)
        if self._seeds is not None:
            self._seeds = _each(self._seeds, len(self))[staying]
        if self._state is not None:
            self._state = self._state[staying]
        self._ids, self._due = self._ids[staying], self._due[staying]
        self._departed += leaving.tolist()

    def upgrade(self) -> None:
        """Move to the version that the policy's name means now. Agents that move are reset."""
        self._upgrading = True

    def close(self) -> None:
        """Release what the agents hold. Acting again starts them afresh."""
        self._start_afresh()

    def _call(self, observations: Any, reset: Any, mask: Any, preprocessed: bool) -> ActInputs:
        if not len(self):
            raise InvalidInputError("Every agent has left. Let one join first.", field="agent_ids")
        flags = self._due if reset is None else self._due | as_flags(reset, len(self))
        return ActInputs(
            as_named_arrays(observations),
            flags if flags.any() else None,
            None if mask is None else as_array(mask, "mask"),
            preprocessed,
        )

    def _settle(self, state: Array | None, outputs: dict[str, Array], version: str) -> None:
        """A tick has succeeded, and with it everything that was waiting to be said."""
        self._state, self.outputs, self.version = state, outputs, version
        self._due = np.zeros(len(self), bool)
        self._departed = []
        self._has_newcomers = self._upgrading = False

    def _reseed(self, seed: Seeds) -> None:
        self._seeds = as_seeds(seed, len(self))
        self._shared_seed = seed if isinstance(seed, Integral) else None

    def _start_afresh(self) -> None:
        self._state = np.zeros((len(self), 0), np.uint8)
        self._due = np.ones(len(self), bool)
        self._has_newcomers = True


def _each(seeds: Array | None, count: int) -> Array:
    return np.broadcast_to(np.uint64(secrets.randbits(64)) if seeds is None else seeds, count)


AnyVectorAgent = TypeVar("AnyVectorAgent", bound=AgentBatchState)


class VectorAgent(AgentBatchState, ABC):
    """Agents that act together: every array has one row an agent."""

    def act(
        self, observations: Any, *, reset: Any = None, mask: Any = None, preprocessed: bool = False
    ) -> Array:
        """One action an agent. `reset` flags those whose observation begins an episode.

        A call that is refused leaves every agent as it was.
        """
        return self._act(self._call(observations, reset, mask, preprocessed))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _act(self, call: ActInputs) -> Array: ...


class AsyncVectorAgent(AgentBatchState, ABC):
    """A `VectorAgent` whose `act` is awaited."""

    async def act(
        self, observations: Any, *, reset: Any = None, mask: Any = None, preprocessed: bool = False
    ) -> Array:
        return await self._act(self._call(observations, reset, mask, preprocessed))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    async def _act(self, call: ActInputs) -> Array: ...


class _SingleAgent(Generic[AnyVectorAgent]):
    def __init__(self, crowd: AnyVectorAgent) -> None:
        self._crowd = crowd

    def reset(self, *, seed: int | None = None) -> None:
        """Begin a new episode. A seed also starts the agent's noise from the top."""
        self._crowd.reset(seed=seed)

    def upgrade(self) -> None:
        """Move to the version that the policy's name means now. Moving is a reset."""
        self._crowd.upgrade()

    @property
    def outputs(self) -> dict[str, Any]:
        return {name: column[0] for name, column in self._crowd.outputs.items()}

    @property
    def version(self) -> str | None:
        return self._crowd.version

    def close(self) -> None:
        self._crowd.close()


class Agent(_SingleAgent[VectorAgent]):
    """One agent: nothing that goes in or comes out has a batch axis."""

    def act(self, observation: Any, *, mask: Any = None, preprocessed: bool = False) -> Any:
        """The action for what the game emitted, ready for `env.step`."""
        batch, masks = _one_row(observation, mask)
        return _only(self._crowd.act(batch, mask=masks, preprocessed=preprocessed))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncAgent(_SingleAgent[AsyncVectorAgent]):
    """An `Agent` whose `act` is awaited."""

    async def act(self, observation: Any, *, mask: Any = None, preprocessed: bool = False) -> Any:
        batch, masks = _one_row(observation, mask)
        return _only(await self._crowd.act(batch, mask=masks, preprocessed=preprocessed))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


def _one_row(observation: Any, mask: Any) -> tuple[dict[str, Array], Array | None]:
    batch = {name: array[None] for name, array in as_named_arrays(observation).items()}
    return batch, None if mask is None else as_array(mask, "mask")[None]


def _only(actions: Array) -> Any:
    return actions[0].item() if actions.ndim == 1 else actions[0]
