"""Playing seeded episodes, several at a time. None affects another."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from rollcast.envs.backends.base import RESET_AGENT, Env
from rollcast.envs.factory import EnvFactory
from rollcast.errors import InvalidInputError
from rollcast.policy.policy import Policy
from rollcast.rollout.episode import Ending, Episode, fingerprint
from rollcast.rollout.sources import (
    ActionSource,
    ActiveEnvs,
    Columns,
    PolicySource,
    RandomSource,
    RewardModelHook,
)
from rollcast_client.types import Array, Mode


class VectorRollout:
    def __init__(
        self,
        drivers: Sequence[ActionSource],
        envs: Sequence[Env],
        seeds: Sequence[int],
        max_steps: int,
    ) -> None:
        self._drivers, self._seeds, self._max_steps = drivers, seeds, max_steps
        self._indices = list(range(len(envs)))
        self._endings: dict[int, tuple[int, Ending, float]] = {}
        self.log = RolloutBuffer(len(envs))
        starts = [env.reset(seed=seed) for env, seed in zip(envs, seeds, strict=True)]
        self.live = ActiveEnvs(envs, *zip(*starts, strict=True))

    def has_ended(self, index: int) -> bool:
        return index in self._endings

    def episode(self, index: int) -> Episode:
        steps, ending, last_seen = self._endings[index]
        columns = {name: column.copy() for name, column in self.log.read(index, steps).items()}
        if len(bad := np.flatnonzero(~np.isfinite(columns["rewards"]))):
            raise InvalidInputError(
                f"The environment gave a reward of {columns['rewards'][bad[0]]} at step "
                f"{bad[0] + 1} of seed {self._seeds[index]}.",
                field="env",
            )
        return Episode(self._seeds[index], ending, last_seen, **columns)

    def step(self) -> int:
        """Advance every episode that has not ended, and say how many did."""
        envs = self.live.envs
        columns: Columns = {}
        for driver in self._drivers:
            driver.decide(self.live, columns)
        chosen = columns["actions"]
        actions = chosen.tolist() if chosen.ndim == 1 else chosen.copy()
        results = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        self.live = ActiveEnvs(envs, observations, infos)
        columns["rewards"] = np.array(rewards, np.float64).reshape(len(envs))
        self.log.append(self._indices, columns)
        if any(restarts := [info.get(RESET_AGENT, False) for info in infos]):
            for driver in self._drivers:
                driver.restart(np.array(restarts))
        if any(terminated) or any(truncated) or self.log.steps == self._max_steps:
            self._retire(terminated, truncated)
        return len(envs)

    def _retire(self, terminated: Sequence[bool], truncated: Sequence[bool]) -> None:
        staying = []
        for row, index in enumerate(self._indices):
            if ending := self._ending(terminated[row], truncated[row]):
                last_seen = fingerprint(self.live.observations[row])
                self._endings[index] = (self.log.steps, ending, last_seen)
            else:
                staying.append(row)
        if staying:
            self._indices = [self._indices[row] for row in staying]
            self.live = ActiveEnvs._make([column[row] for row in staying] for column in self.live)
            for driver in self._drivers:
                driver.keep(staying)

    def _ending(self, terminated: bool, truncated: bool) -> Ending | None:
        if terminated or truncated:
            return "terminated" if terminated else "truncated"
        return "max_steps" if self.log.steps == self._max_steps else None


class RolloutBuffer:
    """Named [step, episode, ...] arrays that double in length as they fill."""

    def __init__(self, episodes: int) -> None:
        self.steps = 0
        self._episodes = episodes
        self._tables: dict[str, Array] = {}

    def append(self, live: list[int], columns: Columns) -> None:
        rows = slice(None) if len(live) == self._episodes else np.array(live)
        for name, column in columns.items():
            table = self._tables.get(name)
            if table is None or len(table) == self.steps:
                shape = (max(256, 2 * self.steps), self._episodes, *column.shape[1:])
                self._tables[name] = np.empty(shape, column.dtype)
                if table is not None:
                    self._tables[name][: self.steps] = table
            self._tables[name][self.steps, rows] = column
        self.steps += 1

    def read(self, index: int, steps: int) -> Columns:
        return {name: table[:steps, index] for name, table in self._tables.items()}


@dataclass(frozen=True)
class EpisodeRunner:
    """A policy in an environment, and the rules that its episodes are played by."""

    policy: Policy | None
    """None acts at random."""
    env_factory: EnvFactory
    mode: Mode | None
    max_steps: int
    random_actions: float = 0
    reward_model: Policy | None = None

    def run(
        self, seeds: Sequence[int], on_steps: Callable[[int], None] = lambda count: None
    ) -> Iterator[Episode]:
        """An episode for each seed, in order, each on a fresh environment."""
        width = self.env_factory.backend.max_envs
        for start in range(0, len(seeds), width):
            wave = seeds[start : start + width]
            with ExitStack() as stack:
                envs = [stack.enter_context(self.env_factory.make()) for _ in wave]
                lockstep = self.start(envs, wave)
                for index in range(len(wave)):
                    while not lockstep.has_ended(index):
                        on_steps(lockstep.step())
                    yield lockstep.episode(index)

    def start(self, envs: Sequence[Env], seeds: Sequence[int]) -> VectorRollout:
        drivers: list[ActionSource] = []
        if self.policy:
            self.env_factory.check_spaces(envs[0], self.policy.manifest)
            drivers.append(PolicySource(self.policy, seeds, self.mode))
        if share := self.random_actions if self.policy else 1:
            drivers.append(RandomSource(envs, seeds, share))
        if self.reward_model:
            self.env_factory.check_spaces(envs[0], self.reward_model.manifest)
            drivers.append(RewardModelHook(self.reward_model, seeds))
        return VectorRollout(drivers, envs, seeds, self.max_steps)
