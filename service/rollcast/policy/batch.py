"""What goes into a policy and what comes out, with one row per agent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rollcast.policy.distributions import Categorical, EpsilonGreedy, Gaussian
from rollcast.policy.manifest import Manifest
from rollcast.policy.session import join_rows
from rollcast_client.types import Array


class PolicyInput(NamedTuple):
    """A batch of observations in the policy's shapes and dtypes, as `Policy.prepare` makes it."""

    rows: int
    observations: dict[str, Array]
    mask: Array | None
    sample: bool | Array
    """Whether to sample the action: one flag for all rows, or one per row."""
    preprocessed: bool
    with_value: bool
    """Whether the critic must run."""

    def select(self, rows: Array | slice) -> "PolicyInput":
        """Take some rows of the observations and the mask."""
        observations = {name: array[rows] for name, array in self.observations.items()}
        mask = None if self.mask is None else self.mask[rows]
        count = len(next(iter(observations.values())))
        return self._replace(rows=count, observations=observations, mask=mask)

    @classmethod
    def concatenate(cls, inputs: Sequence["PolicyInput"]) -> "PolicyInput":
        """Join inputs that are all raw, or all preprocessed, into one batch."""
        first = inputs[0]
        if len(inputs) == 1:
            return first
        rows, observations, masks, samples, _, with_values = zip(*inputs, strict=True)
        return cls(
            sum(rows),
            {name: np.concatenate([o[name] for o in observations]) for name in first.observations},
            None if first.mask is None else np.concatenate(masks),
            np.repeat(samples, rows) if any(samples) and not all(samples) else first.sample,
            first.preprocessed,
            any(with_values),
        )


@dataclass
class PolicyOutput:
    """A batch's actions and next state, with what went into the graph and came out of it."""

    manifest: Manifest
    actions: Array
    state: Array
    input_chunks: list[dict[str, Array]]
    graph_outputs: dict[str, Array]
    _extras: dict[str, Array] = field(default_factory=dict)

    @property
    def graph_inputs(self) -> dict[str, Array]:
        """What the pipeline made of the observations, with the memory and the mask."""
        return join_rows(self.input_chunks)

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
