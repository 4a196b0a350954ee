"""Playing seeded episodes, several at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from rollcast.columns import Mode
from rollcast.episodes.drivers import Driver, PolicyDriver, RandomDriver, RewardDriver
from rollcast.episodes.environments import Environment
from rollcast.episodes.episode import Episode
from rollcast.episodes.families.family import Env
from rollcast.episodes.lockstep import Lockstep
from rollcast.policy.policy import Policy


@dataclass(frozen=True)
class Player:
    """A policy in an environment, and the rules that its episodes are played by."""

    policy: Policy | None
    """None acts at random."""
    environment: Environment
    mode: Mode | None
    max_steps: int
    random_actions: float = 0
    reward_model: Policy | None = None

    def play(
        self, seeds: Sequence[int], on_steps: Callable[[int], None] = lambda count: None
    ) -> Iterator[Episode]:
        """An episode for each seed, in order, each on a fresh environment."""
        width = self.environment.family.most_at_once
        for start in range(0, len(seeds), width):
            wave = seeds[start : start + width]
            with ExitStack() as stack:
                envs = [stack.enter_context(self.environment.make()) for _ in wave]
                lockstep = self.start(envs, wave)
                for index in range(len(wave)):
                    while not lockstep.has_ended(index):
                        on_steps(lockstep.step())
                    yield lockstep.episode(index)

    def start(self, envs: Sequence[Env], seeds: Sequence[int]) -> Lockstep:
        drivers: list[Driver] = []
        if self.policy:
            self.environment.check_fit(envs[0], self.policy.manifest)
            drivers.append(PolicyDriver(self.policy, seeds, self.mode))
        if share := self.random_actions if self.policy else 1:
            drivers.append(RandomDriver(envs, seeds, share))
        if self.reward_model:
            self.environment.check_fit(envs[0], self.reward_model.manifest)
            drivers.append(RewardDriver(self.reward_model, seeds))
        return Lockstep(drivers, envs, seeds, self.max_steps)
