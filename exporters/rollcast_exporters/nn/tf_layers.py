"""TensorFlow's layers in torch: kernels are HWIO, matrices [in, out], and images channels last."""

import re
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollcast_client.types import Array
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import Activation, Lambda, Recurrent, constant
from rollcast_exporters.nn.weights import Weights

_MATRICES = ("w", "W", "weights", "kernel")
_BIASES = ("b", "biases", "bias")
_DQN_STRIDES = {8: 4, 4: 2, 3: 1}

Pair = tuple[Array, Array]


def has_layer(weights: Weights, layer: str) -> bool:
    """Whether there is a matrix or kernel under a layer's name."""
    return any(f"{layer}/{leaf}" in weights for leaf in _MATRICES)


def weight_and_bias(weights: Weights, layer: str) -> Pair:
    """The two arrays of a layer, under any of the usual names."""
    if not has_layer(weights, layer):
        raise KeyError(layer)
    names = (f"{layer}/{leaf}" for leaf in (*_MATRICES, *_BIASES))
    matrix, bias = (weights[name] for name in names if name in weights)
    return matrix, bias


def indexed_layers(weights: Weights, stem: str) -> list[Pair]:
    """The layers called `stem`, `stem_1`, ... or `stem0`, `stem1`, ..., in order."""
    pattern = re.compile(rf"({re.escape(stem)}_?(\d*))/({'|'.join(_MATRICES)})")
    found = {int(m[2] or 0): m[1] for name in weights if (m := pattern.fullmatch(name))}
    return [weight_and_bias(weights, found[number]) for number in sorted(found)]


def layer_norms(weights: Weights) -> list[Pair]:
    """The shift and the scale of each layer norm, in order."""
    names = [f"LayerNorm{f'_{number}' if number else ''}" for number in range(len(weights))]
    return [(weights[f"{n}/beta"], weights[f"{n}/gamma"]) for n in names if f"{n}/beta" in weights]


def dense(matrix: Array, bias: Array) -> nn.Linear:
    """A dense layer."""
    return layers.linear(matrix.T, bias)


def read_dense(weights: Weights, layer: str) -> nn.Linear:
    """The dense layer that was saved under a name."""
    return dense(*weight_and_bias(weights, layer))


def conv(kernel: Array, bias: Array, *, stride: int = 1, same: bool = False) -> nn.Module:
    """A convolution, with VALID padding unless `same`."""
    layer = layers.conv(layers.outputs_first(kernel), bias, stride=stride)
    return nn.Sequential(same_padding(len(kernel), stride), layer) if same else layer


def layer_norm(shift: Array, scale: Array, epsilon: float = 1e-12) -> nn.LayerNorm:
    """A layer norm. The default epsilon is that of `tf.contrib`."""
    return layers.layer_norm(scale, shift, epsilon=epsilon)


def mlp(
    hidden: Sequence[Pair], activation: Activation, norms: Sequence[Pair] = ()
) -> nn.Sequential:
    """Dense layers, each followed by its layer norm, if they have them, and by the activation."""
    blocks = [nn.Sequential(dense(*layer)) for layer in hidden]
    for block, norm in zip(blocks, norms, strict=True) if norms else ():
        block.append(layer_norm(*norm))
    return layers.mlp(blocks, activation)


def convolutional(stages: Iterable[nn.Module], *, divisor: float = 255) -> nn.Sequential:
    """An image encoder of `stages`, flattened as TensorFlow does: height, width, then channel."""
    return nn.Sequential(
        Lambda(lambda x: x.float() / divisor),
        Lambda(lambda x: x.permute(0, 3, 1, 2)),
        *stages,
        Lambda(lambda x: x.permute(0, 2, 3, 1)),
        nn.Flatten(),
    )


def dqn_convolutions(
    kernels: Sequence[Pair], *, same: bool = False, divisor: float = 255
) -> nn.Sequential:
    """The Atari DQN's convolutions, or fewer of them. Their strides follow from their kernels."""
    stages = (conv(*each, stride=_DQN_STRIDES[len(each[0])], same=same) for each in kernels)
    return convolutional(layers.mlp(stages, nn.ReLU), divisor=divisor)


def nature_cnn(weights: Weights, stem: str, last: str, *, divisor: float = 255) -> nn.Sequential:
    """The convolutions that are numbered after `stem`, then the dense layer `last`."""
    convolutions = dqn_convolutions(indexed_layers(weights, stem), divisor=divisor)
    return convolutions.append(mlp([weight_and_bias(weights, last)], nn.ReLU))


def same_padding(kernel: int, stride: int, fill: float = 0) -> nn.Module:
    """TensorFlow's SAME padding, whose odd pixel goes to the bottom and the right."""

    def pad(x: Tensor) -> Tensor:
        totals = (layers.same_margin(size, kernel, stride) for size in x.shape[:1:-1])
        amounts = [amount for total in totals for amount in (total // 2, total - total // 2)]
        return functional.pad(x, amounts, value=fill)

    return Lambda(pad)


class Lstm(Recurrent):
    """One step of baselines' LSTM, whose state is the cell and then the hidden vector."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        """`arrays` is wx, wh, b; or with layer norm wx, gx, bx, wh, gh, bh, b, gc, bc."""
        super().__init__()
        norms: list[nn.Module] = [nn.Identity()] * 3
        if len(arrays) == 3:
            wx, wh, bias = arrays
        else:
            wx, gx, bx, wh, gh, bh, bias, gc, bc = arrays
            norms = [layer_norm(*each, 1e-5) for each in ((bx, gx), (bh, gh), (bc, gc))]
        self.wx, self.wh, self.bias = constant(wx), constant(wh), constant(bias)
        self.input_norm, self.hidden_norm, self.cell_norm = norms
        self.state_size = 2 * len(wh)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        cell, hidden = state.chunk(2, 1)
        gates = self.input_norm(x @ self.wx) + self.hidden_norm(hidden @ self.wh) + self.bias
        i, f, o, g = gates.chunk(4, 1)
        cell = torch.sigmoid(f) * cell + torch.sigmoid(i) * torch.tanh(g)
        hidden = torch.sigmoid(o) * torch.tanh(self.cell_norm(cell))
        return hidden, torch.cat([cell, hidden], 1)
