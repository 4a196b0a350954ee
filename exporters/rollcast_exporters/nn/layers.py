"""Torch layers made straight from saved arrays, so that their sizes come from the weights."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rollcast.errors import InvalidInputError
from rollcast_client.types import Array

Arrays = Mapping[str, Array]
Tensors = dict[str, Tensor]
Activation = Callable[[], nn.Module]

TORCH_ACTIVATIONS: dict[str, Activation] = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "sigmoid": nn.Sigmoid,
    "leaky_relu": nn.LeakyReLU,
    "celu": nn.CELU,
    "gelu": nn.GELU,
    "gelu_tanh": lambda: nn.GELU("tanh"),
    "silu": nn.SiLU,
    "swish": nn.SiLU,
    "mish": nn.Mish,
    "relu6": nn.ReLU6,
    "hardtanh": nn.Hardtanh,
    "hardswish": nn.Hardswish,
    "softplus": nn.Softplus,
    "softsign": nn.Softsign,
    "identity": nn.Identity,
}
ACTIVATIONS = TORCH_ACTIVATIONS | {"leaky_relu": lambda: nn.LeakyReLU(0.2)}
"""The same, with TensorFlow's slope for leaky_relu where torch has 0.01."""

_WITH_PARAMETER: dict[str, Callable[[float], nn.Module]] = {
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "celu": nn.CELU,
}


def activation_named(name: str, table: Mapping[str, Activation] = TORCH_ACTIVATIONS) -> Activation:
    """The activation with a name such as `relu`, or `leaky_relu:0.1` with its slope."""
    if name in table:
        return table[name]
    kind, _, parameter = name.partition(":")
    with suppress(KeyError, ValueError):
        if math.isfinite(number := float(parameter)):
            return partial(_WITH_PARAMETER[kind], number)
    raise InvalidInputError(
        f"There is no activation {name!r}. Use one of {', '.join(table)}, "
        "or give a slope as in leaky_relu:0.1."
    )


def tensor(array: Array) -> Tensor:
    """A float32 copy of an array."""
    return torch.from_numpy(np.array(array, np.float32, order="C"))


def state_dict(weights: Arrays) -> Tensors:
    """The arrays as tensors of their own types, or as float32 where NumPy lacks the type."""
    arrays = {name: np.array(weights[name]) for name in weights}
    return {
        name: tensor(array) if array.dtype.kind == "V" else torch.from_numpy(array)
        for name, array in arrays.items()
    }


def constant(array: Array) -> nn.Parameter:
    """An array as a parameter that is never trained."""
    return nn.Parameter(tensor(array), requires_grad=False)


def outputs_first(kernel: Array) -> Array:
    """A kernel of Keras or Flax, whose last axes are inputs and outputs, in torch's layout."""
    return np.moveaxis(kernel, (-1, -2), (0, 1)) if kernel.ndim > 1 else kernel


def linear(weight: Array, bias: Array | None = None) -> nn.Linear:
    """A linear layer, whose `weight` is [out, in]."""
    outputs, inputs = weight.shape
    layer = nn.Linear(inputs, outputs, device="meta")
    bias = np.zeros(outputs) if bias is None else bias
    layer.weight, layer.bias = constant(weight), constant(bias.reshape(outputs))
    return layer


def conv(weight: Array, bias: Array | None, *, stride: int = 1, padding: int = 0) -> nn.Conv2d:
    """A convolution, whose `weight` is [out, in, height, width]."""
    outputs, inputs, height, width = weight.shape
    layer = nn.Conv2d(inputs, outputs, (height, width), stride, padding, device="meta")
    bias = np.zeros(outputs) if bias is None else bias
    layer.weight, layer.bias = constant(weight), constant(bias.reshape(outputs))
    return layer


def same_margin(length: int, kernel: int, stride: int) -> int:
    """The padding that TensorFlow's SAME adds to an axis, on both sides together."""
    return max(kernel - (length % stride or stride), 0)


def batch_norm(*arrays: Array, epsilon: float, images: bool = True) -> nn.Module:
    """A batch norm of images or vectors, from its scale, shift, running mean and variance."""
    layer = (nn.BatchNorm2d if images else nn.BatchNorm1d)(len(arrays[0]), epsilon)
    layer.weight, layer.bias = constant(arrays[0]), constant(arrays[1])
    layer.running_mean, layer.running_var = tensor(arrays[2]), tensor(arrays[3])
    return layer.eval()


def layer_norm(scale: Array, shift: Array | None = None, *, epsilon: float = 1e-5) -> nn.LayerNorm:
    """A layer norm over as many of the last axes as `scale` has."""
    layer = nn.LayerNorm(list(scale.shape), epsilon, device="meta")
    shift = np.zeros(scale.shape) if shift is None else shift
    layer.weight, layer.bias = constant(scale), constant(shift.reshape(scale.shape))
    return layer


def prelu(slopes: Array) -> nn.PReLU:
    """A PReLU with one slope, or one for each feature."""
    layer = nn.PReLU(slopes.size)
    layer.weight = constant(slopes.ravel())
    return layer


def weight_and_bias(weights: Arrays, layer: str) -> tuple[Array, Array]:
    """The two arrays of a layer, under torch's names."""
    return weights[f"{layer}.weight"], weights[f"{layer}.bias"]


def sequential_layers(weights: Arrays, prefix: str) -> list[str]:
    """The layers of a saved `nn.Sequential` that have a weight matrix or kernel, in order."""
    pattern = re.compile(rf"{re.escape(prefix)}\.(\d+)\.weight")
    found = (
        m for name, each in weights.items() if (m := pattern.fullmatch(name)) and each.ndim > 1
    )
    return [f"{prefix}.{index}" for index in sorted(int(match[1]) for match in found)]


