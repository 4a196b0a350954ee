"""The agent interface, which is the same whether the policy runs in process or on a server."""

from abc import abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np

from rollcast_client.batch_state import AgentBatchState, Ids
from rollcast_client.decisions import Decisions
from rollcast_client.errors import ConflictError
from rollcast_client.table import RESET
from rollcast_client.types import Array
from rollcast_client.validation import as_array, as_flags, as_named_arrays, as_rewards

AnyVectorAgent = TypeVar("AnyVectorAgent", bound=AgentBatchState)


class VectorAgent(AgentBatchState):
    """Agents that act together. Every array has one row per agent, or per id in `ids=`."""

    @property
    def late(self) -> int:
        """How many submitted decisions were not answered by the second `poll` after them."""
        return self._queue.late

    def act(
        self,
        observations: Any,
        *,
        ids: Ids | None = None,
        rewards: Any = None,
        reset: Any = None,
        mask: Any = None,
        preprocessed: bool = False,
        skip_invalid: bool = False,
    ) -> Array:
        """Return one action per agent. `reset` flags those whose observation begins an episode.

        `rewards` are for the agents' last actions, so with `reset` they end the old episode.
        A call that is refused leaves every agent as it was, and takes none of its rewards.
        With `skip_invalid`, bad values such as a NaN cost only their own agent its action, and
        `answer.skipped` lists those agents.
        """
        if self._queue or (self._flight and self._flight.decisions.submissions is not None):
            raise ConflictError("These agents are still waiting for what was submitted. poll() it.")
        self._late_serials, self.moved = None, []
        rows = self._table.rows_of(ids)
        decisions = self._decisions(rows, observations, mask, preprocessed, skip_invalid)
        if not (count := len(decisions.ids)):
            return self._act_on_no_rows(rows)
        flags = None if reset is None else as_flags(reset, count)
        return self._act(decisions, flags, as_rewards(rewards, count))

    def submit(
        self,
        observations: Any,
        *,
        ids: Ids | None = None,
        rewards: Any = None,
        reset: Any = None,
        mask: Any = None,
        preprocessed: bool = False,
        skip_invalid: bool = False,
    ) -> int:
        """Queue a copy of what `act` takes for `poll` to send, and return this submission's number.

        It replaces what the same agents still have in the queue, but not their resets or rewards.
        """
        rows = self._table.rows_of(ids)
        decisions = self._decisions(rows, observations, mask, preprocessed, skip_invalid)
        decisions.check_rows()
        rewards = as_rewards(rewards, len(decisions.ids))
        if reset is not None:
            self._table.pending[rows] |= as_flags(reset, len(decisions.ids)) * np.uint8(RESET)
        self._table.add_rewards(rows, rewards)
        return self._queue.put(decisions, rows)

    def poll(self) -> Array | None:
        """Return the actions that have come for `answer.ids`, or None. Call it once a frame.

        It sends what is queued if no request is under way, and never blocks. If a request is
        refused, it raises that error once and drops that request's observations.
        """
        actions, self._restarted_ids, self.moved = None, self._restarted_ids[:0], []
        try:
            actions = self._collect()
        finally:
            self._dispatch()
            self._end_tick(is_answered=actions is not None)
        return actions if actions is not None and len(actions) else None

    def __enter__(self) -> "VectorAgent":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _act(self, decisions: Decisions, reset: Array | None, rewards: Array | None) -> Array: ...

    @abstractmethod
    def _collect(self) -> Array | None:
        """Commit the flight if it has been answered, without waiting."""

    @abstractmethod
    def _dispatch(self) -> None:
        """Start a flight from the queue if there is none, without waiting."""

    def _end_tick(self, is_answered: bool) -> None:
        table = self._table
        is_late = self._queue.end_tick(self._flight.decisions if self._flight else None)
        if is_answered and self.answer and is_late.any():
            # Or agents whose answers always take two frames would never leave their fallback.
            is_late[table.look_up(self.answer.ids)[0]] = False
        self._late_serials = table.serials[is_late]


class AsyncVectorAgent(AgentBatchState):
    """A `VectorAgent` whose `act` is awaited. A task takes the place of `submit` and `poll`."""

    async def act(
        self,
        observations: Any,
        *,
        ids: Ids | None = None,
        rewards: Any = None,
        reset: Any = None,
        mask: Any = None,
        preprocessed: bool = False,
        skip_invalid: bool = False,
    ) -> Array:
        """Return one action per agent, as `VectorAgent.act` does."""
        self.moved = []
        rows = self._table.rows_of(ids)
        decisions = self._decisions(rows, observations, mask, preprocessed, skip_invalid)
        if not (count := len(decisions.ids)):
            return self._act_on_no_rows(rows)
        flags = None if reset is None else as_flags(reset, count)
        return await self._act(decisions, flags, as_rewards(rewards, count))

    async def __aenter__(self) -> "AsyncVectorAgent":
        return self

    @abstractmethod
    async def __aexit__(self, *_: object) -> None:
        """Close, and wait for what `close` sends in the background."""

    @abstractmethod
    async def _act(
        self, decisions: Decisions, reset: Array | None, rewards: Array | None
    ) -> Array: ...


class _SingleAgent(Generic[AnyVectorAgent]):
    def __init__(self, vector: AnyVectorAgent) -> None:
        self._vector = vector

    def reset(self, *, seed: int | None = None, reward: float | None = None) -> None:
        """Begin a new episode. `reward` is the old one's last. A seed also reseeds sampling."""
        self._vector.reset(seed=seed, rewards=reward)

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

    @property
    def moved(self) -> bool:
        """Whether the last `act` found it forced onto another version, which cleared its memory."""
        return bool(self._vector.moved)

    def close(self) -> None:
        """Release the agent's state and stream. Acting again begins a new episode."""
        self._vector.close()


class Agent(_SingleAgent[VectorAgent]):
    """A single agent. Its observations and actions have no batch axis."""

    def act(
        self,
        observation: Any,
        *,
        reward: float | None = None,
        mask: Any = None,
        preprocessed: bool = False,
    ) -> Any:
        """Return the action for the game's raw observation, ready for `env.step`.

        `reward` is for the last action.
        """
        batch, masks = _add_batch_axis(observation, mask)
        return _single_action(
            self._vector.act(batch, rewards=reward, mask=masks, preprocessed=preprocessed)
        )

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncAgent(_SingleAgent[AsyncVectorAgent]):
    """An `Agent` whose `act` is awaited."""

    async def act(
        self,
        observation: Any,
        *,
        reward: float | None = None,
        mask: Any = None,
        preprocessed: bool = False,
    ) -> Any:
        """Return the action for the game's raw observation, as `Agent.act` does."""
        batch, masks = _add_batch_axis(observation, mask)
        return _single_action(
            await self._vector.act(batch, rewards=reward, mask=masks, preprocessed=preprocessed)
        )

    async def __aenter__(self) -> "AsyncAgent":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._vector.__aexit__()


def _add_batch_axis(observation: Any, mask: Any) -> tuple[dict[str, Array], Array | None]:
    batch = {name: array[None] for name, array in as_named_arrays(observation).items()}
    return batch, None if mask is None else as_array(mask, "mask")[None]


def _single_action(actions: Array) -> Any:
    return actions[0].item() if actions.ndim == 1 else actions[0]
