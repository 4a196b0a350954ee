"""The unit of work: many agents as columns, going in and coming out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rollcast.policy.distributions import Categorical, EpsilonGreedy, Gaussian
from rollcast.policy.manifest import Manifest
from rollcast_client.types import Array


class PolicyInput(NamedTuple):
    """Checked input, as `Policy.prepare` makes it."""

    observations: dict[str, Array]
    state: Array
    sample: bool | Array
    """Whether to sample: for all rows, or for each."""
    mask: Array | None
    preprocessed: bool

    def can_join(self, other: "PolicyInput") -> bool:
        same_width = self.state.shape[1] == other.state.shape[1]
        return same_width and self.preprocessed == other.preprocessed

    @classmethod
    def concatenate(cls, ticks: Sequence["PolicyInput"]) -> "PolicyInput":
        """One batch from several ticks that `can_join`."""
        first = ticks[0]
        if len(ticks) == 1:
            return first
        observations, states, samples, masks, _ = zip(*ticks, strict=True)
        mixed = any(samples) and not all(samples)
        return cls(
            {name: np.concatenate([o[name] for o in observations]) for name in first.observations},
            np.concatenate(states),
            np.repeat(samples, [len(state) for state in states]) if mixed else first.sample,
            None if first.mask is None else np.concatenate(masks),
            first.preprocessed,
        )


@dataclass
class PolicyOutput:
    manifest: Manifest
    actions: Array
    state: Array
    graph_inputs: dict[str, Array]
    graph_outputs: dict[str, Array]
    _extras: dict[str, Array] = field(default_factory=dict)

    def output(self, name: str) -> Array:
        """One of `Policy.outputs`, computed once for the whole batch."""
        if name not in self._extras:
            self._extras[name] = self._compute(name)
        return self._extras[name]

    def _compute(self, name: str) -> Array:
        choice, space = self.manifest.choice, self.manifest.action_space
        if name == "probabilities" and isinstance(choice, Categorical | EpsilonGreedy):
            return choice.probabilities(self.graph_outputs, space)
        if name == "log_probability" and isinstance(choice, Categorical | EpsilonGreedy | Gaussian):
            return choice.log_probability(self.graph_outputs, space, self.actions)
        return self.graph_outputs[name]
