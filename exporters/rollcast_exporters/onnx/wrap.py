"""Another program's ONNX graph as a torch layer.

When it is called, the layer runs the original in ONNX Runtime, one row at a time. When it is
exported, it leaves one placeholder node, which `splice` replaces with the graph. So whatever adapts
a wrapped graph is written in torch, and the export is checked against the original file.
A graph that is right only for a batch of one is spliced inside a Scan over the rows.
"""

from collections.abc import Mapping, Sequence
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
from rollcast_exporters.onnx.node import onnx_node

_DOMAIN, _PREFIX = "rollcast", "source/"
_PROBE_ROWS = 7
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
        for each in self._model.graph.input:
            each.type.tensor_type.shape.dim[self.inputs[each.name].batch_axis].dim_param = "batch"
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(self._model.SerializeToString(), options)
        blanks = {
            name: torch.from_numpy(spec.space.spec.example()) for name, spec in self.inputs.items()
        }
        self._examples = self._run(blanks)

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
        if not torch.compiler.is_compiling():
            return self._run_rows(inputs)
        results = onnx_node(
            "Foreign",
            list(inputs.values()),
            {},
            dtypes=[example.dtype for example in self._examples.values()],
            shapes=[(count, example.numel()) for example in self._examples.values()],
            domain=_DOMAIN,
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
        if (batch_axes := self._find_batch_axes()) is None:
            running = self._row_by_row(graph, placeholder.input)
        else:
            running = self._batched(graph, placeholder.input, batch_axes)
        leaving = []
        for outer, (name, example) in zip(placeholder.output, self._examples.items(), strict=True):
            shape = f"{_PREFIX}{name}/flat"
            graph.initializer.append(
                onnx.numpy_helper.from_array(np.array([-1, example.numel()]), shape)
            )
            leaving.append(helper.make_node("Reshape", [_rows(name), shape], [outer]))
        nodes[position : position + 1] = [*running, *leaving]
        ours.graph.ClearField("node")
        ours.graph.ClearField("value_info")
        ours.graph.node.extend(nodes)
        ours.graph.initializer.extend(graph.initializer)
        ours.functions.extend(theirs.functions)
        ours.ClearField("opset_import")
        ours.opset_import.extend(theirs.opset_import)
        ours.ir_version = max(ours.ir_version, theirs.ir_version)
        return ours

    def _batched(
        self, graph: onnx.GraphProto, inputs: Sequence[str], batch_axes: Mapping[str, int]
    ) -> list[onnx.NodeProto]:
        """Nodes that run `graph` once for all rows, and put each output's batch axis first."""
        entering = [
            _move_axis(outer, _PREFIX + name, len(spec.space.shape) + 1, 0, spec.batch_axis)
            for outer, (name, spec) in zip(inputs, self.inputs.items(), strict=True)
        ]
        leaving = [
            _move_axis(_PREFIX + name, _rows(name), example.ndim, batch_axes[name], 0)
            for name, example in self._examples.items()
        ]
        return [*entering, *graph.node, *leaving]

    def _row_by_row(self, graph: onnx.GraphProto, inputs: Sequence[str]) -> list[onnx.NodeProto]:
        """A node that runs `graph` for one row at a time. Servers refuse Loop, but allow Scan."""
        rows, entering = [], []
        for name, spec in self.inputs.items():
            row, axis = f"{_PREFIX}{name}/row", f"{_PREFIX}{name}/axis"
            element_type = helper.np_dtype_to_tensor_dtype(np.dtype(spec.space.dtype))
            rows.append(helper.make_tensor_value_info(row, element_type, None))
            entering += [
                helper.make_node("Constant", [], [axis], value_ints=[spec.batch_axis]),
                helper.make_node("Unsqueeze", [row, axis], [_PREFIX + name]),
            ]
        results = [
            helper.make_tensor_value_info(
                _PREFIX + name, helper.np_dtype_to_tensor_dtype(example.numpy().dtype), None
            )
            for name, example in self._examples.items()
        ]
        body = helper.make_graph([*entering, *graph.node], "row", rows, results)
        outputs = list(map(_rows, self.outputs))
        return [helper.make_node("Scan", inputs, outputs, body=body, num_scan_inputs=len(rows))]

    def _find_batch_axes(self) -> dict[str, int] | None:
        """Each output's batch axis; None if a batch does not give what its rows give alone."""
        random = np.random.default_rng(0)
        inputs = {
            name: torch.from_numpy(
                random.uniform(0, 2, (_PROBE_ROWS, *spec.space.shape)).astype(spec.space.dtype)
            )
            for name, spec in self.inputs.items()
        }
        try:
            alone, together = self._run_rows(inputs), self._run(inputs)
        except Exception:  # ONNX Runtime's errors have no base class of their own.
            return None
        axes = {}
        for name, batch in together.items():
            sizes = zip(batch.shape, self._examples[name].shape, strict=False)
            axes[name] = next((axis for axis, (a, b) in enumerate(sizes) if a != b), 0)
            if batch.numel() != alone[name].numel():
                return None
            rows = batch.movedim(axes[name], 0).reshape(alone[name].shape).double()
            is_same = torch.allclose(rows, alone[name].double(), 1e-3, 1e-5, equal_nan=True)
            if not (is_same or is_random(self._model, name)):
                return None
        return axes

    def _run_rows(self, inputs: Tensors) -> Tensors:
        count = len(next(iter(inputs.values())))
        rows = [self._run({k: v[row : row + 1] for k, v in inputs.items()}) for row in range(count)]
        return {name: torch.stack([row[name].flatten() for row in rows]) for name in self.outputs}

    def _oriented(self, inputs: Tensors) -> Tensors:
        return {name: x.movedim(0, self.inputs[name].batch_axis) for name, x in inputs.items()}

    def _run(self, inputs: Tensors) -> Tensors:
        feed = {name: x.contiguous().numpy() for name, x in self._oriented(inputs).items()}
        results = self._session.run(self.outputs, feed)
        return dict(zip(self.outputs, map(torch.from_numpy, results), strict=True))


def _rows(output: str) -> str:
    return f"{_PREFIX}{output}/rows"


def _move_axis(source: str, result: str, rank: int, old: int, new: int) -> onnx.NodeProto:
    if old == new:
        return helper.make_node("Identity", [source], [result])
    order = list(range(rank))
    order.insert(new, order.pop(old))
    return helper.make_node("Transpose", [source], [result], perm=order)


def _input_spec(value: onnx.ValueInfoProto) -> InputSpec:
    tensor = value.type.tensor_type
    sizes = [dimension.dim_value for dimension in tensor.shape.dim]
    open_axes = [axis for axis, size in enumerate(sizes) if size <= 0]
    open_axes = open_axes or [axis for axis, size in enumerate(sizes[:2]) if size == 1][:1]
    if len(open_axes) != 1:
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
    extracted = onnx.ModelProto.FromString(model.SerializeToString())
    nodes = _ancestors(model, outputs)
    inputs = [each for each in model.graph.input if each.name in input_specs(model)]
    for field in ("node", "input", "output", "value_info"):
        extracted.graph.ClearField(field)
    extracted.graph.node.extend(nodes)
    extracted.graph.input.extend(inputs)
    extracted.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    extracted.ir_version = max(
        extracted.ir_version, 4
    )  # Before that, weights had to be listed as inputs.
    return extracted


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
