"""The agent interface, which is the same whether the policy runs in process or on a server."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Generic, NamedTuple, TypeVar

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
    """The ids, seeds, state and pending changes of a vector of agents, in the order of `ids`."""

    outputs: dict[str, Array]
    """The extra outputs of the last `act`, as requested when the agents were made."""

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
        self._removed_ids: list[int] = []
        self._needs_upgrade = False
        self._reseed(seed)
        self._clear_state()

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def ids(self) -> list[int]:
        """The id of the agent in each row."""
        return list(self._ids.tolist())

    def reset(self, *, seed: Seeds = None) -> None:
        """Begin a new episode for every agent. A seed also reseeds action sampling."""
        if seed is not None:
            self._reseed(seed)
            self._clear_state()
        self._needs_reset = np.ones(len(self), bool)

    def join(self, ids: Sequence[int] | Array, *, seed: Seeds = None) -> None:
        """Add agents as the last rows. By default they use the shared seed, if there is one."""
        joining = as_unsigned(ids, "agent_ids")
        if not (count := len(joining)):
            return
        all_ids = as_ids(len(self) + count, np.concatenate([self._ids, joining]))
        seeds = as_seeds(self._shared_seed if seed is None else seed, count)
        if seeds is not None or self._seeds is not None:
            old_seeds = _seeds_per_agent(self._seeds, len(self))
            self._seeds = np.concatenate([old_seeds, _seeds_per_agent(seeds, count)])
        if self._state is not None:
            self._state = np.vstack([self._state, np.zeros((count, self._state.shape[1]), "u1")])
        self._needs_reset = np.concatenate([self._needs_reset, np.ones(count, bool)])
        self._ids, self._has_new_agents = all_ids, True

    def leave(self, ids: Sequence[int] | Array) -> None:
        """Remove these agents, with their rows and their state."""
        leaving = as_unsigned(ids, "agent_ids")
        staying = ~np.isin(self._ids, leaving, kind="sort")
        if unknown := set(leaving.tolist()).difference(self._ids[~staying].tolist()):
            raise InvalidInputError(f"There is no agent {min(unknown)} here.", field="agent_ids")
        if self._seeds is not None:
            self._seeds = _seeds_per_agent(self._seeds, len(self))[staying]
        if self._state is not None:
            self._state = self._state[staying]
        self._ids, self._needs_reset = self._ids[staying], self._needs_reset[staying]
        self._removed_ids += leaving.tolist()

    def upgrade(self) -> None:
        """Move to the policy's current version at the next `act`. Agents that move are reset."""
        self._needs_upgrade = True

    def close(self) -> None:
        """Release the agents' state and stream. Acting again begins a new episode."""
        self._clear_state()

    def _prepare(self, observations: Any, reset: Any, mask: Any, preprocessed: bool) -> ActInputs:
        if not len(self):
            raise InvalidInputError("Every agent has left. Let one join first.", field="agent_ids")
        flags = (
            self._needs_reset if reset is None else self._needs_reset | as_flags(reset, len(self))
        )
        return ActInputs(
            as_named_arrays(observations),
            flags if flags.any() else None,
            None if mask is None else as_array(mask, "mask"),
            preprocessed,
        )

    def _commit(self, state: Array | None, outputs: dict[str, Array], version: str) -> None:
        """Record a successful tick, which has also applied every pending change."""
        self._state, self.outputs, self.version = state, outputs, version
        self._needs_reset = np.zeros(len(self), bool)
        self._removed_ids = []
        self._has_new_agents = self._needs_upgrade = False

    def _reseed(self, seed: Seeds) -> None:
        self._seeds = as_seeds(seed, len(self))
        self._shared_seed = seed if isinstance(seed, Integral) else None

    def _clear_state(self) -> None:
        self._state = np.zeros((len(self), 0), np.uint8)
        self._needs_reset = np.ones(len(self), bool)
        self._has_new_agents = True


def _seeds_per_agent(seeds: Array | None, count: int) -> Array:
    return np.broadcast_to(np.uint64(secrets.randbits(64)) if seeds is None else seeds, count)


AnyVectorAgent = TypeVar("AnyVectorAgent", bound=AgentBatchState)


class VectorAgent(AgentBatchState, ABC):
    """Agents that act together. Every array has one row per agent."""

    def act(
        self, observations: Any, *, reset: Any = None, mask: Any = None, preprocessed: bool = False
    ) -> Array:
        """Return one action per agent. `reset` flags those whose observation begins an episode.

        A call that is refused leaves every agent as it was.
        """
        return self._act(self._prepare(observations, reset, mask, preprocessed))

    def __enter__(self) -> "VectorAgent":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _act(self, inputs: ActInputs) -> Array: ...


class AsyncVectorAgent(AgentBatchState, ABC):
    """A `VectorAgent` whose `act` is awaited."""

    async def act(
        self, observations: Any, *, reset: Any = None, mask: Any = None, preprocessed: bool = False
    ) -> Array:
        """Return one action per agent, as `VectorAgent.act` does."""
        return await self._act(self._prepare(observations, reset, mask, preprocessed))

    async def __aenter__(self) -> "AsyncVectorAgent":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    async def _act(self, inputs: ActInputs) -> Array: ...


class _SingleAgent(Generic[AnyVectorAgent]):
    def __init__(self, vector: AnyVectorAgent) -> None:
        self._vector = vector

    def reset(self, *, seed: int | None = None) -> None:
        """Begin a new episode. A seed also reseeds action sampling."""
        self._vector.reset(seed=seed)

    def upgrade(self) -> None:
        """Move to the policy's current version at the next `act`. Moving resets the agent."""
        self._vector.upgrade()

    @property
    def outputs(self) -> dict[str, Any]:
        """The extra outputs of the last `act`, as requested when the agent was made."""
        return {name: column[0] for name, column in self._vector.outputs.items()}

    @property
    def version(self) -> str | None:
        """The policy version that answered the last `act`."""
        return self._vector.version

    def close(self) -> None:
        """Release the agent's state and stream. Acting again begins a new episode."""
        self._vector.close()


class Agent(_SingleAgent[VectorAgent]):
    """A single agent. Its observations and actions have no batch axis."""

    def act(self, observation: Any, *, mask: Any = None, preprocessed: bool = False) -> Any:
        """Return the action for the game's raw observation, ready for `env.step`."""
        batch, masks = _add_batch_axis(observation, mask)
        return _single_action(self._vector.act(batch, mask=masks, preprocessed=preprocessed))

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncAgent(_SingleAgent[AsyncVectorAgent]):
    """An `Agent` whose `act` is awaited."""

    async def act(self, observation: Any, *, mask: Any = None, preprocessed: bool = False) -> Any:
        """Return the action for the game's raw observation, as `Agent.act` does."""
        batch, masks = _add_batch_axis(observation, mask)
        return _single_action(await self._vector.act(batch, mask=masks, preprocessed=preprocessed))

    async def __aenter__(self) -> "AsyncAgent":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


def _add_batch_axis(observation: Any, mask: Any) -> tuple[dict[str, Array], Array | None]:
    batch = {name: array[None] for name, array in as_named_arrays(observation).items()}
    return batch, None if mask is None else as_array(mask, "mask")[None]


def _single_action(actions: Array) -> Any:
    return actions[0].item() if actions.ndim == 1 else actions[0]
