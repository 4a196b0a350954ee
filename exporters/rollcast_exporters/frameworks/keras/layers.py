"""Keras's layers as torch modules. Tensors keep Keras's order of axes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rollcast_client.types import Array
from rollcast_exporters.frameworks.keras.config import Call
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import ACTIVATIONS, Affine, Lambda

INACTIVE = frozenset(
    {"Dropout", "SpatialDropout2D", "AlphaDropout", "GaussianDropout", "GaussianNoise"}
    | {"ActivityRegularization", "Identity"}
)
"""The layers that do nothing outside training."""

# By the names of layers, of Keras 3's operations and of TensorFlow's.
PRODUCTS = ("Multiply", "multiply", "Mul")
QUOTIENTS = ("Divide", "TrueDivide", "truediv", "divide", "RealDiv")
_ARITHMETIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = (
    dict.fromkeys(("Add", "add"), operator.add)
    | dict.fromkeys(("Subtract", "subtract"), operator.sub)
    | dict.fromkeys(PRODUCTS, operator.mul)
    | dict.fromkeys(QUOTIENTS, operator.truediv)
)
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {"Mean": torch.mean, "reduce_mean": torch.mean}
_REDUCTIONS |= {"Max": torch.amax, "reduce_max": torch.amax}
_OLD_MERGES = {"sum": "Add", "mul": "Multiply", "concat": "Concatenate"}


class Combine(nn.Module):
    """A function of several tensors, as a layer."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


