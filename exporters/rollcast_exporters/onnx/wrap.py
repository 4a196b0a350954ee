"""Another program's ONNX graph as a torch layer.

Run, the layer asks ONNX Runtime about the original, one row at a time. Exported, it leaves one
placeholder node, which `splice` replaces with the graph. So whatever adapts a wrapped graph is
written in torch, and the export check compares the result with the original file.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, version_converter
from torch import nn

from rollcast.errors import InvalidInputError
from rollcast.policy.spaces import Box
from rollcast_exporters.nn.layers import Tensors
from rollcast_exporters.onnx.convert import OPSET

_DOMAIN, _PREFIX = "rollcast", "source/"
_RANDOM_OPERATORS = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")


class InputSpec(NamedTuple):
    """One of a graph's inputs: the space of one row, and where the batch axis is."""

    space: Box
    batch_axis: int = 0

    @property
    def size(self) -> int:
        return prod(self.space.shape)


def input_specs(model: onnx.ModelProto) -> dict[str, InputSpec]:
    """A graph's inputs by name, without its weights."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return {each.name: _input_spec(each) for each in model.graph.input if each.name not in weights}


def is_random(model: onnx.ModelProto, output: str) -> bool:
    """Whether an output depends on a random operator."""
    return any(node.op_type.startswith(_RANDOM_OPERATORS) for node in _ancestors(model, [output]))


class WrappedOnnx(nn.Module):
    """An ONNX graph as a layer. Missing inputs are zeros, and each output is [agents, elements]."""

    def __init__(self, model: onnx.ModelProto, outputs: Sequence[str]) -> None:
        super().__init__()
        self.inputs, self.outputs = input_specs(model), list(dict.fromkeys(outputs))
        self._model = _extract(model, self.outputs)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(self._model.SerializeToString(), options)
        blanks = {
            name: torch.from_numpy(spec.space.spec.example()) for name, spec in self.inputs.items()
        }
        self._examples = self._run_row(blanks)

    def width(self, output: str) -> int:
        return self._examples[output].numel()

    def forward(self, given: Tensors) -> Tensors:
        count = next(iter(given.values())).shape[0]
        inputs = {
            name: given[name].reshape(-1, *spec.space.shape).to(dtype)
            if name in given
            else torch.zeros(count, *spec.space.shape, dtype=dtype)
            for name, spec in self.inputs.items()
            for dtype in [getattr(torch, spec.space.dtype)]
        }
        if not torch.compiler.is_exporting():
            rows = [
                self._run_row({k: v[row : row + 1] for k, v in inputs.items()})
                for row in range(count)
            ]
            return {
                name: torch.stack([row[name].flatten() for row in rows]) for name in self.outputs
            }
        results = torch.onnx.ops.symbolic_multi_out(
            f"{_DOMAIN}::Foreign",
            list(self._oriented(inputs).values()),
            dtypes=[example.dtype for example in self._examples.values()],
            shapes=[(count, example.numel()) for example in self._examples.values()],
            version=1,
        )
        return dict(zip(self.outputs, results, strict=True))

    def splice(self, ours: onnx.ModelProto) -> onnx.ModelProto:
        """Put the wrapped graph in the place of its placeholder node."""
        opset = max(OPSET, _opset(self._model))
        ours, theirs = (
            m if _opset(m) == opset else version_converter.convert_version(m, opset)
            for m in (ours, self._model)
        )
        graph = onnx.compose.add_prefix_graph(theirs.graph, _PREFIX)
        nodes = list(ours.graph.node)
        position, placeholder = next(each for each in enumerate(nodes) if each[1].domain == _DOMAIN)
        entering = [
            helper.make_node("Identity", [outer], [_PREFIX + name])
            for outer, name in zip(placeholder.input, self.inputs, strict=True)
        ]
        leaving = []
        for outer, (name, example) in zip(placeholder.output, self._examples.items(), strict=True):
            shape = f"{_PREFIX}{name}/flat"
            graph.initializer.append(
                onnx.numpy_helper.from_array(np.array([-1, example.numel()]), shape)
            )
            leaving.append(helper.make_node("Reshape", [_PREFIX + name, shape], [outer]))
        nodes[position : position + 1] = [*entering, *graph.node, *leaving]
        ours.graph.ClearField("node")
        ours.graph.ClearField("value_info")
        ours.graph.node.extend(nodes)
        ours.graph.initializer.extend(graph.initializer)
        ours.functions.extend(theirs.functions)
        ours.ClearField("opset_import")
        ours.opset_import.extend(theirs.opset_import)
        ours.ir_version = max(ours.ir_version, theirs.ir_version)
        return ours

    def _oriented(self, inputs: Tensors) -> Tensors:
        return {name: x.movedim(0, self.inputs[name].batch_axis) for name, x in inputs.items()}

    def _run_row(self, inputs: Tensors) -> Tensors:
        feed = {name: x.contiguous().numpy() for name, x in self._oriented(inputs).items()}
        results = self._session.run(self.outputs, feed)
        return dict(zip(self.outputs, map(torch.from_numpy, results), strict=True))


def _input_spec(value: onnx.ValueInfoProto) -> InputSpec:
    tensor = value.type.tensor_type
    sizes = [dimension.dim_value for dimension in tensor.shape.dim]
    open_axes = [axis for axis, size in enumerate(sizes) if size <= 0] or [0]
    if len(open_axes) > 1 or sizes[open_axes[0] :][:1] > [1] or not sizes:
        raise InvalidInputError(
            f"The input {value.name!r} has shape {[size or 'any' for size in sizes]}. It needs one "
            "batch axis, of any size or of 1, and fixed sizes otherwise."
        )
    del sizes[open_axes[0]]
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return InputSpec(
        Box.image(*sizes) if dtype == "uint8" else Box(shape=tuple(sizes), dtype=dtype),
        open_axes[0],
    )


def _extract(model: onnx.ModelProto, outputs: Sequence[str]) -> onnx.ModelProto:
    """A copy that computes only `outputs`, which may be any of its values."""
    known = {name for node in model.graph.node for name in node.output}
    for name in outputs:
        if name not in known:
            declared = [each.name for each in model.graph.output]
            raise InvalidInputError(f"The graph has no output {name!r}. It has: {declared}.")
    cut = onnx.ModelProto.FromString(model.SerializeToString())
    nodes = _ancestors(model, outputs)
    inputs = [each for each in model.graph.input if each.name in input_specs(model)]
    for field in ("node", "input", "output", "value_info"):
        cut.graph.ClearField(field)
    cut.graph.node.extend(nodes)
    cut.graph.input.extend(inputs)
    cut.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    cut.ir_version = max(cut.ir_version, 4)  # Before that, weights had to be listed as inputs.
    return cut


def _ancestors(model: onnx.ModelProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on. A subgraph may use any value, so it keeps them all."""
    wanted, nodes, keep_all = set(outputs), [], False
    for node in reversed(model.graph.node):
        if keep_all or wanted & set(node.output):
            nodes.append(node)
            wanted |= set(node.input)
            keep_all |= any(attribute.HasField("g") for attribute in node.attribute)
    return nodes[::-1]


def _opset(model: onnx.ModelProto) -> int:
    return next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
