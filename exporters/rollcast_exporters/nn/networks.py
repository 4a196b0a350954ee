"""The two shapes that most frameworks' networks have, built from whatever layers they use."""

from typing import Literal

import torch
from torch import Tensor, nn

from rollcast.policy.session import NEXT_STATE
from rollcast_client.types import OBSERVATION, Array
from rollcast_exporters.nn.layers import Recurrent, Tensors, bernoulli_as_pairs, constant


class ActorCritic(nn.Module):
    """A body, perhaps a recurrent cell, then an actor and a critic.

    The actor gives logits; or a mean, if there is a `log_std`; or the action itself.
    """

    def __init__(
        self,
        body: nn.Module,
        actor: nn.Module,
        critic: nn.Module | None = None,
        *,
        cell: Recurrent | None = None,
        log_std: nn.Module | None = None,
        actor_gives: Literal["logits", "action"] = "logits",
    ) -> None:
        super().__init__()
        self.body, self.cell, self.actor, self.critic = body, cell, actor, critic
        self.log_std, self.state_size = log_std, cell.state_size if cell else 0
        self.output = "mean" if log_std else actor_gives
        self.bernoulli = False

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        features, outputs = self.body(inputs[OBSERVATION].float()), {}
        if self.cell:
            features, outputs[NEXT_STATE] = self.cell(features, state)
        head = self.actor(features)
        outputs[self.output] = bernoulli_as_pairs(head) if self.bernoulli else head
        if self.log_std:
            outputs["log_std"] = self.log_std(features).expand_as(head)
        if self.critic is not None:
            outputs["value"] = self.critic(features)
        return outputs


class QNetwork(nn.Module):
    """A body and a head that gives a value per action.

    With a `value_stream` it is dueling. With `atoms` each action has a distribution of returns.
    """

    def __init__(
        self,
        body: nn.Module,
        head: nn.Module,
        value_stream: nn.Module | None = None,
        *,
        atoms: "DistributionalHead | None" = None,
        also_as_logits: bool = False,
    ) -> None:
        super().__init__()
        # `baseline` is a tensor name in policy files, so renaming it would change their versions.
        self.body, self.head, self.baseline, self.atoms = body, head, value_stream, atoms
        self.outputs = ("q_values", "logits") if also_as_logits else ("q_values",)

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        features = self.body(inputs[OBSERVATION].float())
        q_values = self.head(features)
        if self.atoms:
            q_values = q_values.unflatten(1, (-1, self.atoms.count))
        if self.baseline is not None:
            value = self.baseline(features)
            advantages = q_values - q_values.mean(1, keepdim=True)
            q_values = advantages + value.view(-1, 1, *q_values.shape[2:])
        if self.atoms:
            q_values = self.atoms(q_values)
        return {name: q_values.clone() for name in self.outputs} | {"value": q_values.amax(1)}


class ActionGrid(nn.Module):
    """A network that chooses among discrete actions, each of which stands for a row of `grid`."""

    def __init__(self, network: nn.Module, grid: Array) -> None:
        super().__init__()
        self.network, self.grid = network, constant(grid)

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        outputs = self.network(inputs, state)
        scores = outputs.pop("q_values" if "q_values" in outputs else "logits")
        return {"action": self.grid[scores.argmax(1)], **outputs}


class DistributionalHead(nn.Module):
    """The mean of a distribution of returns: logits over `support`, or else quantiles."""

    def __init__(self, count: int, support: tuple[float, float] | None = None) -> None:
        super().__init__()
        self.count = count
        self.support = nn.Buffer(torch.linspace(*support, count)) if support else None

    def forward(self, atoms: Tensor) -> Tensor:
        return atoms.mean(2) if self.support is None else (atoms.softmax(2) * self.support).sum(2)
