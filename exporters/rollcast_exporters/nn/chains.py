"""Networks in which any layer may be recurrent, and the critic may have a memory of its own."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn

from rollcast.policy.session import NEXT_STATE
from rollcast_client.types import OBSERVATION
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import Recurrent, Tensors
from rollcast_exporters.nn.networks import ActorCritic, DistributionalHead, QNetwork


class Chain(Recurrent):
    """Layers in order, of which any may be recurrent. Their states lie end to end."""

    def __init__(self, parts: Iterable[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)
        self._sizes: list[int] = [getattr(part, "state_size", 0) for part in self.parts]
        self.state_size = sum(self._sizes)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        states, start = [], 0
        for part, size in zip(self.parts, self._sizes, strict=True):
            if isinstance(part, Recurrent):
                x, own = part(x, state[:, start : start + size])
                states += [own] if size else []
                start += size
            else:
                x = part(x)
        return x, torch.cat(states, 1) if states else state


class ChainedActorCritic(ActorCritic):
    """An actor and a critic that may each have a memory.

    The critic follows the actor's body if that is `shared`, or else reads the observation itself.
    """

    def __init__(
        self,
        body: Chain,
        actor: nn.Module,
        critic: Chain | None = None,
        *,
        shared: bool = False,
        log_std: nn.Module | None = None,
        actor_gives: Literal["logits", "action"] = "logits",
    ) -> None:
        super().__init__(body, actor, critic, log_std=log_std, actor_gives=actor_gives)
        self._shared, self._split = shared, body.state_size
        self.state_size = body.state_size + (critic.state_size if critic else 0)

    def observation(self, inputs: Tensors) -> Tensor | Tensors:
        """What the first layers take."""
        return inputs[OBSERVATION].float()

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        observation = self.observation(inputs)
        state = torch.empty(1, 0) if state is None else state
        features, body_state = self.body(observation, state[:, : self._split])
        states, head = [body_state], self.actor(features)
        outputs: Tensors = {
            self.output: layers.bernoulli_as_pairs(head) if self.bernoulli else head
        }
        if self.log_std is not None:
            outputs["log_std"] = self.log_std(features).expand_as(head)
        if self.critic is not None:
            source = features if self._shared else observation
            outputs["value"], critic_state = self.critic(source, state[:, self._split :])
            states.append(critic_state)
        if self.state_size:
            outputs[NEXT_STATE] = torch.cat([each for each in states if each.shape[1]], 1)
        return outputs


class ChainedQNetwork(nn.Module):
    """A `QNetwork` whose body may have a memory."""

    def __init__(
        self,
        body: Chain,
        head: nn.Module,
        value_stream: nn.Module | None = None,
        atoms: DistributionalHead | None = None,
    ) -> None:
        super().__init__()
        self.body, self.state_size = body, body.state_size
        self.heads = QNetwork(nn.Identity(), head, value_stream, atoms=atoms)

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        features, state = self.body(inputs[OBSERVATION].float(), state)
        outputs: Tensors = self.heads({OBSERVATION: features}, None)
        return outputs if state is None else outputs | {NEXT_STATE: state}


def half(head: nn.Module, index: Literal[0, 1]) -> nn.Sequential:
    """The first or second half of what a head gives."""
    return nn.Sequential(head, layers.Lambda(lambda x: x.chunk(2, 1)[index]))


def output_width(head: nn.Module) -> int:
    """The outputs of a head's last linear layer."""
    return [part for part in head.modules() if isinstance(part, nn.Linear)][-1].out_features
