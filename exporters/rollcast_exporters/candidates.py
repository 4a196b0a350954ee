"""Deciding the settings that an importer left to `ExportContext.choose`, by playing candidates.

Every budget is in steps, so the same checkpoint always gets the same answer.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from rollcast.envs.factory import EnvFactory
from rollcast.errors import InvalidInputError, RollcastError, format_error
from rollcast.policy.manifest import CandidateScore, Manifest
from rollcast.policy.policy import Policy
from rollcast.rollout.episode import Episode
from rollcast.rollout.runner import EpisodeRunner
from rollcast_client.types import Array
from rollcast_exporters.context import Decision, ExportContext
from rollcast_exporters.onnx.convert import SCORE_OUTPUTS, PolicyGraph
from rollcast_exporters.onnx.verify import synthetic_steps
from rollcast_exporters.trial import UNPLAYABLE, beats, is_slow, playable_env, return_within

Build = Callable[[ExportContext], tuple[PolicyGraph, Manifest]]
"""Reads the checkpoint with one candidate's settings."""

_TIE_MARGIN, _DROP_MARGIN = 0.15, 0.5  # As shares of the best lead over a random policy.
_MAX_CANDIDATES, _MAX_SEARCHES = 48, 3
_FIRST_SEED = 1000  # The trial's seeds must not be those that the winner was picked on.
_PROBE_SCALES = (1, 1, 20, 0.3, 0.1, 0.01)


class Round(NamedTuple):
    """The number of episodes that candidates are compared on, and the step limit of each."""

    episodes: int
    max_steps: int


class Budget(NamedTuple):
    """The episodes and survivors of each round of a search. Every candidate plays the first."""

    episodes: tuple[int, ...]
    survivors: tuple[int, ...]
    max_steps: int
    first_round_steps: int
    min_steps: int = 200

    @property
    def final(self) -> Round:
        return Round(self.episodes[-1], self.max_steps)


_DEFAULT_BUDGET = Budget(
    episodes=(3, 5, 10), survivors=(5, 3), max_steps=1000, first_round_steps=20_000
)
_SLOW_BUDGET = Budget(episodes=(2, 3, 6), survivors=(4, 3), max_steps=600, first_round_steps=8000)


@dataclass(eq=False)
class Candidate:
    """One value for each open setting, and how the network that results has played."""

    settings: dict[str, str]
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    error: RollcastError | None = None
    same_as: "Candidate | None" = None
    """A likelier candidate that acts identically, and plays for both."""
    fingerprint: str | None = None
    episodes: dict[int, Episode] = field(default_factory=dict)
    last_round: Round | None = None

    @property
    def rank(self) -> tuple[int, list[int]]:
        """A sort key that is lower for likelier values, which the importer lists first."""
        places = [self.choices[key].index(value) for key, value in self.settings.items()]
        return sum(places), places

    def returns(self, played: Round) -> list[float]:
        return [return_within(self.episodes[seed], played.max_steps) for seed in _seeds(played)]

    def mean(self, played: Round) -> float:
        return fmean(self.returns(played))


class TorchSession:
    """A replacement for the ONNX Runtime session that runs a graph in torch."""

    chunk_bytes = 1 << 20

    def __init__(self, graph: PolicyGraph) -> None:
        self._graph = graph
        examples = graph.example_inputs()
        self._input_names = list(examples)
        self.output_names = list(self.run(examples))

    def run(self, inputs: Mapping[str, Array], with_value: bool = True) -> dict[str, Array]:
        with torch.no_grad():
            outputs = self._graph([torch.from_numpy(inputs[name]) for name in self._input_names])
        return {name: output.detach().numpy() for name, output in outputs.items()}


class TorchPolicy(Policy):
    """A policy that has not been converted to ONNX, which would take seconds."""

    def __init__(self, graph: PolicyGraph, manifest: Manifest) -> None:
        self.version = "f" * 16
        self.size = sum(tensor.nbytes for tensor in graph.state_dict().values())
        self._attach(manifest, TorchSession(graph), "a candidate network")


def decide(context: ExportContext, build: Build) -> Decision:
    """Choose the open settings. If no candidate works, the likeliest one's error is raised."""
    with _one_thread():
        return Search(context, build).run()


