"""Torch layers made straight from saved arrays, so that their sizes come from the weights."""

import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rollcast.agents import Array

Weights = Mapping[str, Array]
Activation = Callable[[], nn.Module]


def tensor(array: Array) -> Tensor:
    return torch.from_numpy(np.array(array, np.float32, order="C"))


def constant(array: Array) -> nn.Parameter:
    return nn.Parameter(tensor(array), requires_grad=False)


def linear(weight: Array, bias: Array) -> nn.Linear:
    """`weight` is [out, in]."""
    outputs, inputs = weight.shape
    layer = nn.Linear(inputs, outputs, device="meta")
    layer.weight, layer.bias = constant(weight), constant(bias.reshape(outputs))
    return layer


def conv(weight: Array, bias: Array, *, stride: int = 1, padding: int = 0) -> nn.Conv2d:
    """`weight` is [out, in, height, width]."""
    outputs, inputs, height, width = weight.shape
    layer = nn.Conv2d(inputs, outputs, (height, width), stride, padding, device="meta")
    layer.weight, layer.bias = constant(weight), constant(bias.reshape(outputs))
    return layer


def pair(weights: Weights, layer: str) -> tuple[Array, Array]:
    return weights[f"{layer}.weight"], weights[f"{layer}.bias"]


def numbered(weights: Weights, prefix: str) -> list[str]:
    """The layers of a saved `nn.Sequential` that have a weight matrix or kernel, in order."""
    pattern = re.compile(rf"{re.escape(prefix)}\.(\d+)\.weight")
    found = (m for name in weights if (m := pattern.fullmatch(name)) and weights[name].ndim > 1)
    return [f"{prefix}.{index}" for index in sorted(int(match[1]) for match in found)]


def chain(layers: Iterable[nn.Module], activation: Activation) -> nn.Sequential:
    """The layers in order, each followed by the activation."""
    return nn.Sequential(*(part for layer in layers for part in (layer, activation())))


def nature_cnn(weights: Weights, layers: Iterable[str]) -> nn.Sequential:
    """The three convolutions and the dense layer of the Atari DQN, channels first."""
    *convolutions, dense = layers
    strided = zip(convolutions, (4, 2, 1), strict=True)
    return nn.Sequential(
        Divide(255),
        chain((conv(*pair(weights, name), stride=stride) for name, stride in strided), nn.ReLU),
        nn.Flatten(),
        chain([linear(*pair(weights, dense))], nn.ReLU),
    )


class Divide(nn.Module):
    def __init__(self, divisor: float) -> None:
        super().__init__()
        self.divisor = divisor

    def forward(self, x: Tensor) -> Tensor:
        return x.float() / self.divisor


class _Cell(nn.Module):
    """One step of a recurrent layer in plain operations, which export at any batch size."""

    def __init__(self, weights: Weights, prefix: str, layer: int = 0) -> None:
        """Reads torch's names, for a cell (`weight_ih`) or a sequence layer (`weight_ih_l0`)."""
        super().__init__()
        end = "" if f"{prefix}.weight_ih" in weights else f"_l{layer}"
        self.from_input, self.from_hidden = (
            linear(matrix, weights.get(f"{prefix}.bias_{side}{end}", np.zeros(len(matrix))))
            for side in ("ih", "hh")
            for matrix in [weights[f"{prefix}.weight_{side}{end}"]]
        )
        self.size = self.from_hidden.in_features


class GruCell(_Cell):
    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        x_reset, x_update, x_new = self.from_input(x).chunk(3, 1)
        h_reset, h_update, h_new = self.from_hidden(hidden).chunk(3, 1)
        candidate = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)
        return candidate + torch.sigmoid(x_update + h_update) * (hidden - candidate)


class LstmCell(_Cell):
    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        write, keep, candidate, read = (self.from_input(x) + self.from_hidden(hidden)).chunk(4, 1)
        cell = torch.sigmoid(keep) * cell + torch.sigmoid(write) * torch.tanh(candidate)
        return torch.sigmoid(read) * torch.tanh(cell), cell


def bernoulli_as_pairs(logits: Tensor) -> Tensor:
    """Each switch's logit as the two logits of a choice between off and on."""
    return functional.pad(logits.unsqueeze(-1), (1, 0)).flatten(1)
