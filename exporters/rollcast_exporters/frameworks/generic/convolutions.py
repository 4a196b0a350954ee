"""The strides and padding of convolutions, which a state dict does not record."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Literal, NamedTuple

from torch import nn

from rollcast.errors import InvalidInputError
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic.hints import NetworkHints
from rollcast_exporters.frameworks.generic.saved_layers import UnknownNetworkError
from rollcast_exporters.frameworks.generic.wiring import Chain
from rollcast_exporters.nn.layers import conv, same_margin
from rollcast_exporters.nn.weights import Weights

Padding = int | Literal["same"]
Size = tuple[int, ...]

_MAX_INFERRED = 6
_MAX_STRIDE = 5
_MAX_CANDIDATES = 4


class _Geometry(NamedTuple):
    kernel: Size
    stride: int
    padding: Padding

    def margins(self, size: Size) -> list[int]:
        """How many zeros each axis gains, on both sides together."""
        if self.padding != "same":
            return [2 * self.padding] * len(size)
        pairs = zip(size, self.kernel, strict=True)
        return [same_margin(length, kernel, self.stride) for length, kernel in pairs]

    def output(self, size: Size) -> Size:
        axes = zip(size, self.margins(size), self.kernel, strict=True)
        return tuple(max((n + margin - kernel) // self.stride + 1, 0) for n, margin, kernel in axes)


def convolutions(
    context: ExportContext, weights: Weights, hints: NetworkHints, chain: Chain, size: Size
) -> dict[str, nn.Module]:
    """The chain's convolutions by name, such that frames of `size` fill its first linear layer."""
    names = [layer.name for layer in chain if layer.kind == "conv"]
    if len(names) == len(chain):
        raise UnknownNetworkError("no linear layer follows its convolutions")
    kernels = [weights.shape(f"{name}.weight")[2:] for name in names]
    area = chain[len(names)].inputs // chain[len(names) - 1].outputs
    if all(name in hints.strides for name in names):
        found = [
            _Geometry(kernel, hints.strides[name], hints.paddings.get(name, 0))
            for name, kernel in zip(names, kernels, strict=True)
        ]
    else:
        found = _infer(context, kernels, size, area)
    if _area(found, size) != area:
        raise _shape_error(size)
    modules: dict[str, nn.Module] = {}
    for name, geometry in zip(names, found, strict=True):
        layer = conv(weights[f"{name}.weight"], weights.get(f"{name}.bias"), stride=geometry.stride)
        rows, columns = geometry.margins(size)
        zeros = nn.ZeroPad2d((columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
        modules[name] = nn.Sequential(zeros, layer) if rows or columns else layer
        size = geometry.output(size)
    return modules


def _infer(context: ExportContext, kernels: list[Size], size: Size, area: int) -> list[_Geometry]:
    """The geometries from the setting `strides`: 4,2,1, or 2:1,2:1 with padding after a colon."""
    usual = [_Geometry(kernel, max(kernel[0] // 2, 1), 0) for kernel in kernels]
    if "strides" in context.overrides or _area(usual, size) == area:
        text = context.assume("strides", _text(usual), "they are the usual ones, and they fit")
    elif fitting := _fitting(kernels, size, area):
        reason = "they give the size that the first linear layer takes, as pooling also might"
        text = context.choose("strides", [_text(each) for each in fitting], reason)
    else:
        raise _shape_error(size)
    parts = [part.partition(":") for part in text.split(",")]
    if len(parts) != len(kernels) or not all(
        stride.isdecimal() and int(stride) and (padding or "0").isdecimal()
        for stride, _, padding in parts
    ):
        raise InvalidInputError(
            f"--set strides takes {len(kernels)} strides, as in 4,2,1; or 2:1,2:1 with padding."
        )
    return [
        _Geometry(kernel, int(stride), int(padding or 0))
        for kernel, (stride, _, padding) in zip(kernels, parts, strict=True)
    ]


def _fitting(kernels: list[Size], size: Size, area: int) -> list[list[_Geometry]]:
    """The geometries that give `area`, likeliest first. Strides never grow from layer to layer."""
    if len(kernels) > _MAX_INFERRED:
        return []
    choices = [range(min(kernel[0], _MAX_STRIDE), 0, -1) for kernel in kernels]
    found = [
        geometry
        for strides in sorted(product(*choices), key=lambda each: (max(each), sum(each)))
        if list(strides) == sorted(strides, reverse=True)
        for padded in (False, True)
        for geometry in [
            [
                _Geometry(kernel, stride, padded * ((kernel[0] - 1) // 2))
                for kernel, stride in zip(kernels, strides, strict=True)
            ]
        ]
        if _area(geometry, size) == area
    ]
    return list({_text(each): each for each in found}.values())[:_MAX_CANDIDATES]


def _area(geometries: Sequence[_Geometry], size: Size) -> int:
    for geometry in geometries:
        size = geometry.output(size)
    return prod(size)


def _text(geometries: Sequence[_Geometry]) -> str:
    return ",".join(f"{each.stride}:{each.padding}".removesuffix(":0") for each in geometries)


def _shape_error(size: Size) -> UnknownNetworkError:
    return UnknownNetworkError(
        f"its convolutions do not turn frames of {size[0]} by {size[1]} into the size that its "
        "first linear layer takes; it may pool, or take other frames"
    )
