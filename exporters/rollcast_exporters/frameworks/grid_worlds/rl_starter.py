"""rl-starter-files."""

import torch
from torch import Tensor, nn

from rollcast.policy.distributions import Categorical
from rollcast.policy.session import NEXT_STATE
from rollcast.policy.spaces import Box, Discrete
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.grid_worlds import IMAGE, grid_preprocessing, head, memory
from rollcast_exporters.frameworks.grid_worlds.language import TextEncoder
from rollcast_exporters.importer import ImportedPolicy, Importer
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import Tensors, Weights

_CONVOLUTIONS = ["image_conv.0", "image_conv.3", "image_conv.5"]


class Network(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.image = layers.mlp(
            (layers.conv(*layers.weight_and_bias(weights, n)) for n in _CONVOLUTIONS), nn.ReLU
        )
        self.image.insert(2, nn.MaxPool2d(2))
        self.memory = memory(weights)
        text_rnn = next(
            (n for n in ("text_rnn", "instr_rnn") if f"{n}.weight_ih_l0" in weights), None
        )
        self.text = TextEncoder(weights, text_rnn) if text_rnn else None
        self.actor, self.critic = head(weights, "actor"), head(weights, "critic")

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        features, outputs = self.image(inputs[IMAGE].float().permute(0, 3, 1, 2)).flatten(1), {}
        if self.memory:
            features, outputs[NEXT_STATE] = self.memory(features, state)
        if self.text:
            features = torch.cat([features, self.text(inputs["mission"])[1]], 1)
        return outputs | {"logits": self.actor(features), "value": self.critic(features)}


def _detect(checkpoint: Checkpoint) -> bool:
    weights = checkpoint.arrays
    return (
        layers.sequential_layers(weights, "image_conv") == _CONVOLUTIONS
        and "actor.2.weight" in weights
    )


def _read(context: ExportContext) -> ImportedPolicy:
    weights = context.checkpoint.arrays
    network = Network(weights)
    return ImportedPolicy(
        algorithm="A2C or PPO",
        network=network,
        observations=grid_preprocessing(
            context, Box.image(7, 7, 3), "mission" if network.text else None
        ),
        action_space=Discrete(n=len(weights["actor.2.weight"])),
        choice=Categorical(),
        default_mode="sample",
        state_size=network.memory.state_size if network.memory else 0,
    )


IMPORTER = Importer("rl-starter-files", _detect, _read)