class Search:
    """The search that builds candidates, and plays them in rounds that drop the clear losers."""

    def __init__(self, context: ExportContext, build: Build) -> None:
        self._context, self._build = context, build
        self._candidates: list[Candidate] = []
        self._random = Candidate({})
        self._factory: EnvFactory | None = None
        self._budget = _DEFAULT_BUDGET

    def run(self) -> Decision:
        is_complete = self._explore({})
        contenders = self._working()
        if len(contenders) == 1 and is_complete:
            return Decision(contenders[0].settings, "no other candidate works and acts differently")
        winner = self._run_rounds(contenders)
        # With too many combinations to play them all, look again around the best so far.
        for _ in range(0 if is_complete else _MAX_SEARCHES - 1):
            self._explore(winner.settings)
            unplayed = [each for each in self._working() if not each.last_round]
            challenger = self._run_rounds(_likeliest_first([winner, *unplayed]))
            if challenger is winner or self._pick([winner, challenger]) is winner:
                break
            winner = challenger
        if any(map(self._beats_random, self._candidates)):
            how = (
                "chosen by play, which finds a network that works "
                "and does not prove that it is the original"
            )
        else:
            how = "a guess, because no candidate played clearly better than a random policy"
        scores = (self._score(each, winner) for each in _likeliest_first(self._candidates))
        return Decision(winner.settings, how, tuple(scores))

    def _explore(self, start: dict[str, str]) -> bool:
        """Add the candidates that differ least from `start`. Returns whether those were all."""
        waiting, seen = deque([start]), [start]
        visited: list[Candidate] = []
        while waiting and len(visited) < _MAX_CANDIDATES:
            if (candidate := self._candidate(waiting.popleft())) in visited:
                continue
            visited.append(candidate)
            seen.append(candidate.settings)
            for key, values in candidate.choices.items():
                changed = [candidate.settings | {key: value} for value in values]
                waiting += (new := [each for each in changed if each not in seen])
                seen += new
        return not waiting

    def _candidate(self, picks: dict[str, str]) -> Candidate:
        """Read the checkpoint with these values. Which settings are open may depend on them."""
        context = self._context.with_decision(Decision(picks))
        error = fingerprint = None
        try:
            policy = TorchPolicy(*self._build(context))
            fingerprint = _fingerprint(policy)
        except RollcastError as failure:
            error = failure.with_traceback(None)  # Its frames would keep the network in memory.
        else:
            if self._factory is None:
                self._factory = playable_env(policy, context)
                self._budget = _SLOW_BUDGET if is_slow(policy) else _DEFAULT_BUDGET
        candidate = Candidate(context.picked, context.open_choices, error, None, fingerprint)
        for each in self._candidates:
            if each.settings == candidate.settings:
                return each
        self._candidates.append(candidate)
        return candidate

    def _working(self) -> list[Candidate]:
        """The candidates that have not failed and act differently, the likeliest first."""
        ordered = _likeliest_first(self._candidates)
        distinct: dict[object, Candidate] = {}
        # One that has played already stands for its equals.
        for each in sorted(ordered, key=lambda each: not each.last_round):
            first = distinct.setdefault(each.fingerprint or each, each)
            each.same_as = None if first is each else first
        if working := [each for each in ordered if not each.error and not each.same_as]:
            return working
        raise next(each.error for each in ordered if each.error)

    def _run_rounds(self, contenders: list[Candidate]) -> Candidate:
        budget = self._budget
        share = budget.first_round_steps // (len(contenders) * budget.episodes[0])
        max_steps = min(max(share, budget.min_steps), budget.max_steps)
        self._play(self._random, budget.final)
        for episodes, places in zip(budget.episodes, budget.survivors, strict=False):
            played = Round(episodes, max_steps)
            contenders = self._survivors(self._play_all(contenders, played), played, places)
            max_steps = budget.max_steps
        return self._pick(self._play_all(contenders, budget.final))

    def _pick(self, finalists: list[Candidate]) -> Candidate:
        """The likeliest finalist that ties with the best; of all, if none beats random."""
        if not any(map(self._beats_random, finalists)):
            return self._play_all(self._working()[:1], self._budget.final)[0]
        return self._near_best(_likeliest_first(finalists), self._budget.final, _TIE_MARGIN)[0]

    def _beats_random(self, candidate: Candidate) -> bool:
        final = self._budget.final
        return candidate.last_round == final and beats(
            candidate.returns(final), self._random.returns(final)
        )

    def _survivors(
        self, contenders: list[Candidate], played: Round, places: int
    ) -> list[Candidate]:
        """Those that go on: the best fill half of the places, and the likeliest the rest."""
        close = self._near_best(contenders, played, _DROP_MARGIN)
        best = sorted(close, key=lambda each: -each.mean(played))[: places // 2]
        tied = self._near_best(contenders, played, _TIE_MARGIN)
        kept = list(dict.fromkeys([*best, tied[0], *close]))[:places]
        return [each for each in contenders if each in kept]

    def _near_best(
        self, contenders: list[Candidate], played: Round, share: float
    ) -> list[Candidate]:
        best = max(each.mean(played) for each in contenders)
        margin = share * abs(best - self._random.mean(played))
        return [each for each in contenders if each.mean(played) >= best - margin]

    def _play_all(self, contenders: list[Candidate], played: Round) -> list[Candidate]:
        """Play a round, and return those that did not fail. If all do, the likeliest left plays."""
        for each in contenders:
            self._play(each, played)
        finished = [each for each in contenders if not each.error]
        return finished or self._play_all(self._working()[:1], played)

    def _play(self, candidate: Candidate, played: Round) -> None:
        if self._factory is None:
            raise self._settings_needed_error("there is no environment to play them in")
        seeds = [
            seed
            for seed in _seeds(played)
            if (known := candidate.episodes.get(seed)) is None
            or (known.ended_by == "max_steps" and known.steps < played.max_steps)
        ]
        try:
            policy, factory = None, self._factory
            if seeds and candidate is not self._random:
                context = self._context.with_decision(Decision(candidate.settings))
                policy = TorchPolicy(*self._build(context))
                factory = context.env_factory(policy.manifest.environment)
            episodes = EpisodeRunner(policy, factory, None, played.max_steps).run(seeds)
            candidate.episodes |= {episode.seed: episode for episode in episodes}
        except UNPLAYABLE as error:
            raise self._settings_needed_error(
                f"they cannot be played ({str(error).strip('.')})"
            ) from None
        except InvalidInputError as error:
            if candidate is self._random:
                raise
            candidate.error = error
        else:
            candidate.last_round = max(played, candidate.last_round or played)

    def _score(self, candidate: Candidate, winner: Candidate) -> CandidateScore:
        player = candidate.same_as or candidate
        if player.error:
            return CandidateScore(
                settings=candidate.settings, outcome="failed", error=format_error(player.error)
            )
        assert player.last_round
        played = player.last_round
        mean, winner_mean, random_mean = (
            each.mean(played) for each in (player, winner, self._random)
        )
        is_tied = mean >= winner_mean - _TIE_MARGIN * abs(winner_mean - random_mean)
        return CandidateScore(
            settings=candidate.settings,
            outcome="chosen" if candidate is winner else "tied" if is_tied else "lost",
            mean_return=round(mean, 3),
            random_return=round(random_mean, 3),
            episodes=played.episodes,
            max_steps=played.max_steps,
        )

    def _settings_needed_error(self, problem: str) -> InvalidInputError:
        values: dict[str, dict[str, None]] = {}
        for each in self._candidates:
            for key, candidates in each.choices.items():
                values.setdefault(key, {}).update(dict.fromkeys(candidates))
        options = " ".join(f"--set {key}={'|'.join(listed)}" for key, listed in values.items())
        return InvalidInputError(
            f"{self._context.checkpoint} does not record its {', '.join(values)}. Rollcast can "
            f"choose among the candidates by playing, but {problem}. "
            f"Give --env with an environment that runs here, or one value for each of: {options}"
        )


def _likeliest_first(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda each: each.rank)


def _seeds(played: Round) -> range:
    return range(_FIRST_SEED, _FIRST_SEED + played.episodes)


def _fingerprint(policy: Policy) -> str | None:
    """A hash that candidates share if they act identically; None if the probe cannot tell."""
    manifest = policy.manifest
    steps = [step.graph_outputs for step in synthetic_steps(policy, _PROBE_SCALES)]
    scores = next((name for name in (*SCORE_OUTPUTS, "mean") if name in steps[0]), "action")
    samples = manifest.default_mode == "sample"
    names = (scores, "action", *(manifest.choice.parameters if samples else ()))
    columns = [np.concatenate([step[name] for step in steps]) for name in names]
    if len(np.unique(columns[0], axis=0)) <= len(columns[0]) // 2:  # Saturated outputs all agree.
        return None
    described = (manifest.environment, manifest.pipeline, manifest.choice if samples else None)
    return hashlib.sha256(
        b"".join([repr(described).encode(), *map(np.ndarray.tobytes, columns)])
    ).hexdigest()


@contextmanager
def _one_thread() -> Iterator[None]:
    """Run torch on one thread, so that results do not depend on the number of cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
