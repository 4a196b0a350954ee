"""The rewards that games report, and the episodes that end."""

from typing import NamedTuple

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.arrays import BadRowsError, all_finite
from rollcast.policy.state import HEADER_BYTES, recording_tags, returns_in, steps_in
from rollcast_client.types import Array


class Endings(NamedTuple):
    """Episodes that have ended with a reported return, or that were being recorded."""

    ids: Array
    headers: Array
    """The start of each agent's state, from before its reset."""
    rewards: Array | None
    """Their last rewards."""

    def select(self, rows: Array) -> "Endings":
        rewards = None if self.rewards is None else self.rewards[rows]
        return Endings(self.ids[rows], self.headers[rows], rewards)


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
    if not all_finite(totals):
        raise BadRowsError(
            ~np.isfinite(totals),
            lambda _, where: f"{field} holds a NaN or an infinity, or overflows, in {where}.",
            field,
        )
    totals[totals == 0] = -0.0  # Zero bits mean that no reward has been reported.
    np.copyto(returns_in(state), totals, where=steps_in(state) > 0)


def has_return(state: Array) -> Array:
    """Whether a game has reported any reward in each agent's episode."""
    return np.asarray(returns_in(state).view(np.uint32) != 0)


def endings_in(state: Array, rows: Array, ids: Array, rewards: Array | None) -> Endings | None:
    """Those of these rows whose episode's end is of interest, if any are."""
    headers = state[rows, :HEADER_BYTES]
    (wanted,) = (returns_in(headers).view(np.uint32) | recording_tags(headers)).nonzero()
    if not len(wanted):
        return None
    rows = rows[wanted]
    return Endings(ids[rows], headers[wanted], None if rewards is None else rewards[rows])
