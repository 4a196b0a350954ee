"""The record of one played episode."""

import hashlib
from dataclasses import dataclass
from math import fsum
from typing import Literal

import numpy as np

from rollcast.agents import Array

Ending = Literal["terminated", "truncated", "max_steps"]


@dataclass(frozen=True)
class Episode:
    """Each array has one row a decision."""

    seed: int
    ended_by: Ending
    actions: Array
    rewards: Array
    values: Array | None = None
    probabilities: Array | None = None
    q_values: Array | None = None

    @property
    def steps(self) -> int:
        return len(self.rewards)

    @property
    def score(self) -> float:
        return fsum(self.rewards.tolist())

    @property
    def trajectory_sha256(self) -> str:
        """Over each step in turn: the action's elements, then the reward, as little-endian f64."""
        table = np.column_stack([self.actions.reshape(self.steps, -1), self.rewards])
        return hashlib.sha256(table.astype("<f8").tobytes()).hexdigest()
