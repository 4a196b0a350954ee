"""Running a job, or replaying its trace: the same way in a worker and on the command line."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from rollcast.envs.factory import EnvFactory
from rollcast.errors import InvalidInputError
from rollcast.policy.policy import Policy
from rollcast.rendering.analysis import analyse
from rollcast.rendering.context import RunContext
from rollcast.rendering.evaluate import evaluate
from rollcast.rendering.ranges import Part, PlayedEpisode, missing, read_parts, variants_in
from rollcast.rendering.record import Videos, record
from rollcast.rendering.result import TRACE_FILE, EpisodeResult, Result
from rollcast.rendering.select import select
from rollcast.rendering.spec import JobSpec
from rollcast.rendering.validation import check_side_by_side, check_video, resolve_envs
from rollcast.rollout.episode import Episode
from rollcast.rollout.runner import EpisodeReplayer, EpisodeRunner
from rollcast.rollout.trace import (
    EpisodeWriter,
    Trace,
    TracedPolicy,
    episode_from_json,
    trace_format,
)
from rollcast.video.options import VideoSpec

__all__ = ["RunContext", "finish_job", "make_runners", "policies_to_load", "replay", "run_job"]

Runners = Mapping[str, EpisodeRunner]


def _evaluate_here(spec: JobSpec, runners: Runners, context: RunContext) -> list[Part]:
    parts: list[Part] = []
    while todo := missing(spec, parts):
        parts.append(evaluate(spec, runners, todo[0], parts, context))
    return parts


def run_job(
    spec: JobSpec,
    loaded: Mapping[str, Policy],
    context: RunContext,
    evaluate_all: Callable[[JobSpec, Runners, RunContext], list[Part]] = _evaluate_here,
) -> Result:
    """Evaluate a job's seeds, select some of the episodes, and record those.

    `loaded` has every policy and reward model that `spec` names, except the random policy.
    """
    runners = make_runners(spec, loaded, context)
    if spec.video and spec.records_live:
        with closing(_ResultCollector(context.folder, spec, runners)) as collector:
            return collector.finish(record(runners, spec.seeds, spec.video, context, collector.add))
    parts = evaluate_all(spec, runners, context)
    return finish_job(spec, runners, parts, context.folder.joinpath, context)


def finish_job(
    spec: JobSpec,
    runners: Runners,
    parts: Sequence[Part],
    fetch: Callable[[str], Path],
    context: RunContext,
) -> Result:
    """Join a job's parts, select and record. `fetch` gives a part's file by its name."""
    with closing(_ResultCollector(context.folder, spec, runners)) as collector:
        episodes = collector.collect(read_parts(spec, parts, fetch))
        first = spec.variants[0].name
        kept = select(episodes, first, worst=spec.keep == "worst")
        chosen, videos = kept[first].result, Videos([], [], [])
        if spec.video:
            replayers = {
                name: runner.replayer(episode_from_json(kept[name].trace))
                for name, runner in runners.items()
            }
            videos = record(replayers, [chosen.seed], spec.video, context)
        found = spec.until.is_reached(chosen.episode_return) if spec.until else None
        return collector.finish(videos, chosen.seed if spec.keeps_one else None, found)


def replay(
    trace: Trace, video: VideoSpec, context: RunContext, loaded: Iterable[Policy] = ()
) -> Result:
    """Record a trace's episodes from their actions. The result has the trace's own returns.

    `loaded` are the files of its policies, for an overlay that needs them.
    """
    replayers, results = {}, []
    by_version = {policy.version: policy for policy in loaded}
    for name, policy in trace.policies.items():
        episodes = {seed: by_policy[name] for seed, by_policy in trace.episodes.items()}
        predicted = all(episode.predicted_rewards is not None for episode in episodes.values())
        file = by_version.get(policy.version or "")
        has_policy = bool(file or (by_version and not policy.version))
        hint = f" Give the file of {name}, version {policy.version}, with --policy-file."
        check_video(video, hint * bool(policy.version), reward_model=predicted, policy=has_policy)
        if not policy.environment.id:
            raise InvalidInputError(
                "This trace cannot be replayed, because a function made its environment. "
                "Play with a registered id as env, and with env_kwargs and env_wrappers."
            )
        env_factory = EnvFactory.resolve(policy.environment, context.allow_list)
        check_side_by_side(env_factory, len(trace.policies))
        replayers[name] = EpisodeReplayer(env_factory, policy.manifest, episodes, file)
        results.append([EpisodeResult.of(name, episode) for episode in episodes.values()])
    return Result.of(results, **record(replayers, list(trace.episodes), video, context)._asdict())


def policies_to_load(spec: JobSpec, span: range, available: Iterable[str]) -> list[str]:
    """Those of a job's files that a range needs. The random policy borrows the first's recipe."""
    needed = {spec.reward_model, *(variant.policy for variant in variants_in(spec, span))}
    return [name for index, name in enumerate(available) if not index or name in needed]


def make_runners(
    spec: JobSpec, loaded: Mapping[str, Policy], context: RunContext, span: range | None = None
) -> dict[str, EpisodeRunner]:
    """Check a job against the context's limits, and make a runner for each of its variants.

    With `span`, only that range's variants get one.
    """
    manifests = {name: policy.manifest for name, policy in loaded.items()}
    variants = variants_in(spec, span) if span else spec.variants
    env_factories = resolve_envs(
        spec.within(context.limits), variants, manifests, context.allow_list, context.env_function
    )
    return {
        name: EpisodeRunner(
            loaded.get(policy),
            env_factories[name],
            spec.mode,
            spec.max_steps or context.limits.max_episode_steps,
            spec.conditions_at(value).random_actions,
            loaded[spec.reward_model] if spec.reward_model else None,
            spec.info_keys,
        )
        for name, policy, value in variants
    }


class _ResultCollector:
    """Builds a job's result and its trace. Only an episode's totals stay in memory."""

    def __init__(self, folder: Path, spec: JobSpec, runners: Runners) -> None:
        self._spec, self._runners = spec, runners
        self._results: dict[str, list[EpisodeResult]] = {name: [] for name in runners}
        self._trace = EpisodeWriter(folder / TRACE_FILE)

    def add(self, policy: str, episode: Episode) -> None:
        self._keep(PlayedEpisode.of(policy, episode))

    def collect(self, episodes: Iterable[PlayedEpisode]) -> Iterator[PlayedEpisode]:
        """Add each episode, and pass it on."""
        for episode in episodes:
            self._keep(episode)
            yield episode

    def _keep(self, episode: PlayedEpisode) -> None:
        self._trace.append(episode.trace)
        self._results[episode.result.policy].append(episode.result)

    def finish(self, videos: Videos, kept: int | None = None, found: bool | None = None) -> Result:
        policies = {name: TracedPolicy.of(runner) for name, runner in self._runners.items()}
        version = trace_format(policies.values())
        self._trace.finish(format_version=version, policies=policies, kept=kept)
        recipes = {name: policy.environment for name, policy in policies.items()}
        result = analyse(self._spec, self._results, recipes)
        fields = {"kept": kept, "found": found, "warnings": result.warnings + videos.warnings}
        return result.model_copy(update=videos._asdict() | fields)

    def close(self) -> None:
        self._trace.close()
