"""The rewards that games report, and the episodes that end."""

from typing import NamedTuple

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.arrays import BadRowsError, all_finite
from rollcast.policy.state import Header, has_returns_or_tags, returns_in, steps_in
from rollcast_client.types import Array


class Ending(NamedTuple):
    """An episode that has ended."""

    agent_id: int
    header: Header
    """From before the agent's reset."""
    last_reward: float | None


def check_rewards(rewards: Array | None, count: int, field: str) -> Array | None:
    """Refuse rewards that are not one per agent."""
    if rewards is not None and len(rewards) != count:
        raise InvalidInputError(
            f"{field} needs one number for each of the {count} agents, but has {len(rewards)}.",
            field=field,
        )
    return rewards


def add_rewards(state: Array, rewards: Array, field: str = "rewards") -> None:
    """Add to the agents' returns, in place. An agent that has not acted has earned nothing."""
    with np.errstate(over="ignore", invalid="ignore"):
        totals = (returns_in(state) + rewards).astype(np.float32)
    if not all_finite(totals) and (is_bad := _is_bad(state, rewards, totals)).any():
        raise BadRowsError(
            is_bad,
            lambda _, where: f"{field} holds a NaN or an infinity, or overflows, in {where}.",
            field,
        )
    totals[totals == 0] = -0.0  # Zero bits mean that no reward has been reported.
    np.copyto(returns_in(state), totals, where=steps_in(state) > 0)


def _is_bad(state: Array, rewards: Array, totals: Array) -> Array:
    is_unknown = np.isnan(returns_in(state)) & np.isfinite(rewards)
    return np.asarray(~np.isfinite(totals) & ~is_unknown)


def forget_returns(state: Array, flags: Array) -> None:
    """Mark these agents' returns as unknown, because they changed version within an episode."""
    returns_in(state)[flags] = np.nan


def endings_in(headers: bytes, rows: Array, ids: Array, rewards: Array | None) -> list[Ending]:
    """The episodes of the agents that `rows` selects, if any has a return or a recording."""
    if not has_returns_or_tags(headers):
        return []
    ended = Header.all_in(headers)
    last_rewards = [None] * len(ended) if rewards is None else rewards[rows].tolist()
    return list(map(Ending, ids[rows].tolist(), ended, last_rewards))
