"""Doing what a job asks, the same way in a worker and on the command line."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rollcast.envs.factory import EnvFactory
from rollcast.policy.policy import Policy
from rollcast.rendering.result import TRACE_FILE, EpisodeResult, Progress, Result
from rollcast.rendering.search import search
from rollcast.rendering.spec import JobSpec
from rollcast.rendering.studio import Screen, Studio
from rollcast.rendering.take import Role
from rollcast.rendering.tally import Tally
from rollcast.rendering.validation import check_side_by_side, resolve_envs
from rollcast.rollout.episode import Episode
from rollcast.rollout.runner import EpisodeRunner
from rollcast.rollout.trace import Trace, TracedPolicy, TraceWriter, writing_trace
from rollcast.settings import AllowList, Limits
from rollcast.video.options import VideoSpec


@dataclass(frozen=True)
class RunContext:
    """Where a job's files go, what it may do there, and who looks on."""

    folder: Path
    allow_list: AllowList = AllowList()
    limits: Limits = Limits()
    on_progress: Callable[[Progress], None] = lambda progress: None
    screen: Screen | None = None

    def studio(self, video: VideoSpec, tally: Tally) -> Studio:
        return Studio(video, self.folder, self.limits, tally, self.screen)


def run_job(spec: JobSpec, loaded: Mapping[str, Policy], place: RunContext) -> Result:
    """`loaded` has every policy and reward model that `spec` names, but for the random one."""
    players = _players(spec.within(place.limits), loaded, place)
    traced = {name: _traced(player) for name, player in players.items()}
    tally = Tally(place.on_progress)
    with writing_trace(place.folder / TRACE_FILE, traced) as writer:
        ledger = _Ledger(writer, tally)
        if spec.video and not spec.keeps_one:
            tally.begin("filming", len(spec.seeds) * len(players))
            with place.studio(spec.video, tally) as studio:
                for seed in spec.seeds:
                    roles = {name: Role.played(player, seed) for name, player in players.items()}
                    for name, episode in studio.film(roles).items():
                        ledger.add(name, episode)
            return ledger.result().model_copy(update={"videos": studio.videos})
        tally.begin("playing", len(spec.seeds) * len(players))
        kept = _play_unseen(spec, players, place.limits, ledger, tally)
        first = kept[spec.policy]
        writer.kept = first.seed if spec.keeps_one else None
    found = first.episode_return >= spec.until.min_return if spec.until else None
    outcome: dict[str, object] = {"kept": writer.kept, "found": found}
    if spec.video:
        again = replay(Trace(traced, {first.seed: kept}, first.seed), spec.video, place)
        outcome |= {"videos": again.videos, "diverged": again.diverged}
    return ledger.result().model_copy(update=outcome)


def replay(trace: Trace, video: VideoSpec, place: RunContext) -> Result:
    """Film a trace's episodes from their actions. The result's returns are the recorded ones."""
    where = {
        n: EnvFactory.resolve(p.environment, place.allow_list) for n, p in trace.policies.items()
    }
    check_side_by_side(where.values())
    tally = Tally(place.on_progress)
    tally.begin("filming", len(trace.episodes) * len(where))
    with place.studio(video, tally) as studio:
        for recorded in trace.episodes.values():
            roles = {
                name: Role.replayed(recorded[name], where[name], policy.manifest)
                for name, policy in trace.policies.items()
            }
            studio.film_again(roles, recorded)
    rows = [[EpisodeResult.of(n, each[n]) for each in trace.episodes.values()] for n in where]
    return Result.of(rows).model_copy(update={"videos": studio.videos, "diverged": studio.diverged})


class _Ledger:
    """An episode's steps go to the trace. Only its totals stay in memory."""

    def __init__(self, writer: TraceWriter, tally: Tally) -> None:
        self.rows: dict[str, list[EpisodeResult]] = {}
        self._writer, self._tally = writer, tally

    def add(self, policy: str, episode: Episode) -> None:
        self._writer.append(policy, episode)
        self.rows.setdefault(policy, []).append(EpisodeResult.of(policy, episode))
        self._tally.add_episode()

    def result(self) -> Result:
        return Result.of(list(self.rows.values()))


def _play_unseen(
    spec: JobSpec,
    players: Mapping[str, EpisodeRunner],
    limits: Limits,
    ledger: _Ledger,
    tally: Tally,
) -> dict[str, Episode]:
    """Each policy's episode on the seed that the first one's search chose."""
    first = search(
        spec, players[spec.policy], limits, tally.add_steps, partial(ledger.add, spec.policy)
    )
    kept, seeds = {spec.policy: first}, spec.seeds[: len(ledger.rows[spec.policy])]
    for name in spec.compare:
        for episode in players[name].run(seeds, tally.add_steps):
            ledger.add(name, episode)
            if episode.seed == first.seed:
                kept[name] = episode
    return kept


def _players(
    spec: JobSpec, loaded: Mapping[str, Policy], place: RunContext
) -> dict[str, EpisodeRunner]:
    manifests = {name: policy.manifest for name, policy in loaded.items()}
    return {
        name: EpisodeRunner(
            loaded.get(name),
            environment,
            spec.mode,
            spec.max_steps or place.limits.max_episode_steps,
            spec.random_actions,
            loaded[spec.reward_model] if spec.reward_model else None,
        )
        for name, environment in resolve_envs(spec, manifests, place.allow_list).items()
    }


def _traced(player: EpisodeRunner) -> TracedPolicy:
    policy = player.policy
    return TracedPolicy(
        version=policy.version if policy else None,
        environment=player.env_factory.recipe,
        manifest=policy.manifest if policy else None,
    )
