"""What chooses the actions of episodes in lockstep, and what watches them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from rollcast.envs.backends.base import Env, Info
from rollcast.envs.spaces import action_space_from_gymnasium
from rollcast.errors import InvalidInputError
from rollcast.policy.batch import PolicyOutput
from rollcast.policy.distributions import split_branches
from rollcast.policy.policy import Policy
from rollcast.policy.spaces import Discrete, MultiDiscrete
from rollcast.rollout.episode import Episode
from rollcast_client.types import OBSERVATION, Array, Mode

Columns = dict[str, Array]
"""One step of the fields of `Episode`, with a row for each episode that is live."""


class MasksMissingError(InvalidInputError):
    pass


class ActiveEnvs(NamedTuple):
    """The episodes that have not ended."""

    envs: Sequence[Env]
    observations: Sequence[Any]
    infos: Sequence[Info]

    def batch(self, keys: Iterable[str]) -> dict[str, Array]:
        if not isinstance(self.observations[0], Mapping):
            return {OBSERVATION: np.array(self.observations)}
        return {key: np.array([each[key] for each in self.observations]) for key in keys}

    def masks(self) -> Array | None:
        if self.envs[0].has_wrapper_attr("action_masks"):
            return np.array([env.get_wrapper_attr("action_masks")() for env in self.envs])
        if "action_mask" in self.infos[0]:
            return np.array([info["action_mask"] for info in self.infos])
        return None


class ActionSource(ABC):
    @abstractmethod
    def decide(self, live: ActiveEnvs, columns: Columns) -> None:
        """Add to what the drivers before this one have decided, or change it."""

    def restart(self, flags: Array) -> None:  # noqa: B027 (most have nothing to forget)
        """The flagged agents start afresh, though their episodes go on."""

    @abstractmethod
    def keep(self, rows: list[int]) -> None:
        """Only these rows are still live."""


class _Network(ActionSource):
    """Each row acts as `policy.agent(seed=seed)`."""

    output: PolicyOutput

    def __init__(self, policy: Policy, seeds: Sequence[int], mode: Mode | None = None) -> None:
        self._policy, self._mode = policy, mode
        self._ids = np.zeros(len(seeds), np.uint64)
        self._state = policy.state_layout.start(self._ids, np.array(seeds, np.uint64))

    def restart(self, flags: Array) -> None:
        self._state = self._policy.state_layout.reset(
            self._state, flags, self._ids[: len(flags)], None
        )

    def keep(self, rows: list[int]) -> None:
        self._state = self._state[rows]

    def _run(self, live: ActiveEnvs, mask: Array | None = None) -> PolicyOutput:
        policy = self._policy
        observations = live.batch(policy.pipeline.observations)
        tick = policy.prepare(observations, mode=self._mode, mask=mask)
        self.output = policy.infer(tick, self._state)
        self._state = self.output.state
        return self.output


class PolicySource(_Network):
    def decide(self, live: ActiveEnvs, columns: Columns) -> None:
        decision = self._run(live, self._masks(live))
        outputs = decision.graph_outputs
        columns["actions"] = decision.actions
        if "value" in outputs:
            columns["values"] = outputs["value"]
        if "q_values" in outputs:
            columns["q_values"] = outputs["q_values"]
            columns.setdefault("values", outputs["q_values"].max(1))
        elif "probabilities" in self._policy.outputs:
            columns["probabilities"] = decision.output("probabilities")

    def _masks(self, live: ActiveEnvs) -> Array | None:
        manifest = self._policy.manifest
        masks = live.masks() if manifest.takes_mask else None
        if masks is None and manifest.takes_mask and not manifest.mask_is_optional:
            raise MasksMissingError(
                "The policy needs action masks, but the environment has neither an "
                "action_masks() method nor an 'action_mask' in its info.",
                field="env",
            )
        return masks


class RewardModelHook(_Network):
    def decide(self, live: ActiveEnvs, columns: Columns) -> None:
        columns["predicted_rewards"] = self._run(live).actions

    def restart(self, flags: Array) -> None:
        """Its frame stack starts afresh with the agent's. Its memory is the episode's."""
        statistics = self._policy.state_layout.memory(self._state)
        super().restart(flags)
        self._policy.state_layout.memory(self._state)[...] = statistics


class RandomSource(ActionSource):
    """Replaces a share of the actions with uniform ones, among those that a mask allows."""

    def __init__(self, envs: Sequence[Env], seeds: Sequence[int], share: float) -> None:
        self._share = share
        self._declared = action_space_from_gymnasium(envs[0].action_space)
        self._spaces = [deepcopy(env.action_space) for env in envs]
        for space, seed in zip(self._spaces, seeds, strict=True):
            space.seed(seed + 2**64)  # Not a sequence that any simulator draws.

    def decide(self, live: ActiveEnvs, columns: Columns) -> None:
        masks, spec = live.masks(), self._declared.spec
        actions = columns["actions"].copy() if columns else spec.example(len(self._spaces))
        for row, space in enumerate(self._spaces):
            if space.np_random.random() < self._share:
                actions[row] = space.sample(None if masks is None else self._allowed(masks[row]))
        columns["actions"] = actions

    def keep(self, rows: list[int]) -> None:
        self._spaces = [self._spaces[row] for row in rows]

    def _allowed(self, mask: Array) -> Any:
        parts = tuple(p[0] for p in split_branches(mask[None].astype(np.int8), self._declared))
        if isinstance(self._declared, Discrete):
            return parts[0]
        return parts if isinstance(self._declared, MultiDiscrete) else None


class RecordedSource(ActionSource):
    """Does again what one episode did, with no policy."""

    def __init__(self, episode: Episode) -> None:
        self._columns = episode.columns
        self._step = 0

    def decide(self, live: ActiveEnvs, columns: Columns) -> None:
        columns |= {name: column[self._step, None] for name, column in self._columns.items()}
        self._step += 1

    def keep(self, rows: list[int]) -> None:
        """With one episode, nothing is left to keep once a row has gone."""
