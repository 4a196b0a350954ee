"""What a job reports: its progress and its result."""

from collections.abc import Collection, Sequence
from math import fsum
from statistics import fmean
from typing import Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, JsonValue

from rollcast.rollout.episode import SUCCESS, Ending, Episode
from rollcast.rollout.statistics import bootstrap_interval, interquartile_mean, mean_interval
from rollcast.utils.model import FrozenModel, is_absent

TRACE_FILE = "trace.json"

Stage = Literal["playing", "filming"]
"""The names that the API gives to evaluating and recording."""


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
    info: dict[str, float] = Field(default_factory=dict, exclude_if=is_absent)
    """`is_success` and the job's `info_keys`, from the last step."""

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
            info=dict(episode.info),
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
    iqm_low: float | None
    iqm_high: float | None
    mean_steps: float
    reward_frequency: float
    mean_low: float | None = None
    mean_high: float | None = None
    success_rate: float | None = Field(None, exclude_if=is_absent)
    info: dict[str, float] = Field(default_factory=dict, exclude_if=is_absent)
    """The mean of each of the job's `info_keys`."""

    @classmethod
    def of(cls, episodes: Sequence[EpisodeResult]) -> Self:
        returns = np.array([episode.episode_return for episode in episodes])
        steps = sum(episode.steps for episode in episodes)
        (low, high), (mean_low, mean_high) = bootstrap_interval(returns), mean_interval(returns)
        keys = dict.fromkeys(key for episode in episodes for key in episode.info)
        # Only is_success can be missing, which is then no success.
        means = {key: fmean(episode.info.get(key, 0) for episode in episodes) for key in keys}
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
            mean_low=mean_low,
            mean_high=mean_high,
            success_rate=means.pop(SUCCESS, None),
            info=means,
        )


class Comparison(FrozenModel):
    """One policy against another, seed by seed."""

    policy: str
    against: str
    mean_difference: float
    low: float | None
    high: float | None
    wins: int
    ties: int
    losses: int
    verdict: str


class SweepPoint(Summary):
    """One policy's statistics at one of a sweep's values."""

    field: str
    value: JsonValue
    change: float
    """The mean difference from the first value, on the same seeds."""
    change_low: float | None
    change_high: float | None


class Group(FrozenModel):
    """A method's training runs. Each counts once, with its mean return."""

    name: str
    runs: list[str]
    mean: float
    iqm: float
    iqm_low: float | None
    iqm_high: float | None


class GroupComparison(FrozenModel):
    """One group's interquartile mean against another's."""

    group: str
    against: str
    iqm_difference: float
    low: float | None
    high: float | None
    verdict: str


class GateResult(FrozenModel):
    """Whether the gate passed and, if it did not, each condition that failed."""

    passed: bool
    reasons: list[str]

    @classmethod
    def on_agreement(cls, agreement: float, minimum: float) -> Self:
        reason = f"The agreement is {agreement:.6g}, which is below the minimum of {minimum:g}."
        return cls(passed=agreement >= minimum, reasons=[] if agreement >= minimum else [reason])


class Replay(FrozenModel):
    """How a policy's actions compare with those of a recording."""

    recording: str
    recorded: str
    """The version that played, as `name@version`."""
    steps: int
    differing_steps: int
    first_difference: int | None
    """A step, counted from 0."""
    largest_difference: float | None
    """In any element of a continuous action."""


class ClipResult(FrozenModel):
    """The steps of one episode that a clip shows, including both ends."""

    seed: int
    start_step: int
    end_step: int


class VideoResult(FrozenModel):
    """One of a job's videos, and the seeds that it shows."""

    url: str
    poster: str | None
    seeds: list[int]
    frames: int
    width: int
    height: int
    seconds: float
    clips: list[ClipResult] = Field(default_factory=list, exclude_if=is_absent)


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
    comparisons: list[Comparison] = Field(default_factory=list, exclude_if=is_absent)
    """The first policy against each other one."""
    sweep: list[SweepPoint] = Field(default_factory=list, exclude_if=is_absent)
    groups: list[Group] = Field(default_factory=list, exclude_if=is_absent)
    group_comparisons: list[GroupComparison] = Field(default_factory=list, exclude_if=is_absent)
    gate: GateResult | None = Field(None, exclude_if=is_absent)
    agreement: float | None = Field(None, exclude_if=is_absent)
    """The share of a recording's steps at which the policy gave the recorded action."""
    replay: Replay | None = Field(None, exclude_if=is_absent)
    warnings: list[str] = Field(default_factory=list, exclude_if=is_absent)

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

    @property
    def summary_rows(self) -> Sequence[Summary]:
        """The rows of the summary's CSV."""
        return self.sweep or self.ranking

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data, as a job on a server gives it."""
        return self.model_dump(mode="json")


class Progress(FrozenModel):
    """How far a job is through its current stage."""

    stage: Stage = "playing"
    episodes: int = 0
    of_episodes: int = 0
    steps: int = 0
