"""The record of one episode."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import fsum, isfinite
from typing import Any, Literal

import numpy as np

from rollcast.errors import InvalidInputError, did_you_mean
from rollcast_client.types import Array

SUCCESS = "is_success"
"""The `info` key of goal-based environments, which Stable-Baselines3 reads too."""

Ending = Literal["terminated", "truncated", "max_steps"]
Columns = dict[str, Array]
"""Arrays under the names of the fields of `Episode`."""

_is_close = partial(np.isclose, rtol=1e-5, atol=1e-5)


@dataclass(frozen=True)
class Episode:
    """What happened in one episode. Each array has one row per decision."""

    seed: int
    ended_by: Ending
    final_obs_checksum: float
    """It reveals a changed simulator where the rewards do not."""
    actions: Array
    rewards: Array
    values: Array | None = None
    probabilities: Array | None = None
    q_values: Array | None = None
    predicted_rewards: Array | None = None
    info: Mapping[str, float] = field(default_factory=dict)
    """Numbers from the last step's `info`."""
    life_lost_steps: tuple[int, ...] = ()
    """The steps after which `info["lives"]` had fallen, counted from 1."""

    @property
    def columns(self) -> Columns:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def steps(self) -> int:
        return len(self.rewards)

    @property
    def episode_return(self) -> float:
        return fsum(self.rewards.tolist())

    @property
    def trajectory_sha256(self) -> str:
        """The hash of each step's action elements and then its reward, as little-endian f64."""
        table = np.column_stack([self.actions.reshape(self.steps, -1), self.rewards])
        return hashlib.sha256(table.astype("<f8").tobytes()).hexdigest()

    def first(self, steps: int, obs_checksum: float) -> "Episode":
        """This episode as `max_steps` would have cut it, given that observation's checksum."""
        columns = {name: column[:steps] for name, column in self.columns.items()}
        return Episode(self.seed, "max_steps", obs_checksum, **columns, info={}, life_lost_steps=())

    def diverges_at(self, replayed: "Episode") -> int | None:
        """The step by which a replay differs by more than rounding, or None if it does not."""
        shared = min(self.steps, replayed.steps)
        same = _is_close(self.rewards[:shared], replayed.rewards[:shared])
        if not same.all():
            return int(same.argmin()) + 1
        same_ending = (self.steps, self.ended_by) == (replayed.steps, replayed.ended_by)
        same_observation = _is_close(self.final_obs_checksum, replayed.final_obs_checksum)
        return None if same_ending and same_observation else shared


def read_info(info: Mapping[str, Any], keys: Sequence[str], seed: int) -> dict[str, float]:
    """Take these numbers from an episode's last `info`, and `is_success` if it is there."""
    entries, numbers = _flatten(info), {}
    for key in (SUCCESS, *keys) if entries.get(SUCCESS) is not None else keys:
        if key not in entries:
            raise InvalidInputError(
                f"info_keys: The last info of seed {seed} has no {key!r}."
                f"{did_you_mean(key, entries)} It has: {', '.join(entries) or 'nothing'}.",
                field="info_keys",
            )
        value = np.asarray(entries[key], object)
        number = np.asarray(value.item() if value.size == 1 else None)
        if number.dtype.kind not in "biuf" or not isfinite(number.item()):
            raise InvalidInputError(
                f"{key!r} in the last info of seed {seed} is not a number: {entries[key]!r:.80}",
                field="info_keys",
            )
        numbers[key] = float(number)
    return numbers


def _flatten(info: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in info.items():
        name = f"{prefix}{key}"
        entries |= _flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return entries


def checksum(observation: Any) -> float:
    """The sum of each finite number times the cosine of its index, over every array in it."""
    if isinstance(observation, Mapping | tuple):
        parts = observation.values() if isinstance(observation, Mapping) else observation
        return fsum(map(checksum, parts))
    numbers = np.asarray(observation).ravel()
    if numbers.dtype.kind not in "biuf":
        return 0
    return float(np.nan_to_num(numbers, posinf=0, neginf=0) @ np.cos(np.arange(len(numbers))))
