"""The record of one played episode."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from math import fsum
from typing import Any, Literal

import numpy as np

from rollcast_client.types import Array

Ending = Literal["terminated", "truncated", "max_steps"]

_ROUNDING = 1e-5


@dataclass(frozen=True)
class Episode:
    """Each array has one row a decision."""

    seed: int
    ended_by: Ending
    fingerprint: float
    """Of the last observation. It tells a changed simulator where the rewards cannot."""
    actions: Array
    rewards: Array
    values: Array | None = None
    probabilities: Array | None = None
    q_values: Array | None = None
    predicted_rewards: Array | None = None

    @property
    def columns(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def steps(self) -> int:
        return len(self.rewards)

    @property
    def episode_return(self) -> float:
        return fsum(self.rewards.tolist())

    @property
    def trajectory_sha256(self) -> str:
        """Over each step in turn: the action's elements, then the reward, as little-endian f64."""
        table = np.column_stack([self.actions.reshape(self.steps, -1), self.rewards])
        return hashlib.sha256(table.astype("<f8").tobytes()).hexdigest()

    def diverges_at(self, replayed: "Episode") -> int | None:
        """The step by which a replay differed, beyond another machine's rounding."""
        shared = min(self.steps, replayed.steps)
        same = np.isclose(self.rewards[:shared], replayed.rewards[:shared], _ROUNDING, _ROUNDING)
        if not same.all():
            return int(same.argmin()) + 1
        ends_alike = (self.steps, self.ended_by) == (replayed.steps, replayed.ended_by)
        looks_alike = np.isclose(self.fingerprint, replayed.fingerprint, _ROUNDING, _ROUNDING)
        return None if ends_alike and looks_alike else shared


def fingerprint(observation: Any) -> float:
    """The sum of each finite number times the cosine of its index, over every array in it."""
    if isinstance(observation, Mapping | tuple):
        parts = observation.values() if isinstance(observation, Mapping) else observation
        return fsum(map(fingerprint, parts))
    numbers = np.asarray(observation).ravel()
    if numbers.dtype.kind not in "biuf":
        return 0
    return float(np.nan_to_num(numbers, posinf=0, neginf=0) @ np.cos(np.arange(len(numbers))))
