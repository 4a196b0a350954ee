"""What a job found."""

from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Self

from pydantic import ConfigDict, Field

from rollcast.episodes.episode import Ending, Episode
from rollcast.settings import Model


class EpisodeResult(Model):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    policy: str
    seed: int
    score: float = Field(alias="return")
    steps: int
    ended_by: Ending
    trajectory_sha256: str

    @classmethod
    def of(cls, policy: str, episode: Episode) -> Self:
        return cls(
            policy=policy,
            seed=episode.seed,
            score=episode.score,
            steps=episode.steps,
            ended_by=episode.ended_by,
            trajectory_sha256=episode.trajectory_sha256,
        )


class Summary(Model):
    """Of the episodes' returns."""

    mean: float
    std: float
    min: float
    max: float

    @classmethod
    def of(cls, episodes: Sequence[EpisodeResult]) -> Self:
        scores = [episode.score for episode in episodes]
        return cls(mean=fmean(scores), std=pstdev(scores), min=min(scores), max=max(scores))


class VideoResult(Model):
    url: str
    frames: int
    width: int
    height: int
    seconds: float


class Result(Model):
    episodes: list[EpisodeResult]
    summary: Summary
    videos: list[VideoResult]


class Progress(Model):
    episodes: int = 0
    of_episodes: int = 0
    steps: int = 0
