"""Running a job, or replaying its trace: the same way in a worker and on the command line."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

from rollcast.envs.factory import EnvFactory
from rollcast.policy.policy import Policy
from rollcast.rendering.context import RunContext
from rollcast.rendering.evaluate import evaluate
from rollcast.rendering.record import Recording, record
from rollcast.rendering.result import TRACE_FILE, EpisodeResult, Result
from rollcast.rendering.select import select
from rollcast.rendering.spec import JobSpec
from rollcast.rendering.validation import check_overlay_needs, check_side_by_side, resolve_envs
from rollcast.rollout.episode import Episode
from rollcast.rollout.runner import EpisodeReplayer, EpisodeRunner
from rollcast.rollout.trace import EpisodeWriter, Trace, TracedPolicy, trace_format
from rollcast.video.options import VideoSpec

__all__ = ["RunContext", "make_runners", "replay", "run_job"]


def run_job(spec: JobSpec, loaded: Mapping[str, Policy], context: RunContext) -> Result:
    """Evaluate a job's seeds, select some of the episodes, and record those.

    `loaded` has every policy and reward model that `spec` names, except the random policy.
    """
    runners = make_runners(spec, loaded, context)
    with closing(_ResultCollector(context.folder, runners)) as collector:
        if spec.video and not spec.keeps_one:
            # There is nothing to select, so record live and simulate each frame only once.
            return collector.finish(record(runners, spec.seeds, spec.video, context, collector.add))

        episodes = collector.collect(evaluate(runners, spec.seeds, context, spec.until))
        kept = select(episodes, spec.policy, worst=spec.keep == "worst")
        chosen, recording = kept[spec.policy], Recording([], [])
        if spec.video:
            replayers = {name: runner.replayer(kept[name]) for name, runner in runners.items()}
            recording = record(replayers, [chosen.seed], spec.video, context)
        found = spec.until.is_reached(chosen.episode_return) if spec.until else None
        return collector.finish(recording, chosen.seed if spec.keeps_one else None, found)


def replay(trace: Trace, video: VideoSpec, context: RunContext) -> Result:
    """Record a trace's episodes from their actions. The result has the trace's own returns."""
    replayers, results = {}, []
    for name, policy in trace.policies.items():
        episodes = {seed: by_policy[name] for seed, by_policy in trace.episodes.items()}
        predicted = all(episode.predicted_rewards is not None for episode in episodes.values())
        check_overlay_needs(video, reward_model=predicted)
        env_factory = EnvFactory.resolve(policy.environment, context.allow_list)
        check_side_by_side(env_factory, len(trace.policies))
        replayers[name] = EpisodeReplayer(env_factory, policy.manifest, episodes)
        results.append([EpisodeResult.of(name, episode) for episode in episodes.values()])
    return Result.of(results, **record(replayers, list(trace.episodes), video, context)._asdict())


def make_runners(
    spec: JobSpec, loaded: Mapping[str, Policy], context: RunContext
) -> dict[str, EpisodeRunner]:
    """Check a job against the context's limits, and make a runner for each of its policies."""
    manifests = {name: policy.manifest for name, policy in loaded.items()}
    env_factories = resolve_envs(spec.within(context.limits), manifests, context.allow_list)
    return {
        name: EpisodeRunner(
            loaded.get(name),
            env_factory,
            spec.mode,
            spec.max_steps or context.limits.max_episode_steps,
            spec.random_actions,
            loaded[spec.reward_model] if spec.reward_model else None,
        )
        for name, env_factory in env_factories.items()
    }


class _ResultCollector:
    """Builds a job's result and its trace. Only an episode's totals stay in memory."""

    def __init__(self, folder: Path, runners: Mapping[str, EpisodeRunner]) -> None:
        self._runners = runners
        self._results: dict[str, list[EpisodeResult]] = {name: [] for name in runners}
        self._trace = EpisodeWriter(folder / TRACE_FILE)

    def add(self, policy: str, episode: Episode) -> None:
        self._trace.append(policy, episode)
        self._results[policy].append(EpisodeResult.of(policy, episode))

    def collect(self, episodes: Iterable[tuple[str, Episode]]) -> Iterator[tuple[str, Episode]]:
        """Add each episode, and pass it on."""
        for policy, episode in episodes:
            self.add(policy, episode)
            yield policy, episode

    def finish(
        self, recording: Recording, kept: int | None = None, found: bool | None = None
    ) -> Result:
        policies = {name: TracedPolicy.of(runner) for name, runner in self._runners.items()}
        version = trace_format(policies.values())
        self._trace.finish(format_version=version, policies=policies, kept=kept)
        return Result.of(self._results.values(), kept=kept, found=found, **recording._asdict())

    def close(self) -> None:
        self._trace.close()