def read_linear(weights: Arrays, layer: str) -> nn.Linear:
    """The linear layer that was saved under a name, with or without a bias."""
    return linear(weights[f"{layer}.weight"], weights.get(f"{layer}.bias"))


def read_linears(weights: Arrays, prefix: str) -> list[nn.Linear]:
    """The linear layers of a saved `nn.Sequential`, in order."""
    return [read_linear(weights, name) for name in sequential_layers(weights, prefix)]


def mlp(layers: Iterable[nn.Module], activation: Activation) -> nn.Sequential:
    """The layers in order, each followed by the activation."""
    return nn.Sequential(*(part for layer in layers for part in (layer, activation())))


def mlp_with_head(layers: Sequence[nn.Module], activation: Activation) -> nn.Sequential:
    """The layers in order, with the activation between them but not after the last."""
    return mlp(layers[:-1], activation).append(layers[-1])


def nature_cnn(weights: Arrays, layers: Iterable[str]) -> nn.Sequential:
    """The three convolutions and the dense layer of the Atari DQN, channels first."""
    *convolutions, dense = layers
    strided = zip(convolutions, (4, 2, 1), strict=True)
    return nn.Sequential(
        Lambda(lambda x: x.float() / 255),
        mlp(
            (conv(*weight_and_bias(weights, name), stride=stride) for name, stride in strided),
            nn.ReLU,
        ),
        nn.Flatten(),
        mlp([read_linear(weights, dense)], nn.ReLU),
    )


class Lambda(nn.Module):
    """A function without weights, as a layer."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class Constant(nn.Module):
    """A layer that gives one row for any input, such as a fixed log standard deviation."""

    def __init__(self, array: Array) -> None:
        super().__init__()
        self.row = constant(array.reshape(1, -1))

    def forward(self, x: Tensor) -> Tensor:
        return self.row


class Affine(nn.Module):
    """A layer that multiplies by `scale`, and then adds `shift`."""

    def __init__(self, scale: Array | float, shift: Array | float = 0.0) -> None:
        super().__init__()
        self.scale, self.shift = constant(np.atleast_1d(scale)), constant(np.atleast_1d(shift))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift


def stretch(low: Array, high: Array) -> Affine:
    """The layer that maps -1 to `low` and 1 to `high`."""
    return Affine((high - low).ravel() / 2, (high + low).ravel() / 2)


class Squash(nn.Module):
    """A tanh layer whose range is stretched to run from `low` to `high`."""

    def __init__(self, low: Array, high: Array) -> None:
        super().__init__()
        self.low, self.half_range = constant(low.ravel()), constant((high - low).ravel() / 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.low + (torch.tanh(x) + 1) * self.half_range


class _Cell(nn.Module):
    """One step of a recurrent layer in plain operations, which export at any batch size."""

    def __init__(self, weights: Arrays, prefix: str, layer: int = 0) -> None:
        """Reads torch's names, for a cell (`weight_ih`) or a sequence layer (`weight_ih_l0`)."""
        super().__init__()
        end = "" if f"{prefix}.weight_ih" in weights else f"_l{layer}"
        self.from_input, self.from_hidden = (
            linear(matrix, weights.get(f"{prefix}.bias_{side}{end}", np.zeros(len(matrix))))
            for side in ("ih", "hh")
            for matrix in [weights[f"{prefix}.weight_{side}{end}"]]
        )
        self.state_size = self.from_hidden.in_features


class Recurrent(nn.Module):
    """A layer that maps an input and one flat state to an output and the next state."""

    state_size: int


class Gru(_Cell, Recurrent):
    """One step of a GRU."""

    def forward(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        x_reset, x_update, x_new = self.from_input(x).chunk(3, 1)
        h_reset, h_update, h_new = self.from_hidden(hidden).chunk(3, 1)
        candidate = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)
        hidden = candidate + torch.sigmoid(x_update + h_update) * (hidden - candidate)
        return hidden, hidden


class LstmCell(_Cell):
    """One step of an LSTM, with the hidden vector and the cell apart."""

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        i, f, g, o = (self.from_input(x) + self.from_hidden(hidden)).chunk(4, 1)
        cell = torch.sigmoid(f) * cell + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(cell), cell


class PackedLstm(Recurrent):
    """One step of an LSTM, whose state is the hidden vector and then the cell."""

    def __init__(self, weights: Arrays, prefix: str, layer: int = 0) -> None:
        super().__init__()
        self.cell = LstmCell(weights, prefix, layer)
        self.state_size = 2 * self.cell.state_size

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = self.cell(x, *state.chunk(2, 1))
        return hidden, torch.cat([hidden, cell], 1)


def read_rnn(weights: Arrays, prefix: str) -> list[Recurrent]:
    """Each layer of a saved `nn.LSTM` or `nn.GRU`. Empty if there is none."""
    cells: list[Recurrent] = []
    while (name := f"{prefix}.weight_hh_l{len(cells)}") in weights:
        rows, size = weights[name].shape
        if rows not in (3 * size, 4 * size):
            raise InvalidInputError(f"The recurrent layer {prefix} is neither an LSTM nor a GRU.")
        cells.append((Gru if rows == 3 * size else PackedLstm)(weights, prefix, len(cells)))
    return cells


def bernoulli_as_pairs(logits: Tensor) -> Tensor:
    """Each binary action's logit as the two logits of a choice between 0 and 1."""
    return functional.pad(logits.unsqueeze(-1), (1, 0)).flatten(1)
