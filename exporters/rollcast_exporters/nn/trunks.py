"""An actor-critic in which the critic may have an encoder and a memory of its own."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from rollcast.policy.session import NEXT_STATE
from rollcast_exporters.nn.layers import Recurrent, Tensors

Parameters = Callable[[Tensor], Tensors]
"""Turns the actor's output into the named parameters of its distribution."""


class Trunk(nn.Module):
    """An encoder for each input, joined in order; then recurrent layers, and a decoder."""

    def __init__(
        self,
        encoders: Mapping[str, nn.Module],
        cells: Sequence[Recurrent] = (),
        decoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.names, self.encoders = list(encoders), nn.ModuleList(encoders.values())
        self.cells, self.decoder = nn.ModuleList(cells), decoder or nn.Identity()
        self.state_sizes = [cell.state_size for cell in cells]

    def forward(self, inputs: Tensors, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        pairs = zip(self.names, self.encoders, strict=True)
        features = torch.cat([encoder(inputs[name].float()) for name, encoder in pairs], 1)
        next_states = []
        for cell, state in zip(self.cells, states, strict=True):
            features, next_state = cell(features, state)
            next_states.append(next_state)
        return self.decoder(features), next_states


class TrunkActorCritic(nn.Module):
    """An actor on a trunk, and a critic on the same one or on `critic_trunk`."""

    def __init__(
        self,
        trunk: Trunk,
        actor: nn.Module,
        parameters: Parameters,
        critic: nn.Module | None = None,
        critic_trunk: Trunk | None = None,
    ) -> None:
        super().__init__()
        self.trunk, self.actor, self.name_outputs = trunk, actor, parameters
        self.critic, self.critic_trunk = critic, critic_trunk
        self.state_sizes = trunk.state_sizes + (critic_trunk.state_sizes if critic_trunk else [])
        self.state_size = sum(self.state_sizes)

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        states = () if state is None else state.split(self.state_sizes, 1)
        count = len(self.trunk.state_sizes)
        features, next_states = self.trunk(inputs, states[:count])
        outputs = self.name_outputs(self.actor(features))
        if self.critic_trunk:
            features, critic_states = self.critic_trunk(inputs, states[count:])
            next_states += critic_states
        if self.critic is not None:
            outputs["value"] = self.critic(features)
        if next_states:
            outputs[NEXT_STATE] = torch.cat(next_states, 1)
        return outputs


class AppendRow(nn.Module):
    """Appends learned numbers to every row, such as a log standard deviation to a mean."""

    def __init__(self, row: Tensor) -> None:
        super().__init__()
        self.row = nn.Buffer(row.reshape(1, -1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.row.expand_as(x)], 1)


def as_logits(output: Tensor) -> Tensors:
    """The `Parameters` of a categorical distribution."""
    return {"logits": output}


def as_gaussian(lowest: float, highest: float) -> Parameters:
    """The `Parameters` of a Gaussian: means, then log standard deviations within these bounds."""

    def parameters(output: Tensor) -> Tensors:
        mean, log_std = output.chunk(2, 1)
        return {"mean": mean, "log_std": log_std.clamp(lowest, highest)}

    return parameters