@dataclass(frozen=True)
class LayerBuilder:
    """A builder of the module for one call, without the activation that `activation_of` names."""

    call: Call
    arrays: list[Array]
    shape: tuple[int, ...]
    """The shape of its first input, with the batch axis."""
    major_version: int
    flips_kernels: Callable[[], bool]
    """Whether the backend was Theano, which convolves where the others correlate."""

    def build(self) -> nn.Module:
        """Build the module. Every one of `arrays` must be used."""
        module = self._module()
        if self.arrays:
            raise self.call.refusal("has more variables than such a layer usually has")
        return module

    def activation(self, name: str) -> nn.Module:
        """The module of one of Keras's activations."""
        if name == "hard_sigmoid":
            slope = 0.2 if self.major_version < 3 else 1 / 6
            return Lambda(lambda x: (slope * x + 0.5).clamp(0, 1))
        own = {"softmax": nn.Softmax(-1), "log_softmax": nn.LogSoftmax(-1), "linear": nn.Identity()}
        own |= {"exponential": Lambda(torch.exp)}
        if name not in own and name.partition(":")[0] not in ACTIVATIONS:
            raise self.call.refusal(f"has the activation {name}, which is not supported")
        return own[name] if name in own else layers.activation_named(name, ACTIVATIONS)()

    def _module(self) -> nn.Module:
        kind, config = self.call.kind, self.call.config
        kind = _OLD_MERGES.get(str(config.get("mode")), kind) if kind == "Merge" else kind
        if kind in _ARITHMETIC:
            return self._arithmetic(_ARITHMETIC[kind])
        if kind in _REDUCTIONS and config.get("axis") not in (None, 0):
            reduction, keep = _REDUCTIONS[kind], bool(config.get("keepdims"))
            return Lambda(lambda x: reduction(x, config["axis"], keepdim=keep))
        match kind:
            case _ if kind in INACTIVE or kind in ("Activation", "Softmax"):
                return nn.Identity()
            case "Dense":
                return layers.linear(self._next().T, self._next_if("use_bias"))
            case "Conv2D":
                return self._convolution()
            case "MaxPooling2D" | "AveragePooling2D":
                return self._pooling()
            case "GlobalAveragePooling2D" | "GlobalMaxPooling2D":
                reduction = torch.mean if "Average" in kind else torch.amax
                axes = (2, 3) if self._channels_first else (1, 2)
                return Lambda(lambda x: reduction(x, axes, keepdim=bool(config.get("keepdims"))))
            case "Flatten" if self._channels_first:
                return Lambda(lambda x: x.movedim(1, -1).flatten(1))
            case "Flatten":
                return nn.Flatten()
            case "Reshape" if "target_shape" in config:
                return Lambda(lambda x: x.reshape(x.shape[0], *config["target_shape"]))
            case "Permute":
                return Lambda(lambda x: x.permute(0, *config["dims"]))
            case "Concatenate":
                axis = config["axis" if "axis" in config else "concat_axis"]
                return Combine(lambda *inputs: torch.cat(inputs, axis))
            case "Average" if len(self.call.inputs) > 1:
                return Combine(lambda *inputs: torch.stack(inputs).mean(0))
            case "Rescaling":
                return Affine(np.array(config["scale"]), np.array(config["offset"]))
            case "Normalization":
                return self._normalization()
            case "BatchNormalization" if not config.get("mode"):
                return self._batch_norm()
            case "LayerNormalization" if not config.get("rms_scaling"):
                return self._layer_norm()
            case "LeakyReLU":
                return nn.LeakyReLU(config["alpha" if "alpha" in config else "negative_slope"])
            case "ELU":
                return nn.ELU(config["alpha"])
            case "ReLU" if not config.get("threshold"):
                top, slope = config.get("max_value"), config.get("negative_slope", 0.0)
                return Lambda(lambda x: functional.leaky_relu(x, slope).clamp(max=top or inf))
            case "PReLU":
                slopes = layers.tensor(self._next())
                return Lambda(lambda x: torch.where(x > 0, x, slopes * x))
            case "LSTM" | "GRU":
                return self._recurrent()
        raise self.call.refusal("is of a kind, or has options, that Rollcast cannot rebuild")

    @property
    def _channels_first(self) -> bool:
        return self.call.config.get("data_format") == "channels_first"

    def _next(self) -> Array:
        if not self.arrays:
            raise self.call.refusal("lacks some of its variables in this file")
        return self.arrays.pop(0)

    def _next_if(self, option: str) -> Array | None:
        return self._next() if self.call.config.get(option, True) else None

    def _arithmetic(self, operation: Callable[[Tensor, Tensor], Tensor]) -> nn.Module:
        arguments = self.call.arguments
        if len(arguments) < 2:
            raise self.call.refusal("has operands that Rollcast cannot find")
        constants = [None if isinstance(each, Call) else layers.tensor(each) for each in arguments]

        def apply(*inputs: Tensor) -> Tensor:
            rest = list(inputs)
            return reduce(operation, [rest.pop(0) if each is None else each for each in constants])

        return Combine(apply)

    def _convolution(self) -> nn.Module:
        config, kernel = self.call.config, self._next()
        if config.get("groups", 1) != 1 or set(config.get("dilation_rate", [1])) != {1}:
            raise self.call.refusal("is grouped or dilated")
        if config.get("dim_ordering") != "th":
            kernel = layers.outputs_first(kernel)
        kernel = kernel[..., ::-1, ::-1] if self.flips_kernels() else kernel
        layer = layers.conv(kernel, self._next_if("use_bias"))
        layer.stride = tuple(config["strides"])
        return self._over_windows(layer, kernel.shape[2:], layer.stride, 0.0)

    def _pooling(self) -> nn.Module:
        config = self.call.config
        size = tuple(config["pool_size"])
        strides = tuple(config.get("strides") or size)
        if self.call.kind == "MaxPooling2D":
            lowest = float(np.finfo(np.float32).min)
            return self._over_windows(nn.MaxPool2d(size, strides), size, strides, lowest)
        if any(self._padding(size, strides)):
            raise self.call.refusal("averages over padding")
        return self._over_windows(nn.AvgPool2d(size, strides), size, strides, 0.0)

    def _padding(self, size: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
        """The left, right, top and bottom padding. Where "same" is uneven, the end gets more."""
        mode = self.call.config["padding"]
        if mode not in ("valid", "same"):
            raise self.call.refusal(f"has the padding {mode!r}")
        lengths = self.shape[2:] if self._channels_first else self.shape[1:3]
        down, across = (
            layers.same_margin(length, window, stride) if mode == "same" else 0
            for length, window, stride in zip(lengths, size, strides, strict=True)
        )
        return across // 2, across - across // 2, down // 2, down - down // 2

    def _over_windows(
        self, layer: nn.Module, size: Sequence[int], strides: Sequence[int], fill: float
    ) -> nn.Module:
        if any(padding := self._padding(size, strides)):
            layer = nn.Sequential(Lambda(partial(functional.pad, pad=padding, value=fill)), layer)
        if self._channels_first:
            return layer
        to_first, to_last = Lambda(lambda x: x.movedim(3, 1)), Lambda(lambda x: x.movedim(1, 3))
        return nn.Sequential(to_first, layer, to_last)

    def _axes(self) -> list[int]:
        axis = self.call.config.get("axis")
        return sorted(int(each) % len(self.shape) for each in np.ravel(axis if axis else []))

    def _along_axes(self, values: Any) -> Array:
        """Values for each position on the layer's axes, shaped to broadcast over the others."""
        axes = self._axes()
        shape = [size if axis in axes else 1 for axis, size in enumerate(self.shape)]
        array = np.asarray(values, float)
        return array.reshape(shape) if array.size > 1 else array.reshape(())

    def _scale_and_shift(self) -> tuple[Array, Array]:
        scale, shift = self._next_if("scale"), self._next_if("center")
        return (
            self._along_axes(1 if scale is None else scale),
            self._along_axes(0 if shift is None else shift),
        )

    def _normalization(self) -> nn.Module:
        config = self.call.config
        given = [config.get("mean"), config.get("variance")]
        if given[0] is None:
            *given, _count = self._next(), self._next(), self._next()
        mean, variance = (
            self._along_axes(each["config"]["value"] if isinstance(each, dict) else each)
            for each in given
        )
        deviation = np.maximum(np.sqrt(variance), 1e-7)
        if config.get("invert"):
            return Affine(deviation, mean)
        return nn.Sequential(Affine(1, -mean), Affine(1 / deviation))

    def _batch_norm(self) -> nn.Module:
        scale, shift = self._scale_and_shift()
        mean, variance = self._along_axes(self._next()), self._along_axes(self._next())
        deviation = np.sqrt(variance + self.call.config["epsilon"])
        return nn.Sequential(Affine(1, -mean), Affine(scale / deviation, shift))

    def _layer_norm(self) -> nn.Module:
        axes, epsilon = self._axes(), self.call.config["epsilon"]

        def standardize(x: Tensor) -> Tensor:
            centred = x - x.mean(axes, keepdim=True)
            return centred / torch.sqrt(centred.square().mean(axes, keepdim=True) + epsilon)

        return nn.Sequential(Lambda(standardize), Affine(*self._scale_and_shift()))

    def _recurrent(self) -> nn.Module:
        config = self.call.config
        options = ("stateful", "return_state", "go_backwards", "time_major", "inner_activation")
        if option := next((each for each in options if config.get(each)), None):
            raise self.call.refusal(f"has the option {option}, which is not supported")
        kernel, recurrent, bias = self._next(), self._next(), self._next_if("use_bias")
        biases = [None, None] if bias is None else list(bias) if bias.ndim == 2 else [bias, None]
        return _Unrolled(
            self.call,
            layers.linear(kernel.T, biases[0]),
            layers.linear(recurrent.T, biases[1]),
            self.activation(_activation_name(config["activation"])),
            self.activation(_activation_name(config["recurrent_activation"])),
        )


def activation_of(call: Call) -> str:
    """The name of the activation that ends a layer."""
    if call.kind == "Softmax":
        if call.config.get("axis", -1) not in (-1, [-1]):
            raise call.refusal("is not over the last axis")
        return "softmax"
    if call.kind in ("Dense", "Conv2D", "Activation"):
        return _activation_name(call.config["activation"])
    return "linear"


def _activation_name(saved: Any) -> str:
    """A name, or a layer that was given as an activation. Anything else gets no known name."""
    match saved:
        case str():
            return saved
        case {"class_name": "function", "config": str(name), "module": str(module)}:
            return name if module.startswith("keras") else f"{module}.{name}"
        case {"class_name": "LeakyReLU", "config": {"alpha": slope} | {"negative_slope": slope}}:
            return f"leaky_relu:{slope}"
    return f"<{saved['class_name']}>"


class _Unrolled(nn.Module):
    """An LSTM or a GRU over a window of observations, starting from a blank state each time."""

    def __init__(
        self,
        call: Call,
        from_input: nn.Linear,
        from_hidden: nn.Linear,
        activation: nn.Module,
        gate: nn.Module,
    ) -> None:
        super().__init__()
        self.from_input, self.from_hidden = from_input, from_hidden
        self.activation, self.gate, self.call = activation, gate, call

    def forward(self, x: Tensor) -> Tensor:
        hidden = cell = x.new_zeros(x.shape[0], self.from_hidden.in_features)
        outputs = []
        for step in self.from_input(x).unbind(1):
            if self.call.kind == "LSTM":
                i, f, g, o = (step + self.from_hidden(hidden)).chunk(4, 1)
                cell = self.gate(f) * cell + self.gate(i) * self.activation(g)
                hidden = self.gate(o) * self.activation(cell)
            else:
                hidden = self._gru(step, hidden)
            outputs.append(hidden)
        return torch.stack(outputs, 1) if self.call.config["return_sequences"] else hidden

    def _gru(self, step: Tensor, hidden: Tensor) -> Tensor:
        x_update, x_reset, x_new = step.chunk(3, 1)
        h_update, h_reset, h_new = self.from_hidden(hidden).chunk(3, 1)
        update, reset = self.gate(x_update + h_update), self.gate(x_reset + h_reset)
        if self.call.config.get("reset_after"):
            h_new = reset * h_new
        else:
            h_new = self.from_hidden(reset * hidden).chunk(3, 1)[2]
        return torch.lerp(self.activation(x_new + h_new), hidden, update)
