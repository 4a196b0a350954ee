"""rl-starter-files."""

import torch
from torch import Tensor, nn

from rollcast.policy.session import NEXT_STATE
from rollcast.policy.spaces import Box, Discrete
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.grid_worlds import (
    IMAGE,
    grid_preprocessing,
    read_head,
    read_memory,
)
from rollcast_exporters.frameworks.grid_worlds.language import TextEncoder
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import Tensors
from rollcast_exporters.nn.weights import Weights

_CONVOLUTIONS = ["image_conv.0", "image_conv.3", "image_conv.5"]


class Network(nn.Module):
    """The `ACModel` of rl-starter-files, with its optional memory and text encoder."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        convolutions = (layers.conv(*layers.weight_and_bias(weights, n)) for n in _CONVOLUTIONS)
        self.image = layers.mlp(convolutions, nn.ReLU)
        self.image.insert(2, nn.MaxPool2d(2))
        self.memory = read_memory(weights)
        self.state_size = self.memory.state_size if self.memory else 0
        readers = [name for name in ("text_rnn", "instr_rnn") if f"{name}.weight_ih_l0" in weights]
        self.text = TextEncoder(weights, readers[0]) if readers else None
        self.actor, self.critic = read_head(weights, "actor"), read_head(weights, "critic")

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        features, outputs = self.image(inputs[IMAGE].float().permute(0, 3, 1, 2)).flatten(1), {}
        if self.memory:
            features, outputs[NEXT_STATE] = self.memory(features, state)
        if self.text:
            features = torch.cat([features, self.text(inputs["mission"])[1]], 1)
        return outputs | {"logits": self.actor(features), "value": self.critic(features)}


def _detect(checkpoint: Checkpoint) -> bool:
    weights = checkpoint.state_dict
    return (
        layers.sequential_layers(weights, "image_conv") == _CONVOLUTIONS
        and "actor.2.weight" in weights
    )


def _read(context: ExportContext) -> ImportedPolicy:
    weights = context.state_dict
    network, space = Network(weights), Discrete(n=len(weights["actor.2.weight"]))
    text_key = "mission" if network.text else None
    observations = grid_preprocessing(context, Box.image(7, 7, 3), text_key)
    return build_policy("A2C or PPO", network, observations, mode="sample", action_space=space)


IMPORTER = Importer("rl-starter-files", _detect, _read)
