"""Playing a policy during its export, beside a random policy on the same seeds."""

from collections.abc import Sequence
from dataclasses import replace
from math import fsum, sqrt
from statistics import fmean, variance

from rollcast.envs.factory import EnvFactory
from rollcast.errors import InvalidInputError, MissingPackageError
from rollcast.policy.manifest import PlayCheck, RandomBaseline, Verdict
from rollcast.policy.policy import Policy
from rollcast.policy.transforms import UnknownWordError
from rollcast.rollout.episode import Episode
from rollcast.rollout.runner import EpisodeRunner
from rollcast.rollout.sources import MasksMissingError
from rollcast_exporters.context import ExportContext

UNPLAYABLE = (MissingPackageError, MasksMissingError, UnknownWordError)
"""Errors that say that the environment cannot be played here, and nothing about the network."""

_FIRST_EPISODE_STEPS = 2000
_STEPS, _SLOW_STEPS = 500, 250
_EPISODES, _MAX_EPISODES, _SLOW_EPISODES = 5, 10, 3
_SLOW_OBSERVATION_SIZE, _SLOW_POLICY_BYTES = 10_000, 4 << 20
_STANDARD_ERRORS = 1.645  # One-sided, at 95%.


def playable_env(policy: Policy, context: ExportContext) -> EnvFactory | None:
    """The policy's environment, or None if it cannot be made. A note already says why."""
    if policy.manifest.kind != "policy":
        return None
    try:
        return context.env_factory(policy.manifest.environment)
    except (InvalidInputError, MissingPackageError):
        return None


def is_slow(policy: Policy) -> bool:
    """Whether a step is likely to take milliseconds. Timing it would not be repeatable."""
    size = sum(spec.example(1).size for spec in policy.pipeline.observations.values())
    return size > _SLOW_OBSERVATION_SIZE or policy.size > _SLOW_POLICY_BYTES


def return_within(episode: Episode, max_steps: int) -> float:
    """The return of an episode's first steps."""
    return fsum(episode.rewards[:max_steps].tolist())


def beats(returns: Sequence[float], baseline: Sequence[float]) -> bool:
    """Whether one mean return is above another by more than chance explains."""
    leads = [ours - theirs for ours, theirs in zip(returns, baseline, strict=True)]
    return fmean(leads) > _STANDARD_ERRORS * sqrt(variance(leads) / len(leads))


def run_trial(policy: Policy, factory: EnvFactory) -> PlayCheck:
    """Play one long episode, and compare several shorter ones with a random policy's."""
    runner = EpisodeRunner(policy, factory, None, _FIRST_EPISODE_STEPS)
    (first,) = runner.run([0])
    return PlayCheck(
        environment=factory.id,
        seed=first.seed,
        mode=policy.manifest.default_mode,
        score=round(first.episode_return, 3),
        steps=first.steps,
        ended_by=first.ended_by,
        baseline=_compare_with_random(runner, first, is_slow(policy)),
    )


def _compare_with_random(runner: EpisodeRunner, first: Episode, slow: bool) -> RandomBaseline:
    max_steps = _SLOW_STEPS if slow else _STEPS
    affordable = min(max(_EPISODES * max_steps // first.steps, _EPISODES), _MAX_EPISODES)
    seeds = range(_SLOW_EPISODES if slow else affordable)
    played = [first, *replace(runner, max_steps=max_steps).run(seeds[1:])]
    at_random = replace(runner, policy=None, max_steps=max_steps).run(seeds)
    returns, random_returns = (
        tuple(round(return_within(episode, max_steps), 3) for episode in episodes)
        for episodes in (played, at_random)
    )
    cut_short = sum(each.steps > max_steps or each.ended_by == "max_steps" for each in played)
    verdict: Verdict = "better" if beats(returns, random_returns) else "no_better"
    if verdict == "no_better" and cut_short and _may_earn_later(runner, first):
        verdict = "inconclusive"
    baseline = RandomBaseline(
        returns=returns,
        random_returns=random_returns,
        max_steps=max_steps,
        cut_short=cut_short,
        verdict=verdict,
    )
    warning = _warning(baseline) if verdict == "no_better" else None
    return baseline.model_copy(update={"warning": warning})


def _warning(baseline: RandomBaseline) -> str:
    is_sparse = len({*baseline.returns, *baseline.random_returns}) == 1
    return (
        f"The agent played no better than random, allowing for chance: {baseline.summary}. "
        f"{'Rewards may be too rare for so few episodes. Otherwise it' if is_sparse else 'It'} "
        "is poorly trained, or the export is wrong: check the environment and the assumptions."
    )


def _may_earn_later(runner: EpisodeRunner, first: Episode) -> bool:
    """Whether the long episode is ahead of a random one, or level with it and unfinished."""
    (at_random,) = replace(runner, policy=None).run([first.seed])
    lead = first.episode_return - at_random.episode_return
    return lead > 0 or (lead == 0 and first.ended_by == "max_steps")
