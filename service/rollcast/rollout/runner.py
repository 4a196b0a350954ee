"""Running seeded episodes, several at a time. None affects another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from rollcast.envs.backends.base import RESET_AGENT, Env
from rollcast.envs.factory import EnvFactory
from rollcast.errors import InvalidInputError
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.rollout.episode import Columns, Ending, Episode, checksum, read_info
from rollcast.rollout.sources import (
    ActionSource,
    ActiveEnvs,
    PolicySource,
    RandomSource,
    RecordedSource,
    RewardModelHook,
)
from rollcast_client.types import Mode


class VectorRollout:
    """Steps several environments together, for one episode each, with batched actions."""

    def __init__(
        self,
        sources: Sequence[ActionSource],
        envs: Sequence[Env],
        seeds: Sequence[int],
        max_steps: int,
        info_keys: Sequence[str] = (),
    ) -> None:
        self._sources, self._seeds, self._max_steps = sources, seeds, max_steps
        self._info_keys = info_keys
        self._indices = list(range(len(envs)))
        self._endings: dict[int, tuple[int, Ending, float, dict[str, float]]] = {}
        self.buffer = RolloutBuffer(len(envs))
        starts = [env.reset(seed=seed) for env, seed in zip(envs, seeds, strict=True)]
        self.active = ActiveEnvs(envs, *zip(*starts, strict=True))
        self._lives = [info.get("lives") for info in self.active.infos]
        self._life_lost_steps: list[list[int]] = [[] for _ in envs]

    def has_ended(self, index: int) -> bool:
        return index in self._endings

    def episode(self, index: int) -> Episode:
        """The record of an episode that has ended."""
        steps, ending, final_checksum, info = self._endings[index]
        columns = {name: column.copy() for name, column in self.buffer.read(index, steps).items()}
        if len(bad := np.flatnonzero(~np.isfinite(columns["rewards"]))):
            raise InvalidInputError(
                f"The environment gave a reward of {columns['rewards'][bad[0]]} at step "
                f"{bad[0] + 1} of seed {self._seeds[index]}.",
                field="env",
            )
        seed, lost = self._seeds[index], tuple(self._life_lost_steps[index])
        return Episode(seed, ending, final_checksum, **columns, info=info, life_lost_steps=lost)

    def step(self) -> int:
        """Advance every episode that has not ended, and return how many those were."""
        envs = self.active.envs
        columns: Columns = {}
        for source in self._sources:
            source.act(self.active, columns)
        chosen = columns["actions"]
        actions = chosen.tolist() if chosen.ndim == 1 else chosen.copy()
        results = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        self.active = ActiveEnvs(envs, observations, infos)
        columns["rewards"] = np.array(rewards, np.float64).reshape(len(envs))
        self.buffer.append(self._indices, columns)
        if "lives" in infos[0]:
            self._count_lives()
        if any(resets := [info.get(RESET_AGENT, False) for info in infos]):
            for source in self._sources:
                source.reset(np.array(resets))
        if any(terminated) or any(truncated) or self.buffer.steps == self._max_steps:
            self._remove_ended(terminated, truncated)
        return len(envs)

    def _count_lives(self) -> None:
        for index, info in zip(self._indices, self.active.infos, strict=True):
            before, self._lives[index] = self._lives[index], (lives := info.get("lives"))
            if isinstance(before, Real) and isinstance(lives, Real) and lives < before:
                self._life_lost_steps[index].append(self.buffer.steps)

    def _remove_ended(self, terminated: Sequence[bool], truncated: Sequence[bool]) -> None:
        remaining = []
        for row, index in enumerate(self._indices):
            if ending := self._ending(terminated[row], truncated[row]):
                final_checksum = checksum(self.active.observations[row])
                info = read_info(self.active.infos[row], self._info_keys, self._seeds[index])
                self._endings[index] = (self.buffer.steps, ending, final_checksum, info)
            else:
                remaining.append(row)
        if remaining:
            self._indices = [self._indices[row] for row in remaining]
            self.active = ActiveEnvs._make([each[row] for row in remaining] for each in self.active)
            for source in self._sources:
                source.select(remaining)

    def _ending(self, terminated: bool, truncated: bool) -> Ending | None:
        if terminated or truncated:
            return "terminated" if terminated else "truncated"
        return "max_steps" if self.buffer.steps == self._max_steps else None


class RolloutBuffer:
    """Named [step, episode, ...] arrays that double in length as they fill.

    Episodes that have ended move out at each doubling, so memory follows the steps played.
    """

    def __init__(self, episodes: int) -> None:
        self.steps = self._capacity = 0
        self._indices = list(range(episodes))
        self._tables: Columns = {}
        self._ended: dict[int, Columns] = {}

    def append(self, indices: list[int], columns: Columns) -> None:
        """Store one step of the episodes at `indices`, which ascend."""
        if self.steps == self._capacity:
            self._grow(indices, columns)
        is_all = len(indices) == len(self._indices)
        rows = slice(None) if is_all else np.searchsorted(self._indices, indices)
        for name, column in columns.items():
            self._tables[name][self.steps, rows] = column
        self.steps += 1

    def read(self, index: int, steps: int) -> Columns:
        """Views of one episode's first `steps` rows."""
        if index in self._ended:
            return {name: column[:steps] for name, column in self._ended[index].items()}
        row = self._indices.index(index)
        return {name: table[:steps, row] for name, table in self._tables.items()}

    def _grow(self, indices: list[int], columns: Columns) -> None:
        for index in set(self._indices) - set(indices):
            self._ended[index] = {n: c.copy() for n, c in self.read(index, self.steps).items()}
        rows, self._indices = np.searchsorted(self._indices, indices), list(indices)
        self._capacity = max(256, 2 * self.steps)
        for name, column in columns.items():
            table = np.empty((self._capacity, *column.shape), column.dtype)
            if self.steps:
                table[: self.steps] = self._tables[name][:, rows]
            self._tables[name] = table


