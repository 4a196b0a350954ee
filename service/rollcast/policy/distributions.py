"""The distributions from which frameworks sample actions.

The greedy action comes from the graph itself.
"""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from math import prod
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from rollcast.policy.rng import CounterRng
from rollcast.policy.spaces import ActionSpace, Box, MultiDiscrete, branches
from rollcast.utils.model import FrozenModel
from rollcast_client.types import Array

Outputs = Mapping[str, Array]


class Deterministic(FrozenModel):
    """No randomness: a sample is the greedy action."""

    rule: Literal["deterministic"] = "deterministic"
    parameters: ClassVar[tuple[str, ...]] = ()

    def sample(self, outputs: Outputs, space: ActionSpace, rng: CounterRng) -> Array:
        return outputs["action"]


class Categorical(FrozenModel):
    """One categorical choice per branch. The logits of all branches lie end to end."""

    rule: Literal["softmax"] = "softmax"
    parameters: ClassVar[tuple[str, ...]] = ("logits",)

    def sample(self, outputs: Outputs, space: ActionSpace, rng: CounterRng) -> Array:
        return _like(outputs["action"], _gumbel_max(outputs["logits"], space, rng))

    def probabilities(self, outputs: Outputs, space: ActionSpace) -> Array:
        return np.hstack([np.exp(branch) for branch in self._log_softmax(outputs, space)])

    def log_probability(self, outputs: Outputs, space: ActionSpace, actions: Array) -> Array:
        rows, picks = np.arange(len(actions)), actions.reshape(len(actions), -1).T
        pairs = zip(self._log_softmax(outputs, space), picks, strict=True)
        return np.asarray(sum(branch[rows, pick] for branch, pick in pairs))

    @staticmethod
    def _log_softmax(outputs: Outputs, space: ActionSpace) -> list[Array]:
        logits = split_branches(outputs["logits"], space)
        shifted = [branch - branch.max(1, keepdims=True) for branch in logits]
        return [branch - np.log(np.exp(branch).sum(1, keepdims=True)) for branch in shifted]


class EpsilonGreedy(FrozenModel):
    """The greedy action, or with probability `epsilon` a uniform one."""

    rule: Literal["epsilon_greedy"] = "epsilon_greedy"
    epsilon: Annotated[float, Field(ge=0, le=1)]
    over: Literal["q_values", "logits"] = "q_values"

    @property
    def parameters(self) -> tuple[str, ...]:
        return (self.over,)

    def sample(self, outputs: Outputs, space: ActionSpace, rng: CounterRng) -> Array:
        explore, pick = rng.uniform(2).T
        random_action = (pick * outputs[self.over].shape[1]).astype(np.int64)
        return np.where(explore < self.epsilon, random_action, outputs["action"])

    def probabilities(self, outputs: Outputs, space: ActionSpace) -> Array:
        count = outputs[self.over].shape[1]
        is_greedy = np.arange(count) == outputs["action"][:, None]
        return np.asarray(self.epsilon / count + (1 - self.epsilon) * is_greedy, np.float32)

    def log_probability(self, outputs: Outputs, space: ActionSpace, actions: Array) -> Array:
        chosen = self.probabilities(outputs, space)[np.arange(len(actions)), actions]
        return np.asarray(np.log(chosen))


class Gaussian(FrozenModel):
    """A diagonal Gaussian, clipped to the action bounds or squashed into them by tanh."""

    rule: Literal["gaussian"] = "gaussian"
    squashed: bool = False
    parameters: ClassVar[tuple[str, ...]] = ("mean", "log_std")

    def sample(self, outputs: Outputs, space: ActionSpace, rng: CounterRng) -> Array:
        low, high = _flat_bounds(space)
        mean = outputs["mean"]
        drawn = mean + np.exp(outputs["log_std"]) * rng.normal(mean.shape[1])
        if self.squashed:
            drawn = low + (np.tanh(drawn) + 1) * (high - low) / 2
        return _like(outputs["action"], drawn.clip(low, high))

    def log_probability(self, outputs: Outputs, space: ActionSpace, actions: Array) -> Array:
        """The log density at the action returned; if squashed, in tanh's units of -1 to 1."""
        drawn, correction = actions.reshape(len(actions), -1).astype(float), 0.0
        if self.squashed:
            low, high = _flat_bounds(space)
            unit = (2 * (drawn - low) / (high - low) - 1).clip(-1 + 1e-7, 1 - 1e-7)
            drawn, correction = np.arctanh(unit), np.log(1 - unit**2 + 1e-6)
        deviations = (drawn - outputs["mean"]) / np.exp(outputs["log_std"])
        density = -(deviations**2) / 2 - outputs["log_std"] - np.log(2 * np.pi) / 2
        return np.asarray((density - correction).sum(1), np.float32)


class MoveAndSpeak(FrozenModel):
    """SocialAI's heads: a move, whose last choice is to stay; a switch to speak; and the words."""

    rule: Literal["move_and_speak"] = "move_and_speak"
    heads: MultiDiscrete
    parameters: ClassVar[tuple[str, ...]] = ("logits",)

    def sample(self, outputs: Outputs, space: ActionSpace, rng: CounterRng) -> Array:
        picks = _gumbel_max(outputs["logits"], self.heads, rng)
        move = np.where(picks[:, :1] == self.heads.nvec[0] - 1, np.nan, picks[:, :1])
        words = np.where(picks[:, 1:2] == 1, picks[:, 2:], np.nan)
        return _like(outputs["action"], np.hstack([move, words]))


class GraphSampled(FrozenModel):
    """A sample that the graph draws by itself, which no seed controls."""

    rule: Literal["in_graph"] = "in_graph"
    parameters: ClassVar[tuple[str, ...]] = ()

    def sample(self, outputs: Outputs, space: ActionSpace, rng: CounterRng) -> Array:
        return outputs.get("sampled_action", outputs["action"])


ActionDistribution = Annotated[
    Deterministic | Categorical | EpsilonGreedy | Gaussian | MoveAndSpeak | GraphSampled,
    Field(discriminator="rule"),
]


def parameter_width(space: ActionSpace) -> int:
    """How many logits, Q values or means describe one agent's distribution."""
    return prod(space.shape) if isinstance(space, Box) else sum(space.branches)


def split_branches(columns: Array, space: ActionSpace) -> list[Array]:
    """Split logits or a mask into one array per branch of a discrete action."""
    edges = accumulate(branches(space), initial=0)
    return [columns[:, start:end] for start, end in pairwise(edges)]


def _gumbel_max(logits: Array, space: ActionSpace, rng: CounterRng) -> Array:
    noisy = logits - np.log(-np.log(rng.uniform(logits.shape[1])))
    return np.column_stack([branch.argmax(1) for branch in split_branches(noisy, space)])


def _flat_bounds(space: ActionSpace) -> tuple[Array, Array]:
    assert isinstance(space, Box)  # The manifest refuses a Gaussian over any other space.
    low, high = space.bounds
    return low.ravel(), high.ravel()


def _like(greedy: Array, sampled: Array) -> Array:
    return sampled.reshape(greedy.shape).astype(greedy.dtype, copy=False)
