"""What a job reports: its progress, its result, and the result's tables as CSV."""

import csv
import io
from collections.abc import Collection, Sequence
from math import fsum
from typing import Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field

from rollcast.rollout.episode import Ending, Episode
from rollcast.rollout.statistics import bootstrap_interval, interquartile_mean
from rollcast.utils.model import FrozenModel

TRACE_FILE = "trace.json"

Stage = Literal["playing", "filming"]
"""The names that the API gives to evaluating and recording."""

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


class EpisodeResult(FrozenModel):
    """The totals of one episode."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    policy: str
    seed: int
    episode_return: float = Field(alias="return")
    steps: int
    rewarded_steps: int
    ended_by: Ending
    trajectory_sha256: str
    predicted_return: float | None

    @classmethod
    def of(cls, policy: str, episode: Episode) -> Self:
        predicted = episode.predicted_rewards
        return cls(
            policy=policy,
            seed=episode.seed,
            episode_return=episode.episode_return,
            steps=episode.steps,
            rewarded_steps=int(np.count_nonzero(episode.rewards)),
            ended_by=episode.ended_by,
            trajectory_sha256=episode.trajectory_sha256,
            predicted_return=None if predicted is None else fsum(predicted.tolist()),
        )


class Summary(FrozenModel):
    """The statistics of one policy's episodes."""

    policy: str
    episodes: int
    mean: float
    std: float
    min: float
    median: float
    max: float
    iqm: float
    iqm_low: float
    iqm_high: float
    mean_steps: float
    reward_frequency: float

    @classmethod
    def of(cls, episodes: Sequence[EpisodeResult]) -> Self:
        returns = np.array([episode.episode_return for episode in episodes])
        steps = sum(episode.steps for episode in episodes)
        low, high = bootstrap_interval(returns)
        return cls(
            policy=episodes[0].policy,
            episodes=len(episodes),
            mean=returns.mean(),
            std=returns.std(),
            min=returns.min(),
            median=float(np.median(returns)),
            max=returns.max(),
            iqm=float(interquartile_mean(returns)),
            iqm_low=low,
            iqm_high=high,
            mean_steps=steps / len(episodes),
            reward_frequency=sum(episode.rewarded_steps for episode in episodes) / steps,
        )


class VideoResult(FrozenModel):
    """One of a job's videos, and the seeds that it shows."""

    url: str
    poster: str | None
    seeds: list[int]
    frames: int
    width: int
    height: int
    seconds: float


class Divergence(FrozenModel):
    """A replay that differed from its episode by `step`, although the actions were the same."""

    policy: str
    seed: int
    step: int


class Result(FrozenModel):
    """Everything that a finished job reports."""

    episodes: list[EpisodeResult]
    summary: Summary
    """The first policy's summary."""
    ranking: list[Summary]
    """Every policy's summary, the highest mean first."""
    kept: int | None = None
    """The seed that `keep` or `until` chose."""
    found: bool | None = None
    """Whether `until` was reached."""
    videos: list[VideoResult] = Field(default_factory=list)
    diverged: list[Divergence] = Field(default_factory=list)

    @classmethod
    def of(cls, by_policy: Collection[Sequence[EpisodeResult]], **fields: Any) -> Self:
        """Summarise each policy's episodes. `fields` are the optional ones."""
        summaries = [Summary.of(episodes) for episodes in by_policy]
        return cls(
            episodes=[episode for episodes in by_policy for episode in episodes],
            summary=summaries[0],
            ranking=sorted(summaries, key=lambda each: (each.mean, each.iqm), reverse=True),
            **fields,
        )


class Progress(FrozenModel):
    """How far a job is through its current stage."""

    stage: Stage = "playing"
    episodes: int = 0
    of_episodes: int = 0
    steps: int = 0


def as_csv(rows: Sequence[FrozenModel]) -> str:
    """Format episode results or summaries as a CSV table."""
    documents = [row.model_dump() for row in rows]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(documents[0])
    writer.writerows(map(_escape_formula, document.values()) for document in documents)
    return text.getvalue()


def _escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would otherwise run."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
