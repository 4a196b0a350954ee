"""Action sources, which choose or annotate each step's actions in a vector rollout."""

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
from rollcast.rollout.episode import Columns, Episode
from rollcast_client.types import OBSERVATION, Array, Mode


class MasksMissingError(InvalidInputError):
    """The policy needs action masks, and the environment gives none."""


def stack_observations(observations: Sequence[Any], keys: Iterable[str]) -> dict[str, Array]:
    """Batch observations as named arrays. Of Dict observations, only `keys` are taken."""
    if not isinstance(observations[0], Mapping):
        return {OBSERVATION: np.array(observations)}
    return {key: np.array([each[key] for each in observations]) for key in keys}


class ActiveEnvs(NamedTuple):
    """The environments whose episodes have not ended, with their latest observations and infos."""

    envs: Sequence[Env]
    observations: Sequence[Any]
    infos: Sequence[Info]

    def masks(self) -> Array | None:
        """Stack the environments' action masks, if they have any."""
        if self.envs[0].has_wrapper_attr("action_masks"):
            return np.array([env.get_wrapper_attr("action_masks")() for env in self.envs])
        if "action_mask" in self.infos[0]:
            return np.array([info["action_mask"] for info in self.infos])
        return None


class ActionSource(ABC):
    """One stage in choosing a step's actions. It has one row per active environment."""

    @abstractmethod
    def act(self, active: ActiveEnvs, columns: Columns) -> None:
        """Add this step's columns to those of the earlier sources, or change theirs."""

    def reset(self, flags: Array) -> None:  # noqa: B027 (not every source has state)
        """Reset the flagged agents, whose episodes continue."""

    def select(self, rows: list[int]) -> None:  # noqa: B027
        """Keep only these rows, because the other episodes have ended."""


class _PolicyRunner(ActionSource):
    """Runs a network with one row of state per episode, as `policy.agent(seed=seed)` would."""

    output: PolicyOutput

    def __init__(self, policy: Policy, seeds: Sequence[int], mode: Mode | None = None) -> None:
        self._policy, self._mode = policy, mode
        self._ids = np.zeros(len(seeds), np.uint64)
        self._state = policy.state_layout.start(self._ids, np.array(seeds, np.uint64))

    def reset(self, flags: Array) -> None:
        ids = self._ids[: len(flags)]
        self._state = self._policy.state_layout.reset(self._state, flags, ids, None)

    def select(self, rows: list[int]) -> None:
        self._state = self._state[rows]

    def _run(self, active: ActiveEnvs, mask: Array | None = None) -> PolicyOutput:
        policy = self._policy
        observations = stack_observations(active.observations, policy.pipeline.observations)
        inputs = policy.prepare(observations, mode=self._mode, mask=mask)
        self.output = policy.infer(inputs, self._state)
        self._state = self.output.state
        return self.output


class PolicySource(_PolicyRunner):
    """Chooses actions with a policy, and keeps its values and probabilities."""

    def act(self, active: ActiveEnvs, columns: Columns) -> None:
        columns |= decision_columns(self._policy, self._run(active, self._masks(active)))

    def _masks(self, active: ActiveEnvs) -> Array | None:
        manifest = self._policy.manifest
        masks = active.masks() if manifest.takes_mask else None
        if masks is None and manifest.takes_mask and not manifest.mask_is_optional:
            raise MasksMissingError(
                "The policy needs action masks, but the environment has neither an "
                "action_masks() method nor an 'action_mask' in its info.",
                field="env",
            )
        return masks


def decision_columns(policy: Policy, output: PolicyOutput) -> Columns:
    """A batch's actions, with its values and its probabilities or Q values."""
    outputs, columns = output.graph_outputs, {"actions": output.actions}
    if "value" in outputs:
        columns["values"] = outputs["value"]
    if "q_values" in outputs:
        columns["q_values"] = outputs["q_values"]
        columns.setdefault("values", outputs["q_values"].max(1))
    elif "probabilities" in policy.outputs:
        columns["probabilities"] = output.output("probabilities")
    return columns


class RewardModelHook(_PolicyRunner):
    """Adds a reward model's predictions, and leaves the actions as they are."""

    def act(self, active: ActiveEnvs, columns: Columns) -> None:
        columns["predicted_rewards"] = self._run(active).actions

    def reset(self, flags: Array) -> None:
        """Reset the frame stack with the agent's, and keep the episode's running statistics."""
        statistics = self._policy.state_layout.memory(self._state)
        super().reset(flags)
        self._policy.state_layout.memory(self._state)[...] = statistics


class RandomSource(ActionSource):
    """Replaces a share of the actions with uniform ones, among those that a mask allows."""

    def __init__(self, envs: Sequence[Env], seeds: Sequence[int], share: float) -> None:
        self._share = share
        self._declared = action_space_from_gymnasium(envs[0].action_space)
        self._spaces = [deepcopy(env.action_space) for env in envs]
        for space, seed in zip(self._spaces, seeds, strict=True):
            space.seed(seed + 2**64)  # Not a sequence that any simulator draws.

    def act(self, active: ActiveEnvs, columns: Columns) -> None:
        masks, spec = active.masks(), self._declared.spec
        actions = columns["actions"].copy() if columns else spec.example(len(self._spaces))
        for row, space in enumerate(self._spaces):
            if space.np_random.random() < self._share:
                actions[row] = space.sample(None if masks is None else self._allowed(masks[row]))
        columns["actions"] = actions

    def select(self, rows: list[int]) -> None:
        self._spaces = [self._spaces[row] for row in rows]

    def _allowed(self, mask: Array) -> Any:
        parts = tuple(p[0] for p in split_branches(mask[None].astype(np.int8), self._declared))
        if isinstance(self._declared, Discrete):
            return parts[0]
        return parts if isinstance(self._declared, MultiDiscrete) else None


class RecordedSource(ActionSource):
    """Repeats the actions of one recorded episode, with no policy."""

    def __init__(self, episode: Episode) -> None:
        self._columns = episode.columns
        self._step = 0

    def act(self, active: ActiveEnvs, columns: Columns) -> None:
        columns |= {name: column[self._step, None] for name, column in self._columns.items()}
        self._step += 1