@dataclass(frozen=True)
class EpisodeRunner:
    """Runs a policy in an environment, for any seeds."""

    policy: Policy | None
    """None acts at random."""
    env_factory: EnvFactory
    mode: Mode | None
    max_steps: int
    random_actions: float = 0
    reward_model: Policy | None = None
    info_keys: Sequence[str] = ()

    @property
    def manifest(self) -> Manifest | None:
        return self.policy.manifest if self.policy else None

    def run(
        self, seeds: Sequence[int], on_steps: Callable[[int], None] = lambda count: None
    ) -> Iterator[Episode]:
        """Yield one episode per seed, in order, each from a new environment."""
        size = self.env_factory.backend.max_envs
        for start in range(0, len(seeds), size):
            batch = seeds[start : start + size]
            with ExitStack() as stack:
                envs = [stack.enter_context(self.env_factory.make()) for _ in batch]
                rollout = self.start(envs, batch)
                for index in range(len(batch)):
                    while not rollout.has_ended(index):
                        on_steps(rollout.step())
                    yield rollout.episode(index)

    def start(self, envs: Sequence[Env], seeds: Sequence[int]) -> VectorRollout:
        """Begin one episode in each environment, for a caller that steps them itself."""
        sources: list[ActionSource] = []
        if self.policy:
            self.env_factory.check_spaces(envs[0], self.policy.manifest)
            sources.append(PolicySource(self.policy, seeds, self.mode))
        if share := self.random_actions if self.policy else 1:
            sources.append(RandomSource(envs, seeds, share))
        if self.reward_model:
            self.env_factory.check_spaces(envs[0], self.reward_model.manifest)
            sources.append(RewardModelHook(self.reward_model, seeds))
        return VectorRollout(sources, envs, seeds, self.max_steps, self.info_keys)

    def replayer(self, episode: Episode) -> "EpisodeReplayer":
        """A source that repeats one of this runner's episodes."""
        return EpisodeReplayer(
            self.env_factory, self.manifest, {episode.seed: episode}, self.policy
        )


@dataclass(frozen=True)
class EpisodeReplayer:
    """Runs recorded episodes again from their actions, with no policy."""

    env_factory: EnvFactory
    manifest: Manifest | None
    episodes: Mapping[int, Episode]
    """By seed."""
    policy: Policy | None = None
    """It chooses no action here, but an overlay may need it."""

    def start(self, envs: Sequence[Env], seeds: Sequence[int]) -> VectorRollout:
        """Begin to replay the episode of one seed, in one environment."""
        (episode,) = (self.episodes[seed] for seed in seeds)
        return VectorRollout([RecordedSource(episode)], envs, seeds, episode.steps)

    def replayer(self, episode: Episode) -> "EpisodeReplayer":
        """A source that repeats one episode, as this one replayed it."""
        return replace(self, episodes={episode.seed: episode})

    def diverges_at(self, replayed: Episode) -> int | None:
        """The step by which a replay differed from the recorded episode, if it did."""
        return self.episodes[replayed.seed].diverges_at(replayed)


EpisodeSource = EpisodeRunner | EpisodeReplayer
"""Either kind can be recorded as a video."""
