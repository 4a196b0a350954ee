"""Playing seeded episodes. Several run in lockstep and share batches; none affects another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollcast.agents import OBSERVATION, Array, Mode
from rollcast.episodes.environments import Environment
from rollcast.episodes.episode import Ending, Episode
from rollcast.episodes.families.family import RESET_AGENT, Env, Info
from rollcast.errors import InvalidInputError
from rollcast.policy.policy import Policy
from rollcast.policy.tick import Decision


class MasksMissingError(InvalidInputError):
    pass


@dataclass(frozen=True)
class Player:
    """A policy in an environment, and the rules that its episodes are played by."""

    policy: Policy
    environment: Environment
    mode: Mode | None
    max_steps: int

    def play(
        self, seeds: Sequence[int], on_steps: Callable[[int], None] = lambda count: None
    ) -> Iterator[Episode]:
        """An episode for each seed, in order, each on a fresh environment."""
        width = self.environment.family.most_at_once
        for start in range(0, len(seeds), width):
            wave = seeds[start : start + width]
            with ExitStack() as stack:
                envs = [stack.enter_context(self.environment.make()) for _ in wave]
                lockstep = Lockstep(self, envs, wave)
                for index in range(len(wave)):
                    while not lockstep.has_ended(index):
                        on_steps(len(lockstep.step().actions))
                    yield lockstep.episode(index)


class Lockstep:
    """Episodes that begin together and advance one decision at a time."""

    def __init__(self, player: Player, envs: Sequence[Env], seeds: Sequence[int]) -> None:
        player.environment.check_fit(envs[0], player.policy.manifest)
        self._player, self._policy = player, player.policy
        self._envs, self._seeds = envs, seeds
        self._live = list(range(len(envs)))
        self._endings: dict[int, tuple[int, Ending]] = {}
        self._log = _Log(len(envs))
        starts = [env.reset(seed=seed) for env, seed in zip(envs, seeds, strict=True)]
        self.observations: Sequence[Any] = [observation for observation, _ in starts]
        self.infos: Sequence[Info] = [info for _, info in starts]
        self.rewards: Sequence[Any] = ()
        self._ids = np.zeros(len(envs), np.uint64)  # Each plays as `policy.agent(seed=seed)`.
        self._state = self._policy.states.start(self._ids, np.array(seeds, np.uint64))

    def has_ended(self, index: int) -> bool:
        return index in self._endings

    def episode(self, index: int) -> Episode:
        steps, ending = self._endings[index]
        return Episode(self._seeds[index], ending, **self._log.read(index, steps))

    def step(self) -> Decision:
        """Advance every episode that has not ended."""
        policy = self._policy
        mask = self._masks() if policy.manifest.takes_mask else None
        decision = policy.decide(
            policy.tick(self._batch(), self._state, mode=self._player.mode, mask=mask)
        )
        actions = (
            decision.actions.tolist() if decision.actions.ndim == 1 else decision.actions.copy()
        )
        results = [self._envs[i].step(a) for i, a in zip(self._live, actions, strict=True)]
        self.observations, self.rewards, terminated, truncated, self.infos = zip(
            *results, strict=True
        )
        self._log.append(self._live, self._columns(decision))
        self._state = decision.state
        if any(restarts := [info.get(RESET_AGENT, False) for info in self.infos]):
            ids = self._ids[: len(restarts)]
            self._state = policy.states.reset(self._state, np.array(restarts), ids, None)
        if any(terminated) or any(truncated) or self._log.steps == self._player.max_steps:
            self._retire(terminated, truncated)
        return decision

    def _batch(self) -> dict[str, Array]:
        if not isinstance(self.observations[0], Mapping):
            return {OBSERVATION: np.array(self.observations)}
        keys = self._policy.pipeline.observations
        return {key: np.array([each[key] for each in self.observations]) for key in keys}

    def _masks(self) -> Array | None:
        if self._envs[0].has_wrapper_attr("action_masks"):
            return np.array([self._envs[i].get_wrapper_attr("action_masks")() for i in self._live])
        if "action_mask" in self.infos[0]:
            return np.array([info["action_mask"] for info in self.infos])
        if self._policy.manifest.mask_is_optional:
            return None
        raise MasksMissingError(
            f"The policy needs action masks, but {self._player.environment.id} has neither an "
            "action_masks() method nor an 'action_mask' in its info.",
            field="env",
        )

    def _columns(self, decision: Decision) -> dict[str, Array]:
        outputs = decision.graph_outputs
        columns = {"actions": decision.actions, "rewards": np.array(self.rewards, np.float64)}
        if "value" in outputs:
            columns["values"] = outputs["value"]
        if "q_values" in outputs:
            columns["q_values"] = outputs["q_values"]
        elif "probabilities" in self._policy.outputs:
            columns["probabilities"] = decision.extra("probabilities")
        return columns

    def _retire(self, terminated: Sequence[bool], truncated: Sequence[bool]) -> None:
        staying = []
        for row, index in enumerate(self._live):
            if terminated[row]:
                self._endings[index] = (self._log.steps, "terminated")
            elif truncated[row]:
                self._endings[index] = (self._log.steps, "truncated")
            elif self._log.steps == self._player.max_steps:
                self._endings[index] = (self._log.steps, "max_steps")
            else:
                staying.append(row)
        if staying:
            self._live = [self._live[row] for row in staying]
            self.observations = [self.observations[row] for row in staying]
            self.infos = [self.infos[row] for row in staying]
            self._state = self._state[staying]


class _Log:
    """Named [step, episode, ...] arrays that double in length as they fill."""

    def __init__(self, episodes: int) -> None:
        self.steps = 0
        self._episodes = episodes
        self._tables: dict[str, Array] = {}

    def append(self, live: list[int], columns: Mapping[str, Array]) -> None:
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

    def read(self, index: int, steps: int) -> dict[str, Array]:
        return {name: table[:steps, index].copy() for name, table in self._tables.items()}
