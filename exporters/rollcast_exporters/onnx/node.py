"""Putting one ONNX node into an exported graph.

This is `torch.onnx.ops.symbolic_multi_out`, which torch lacks before 2.8.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir
import torch
from onnxscript import evaluator, opset18
from torch import Tensor

# Torch names the node after the operator, so another name would change policies' versions.
_NAME = "rollcast::_symbolic_multi_out"
torch.library.define(
    _NAME, "(Tensor[] inputs, str node, str dtypes, SymInt[][] shapes) -> Tensor[]"
)
_OPERATOR = torch.ops.rollcast._symbolic_multi_out.default


def onnx_node(
    operator: str,
    inputs: Sequence[Tensor],
    attributes: Mapping[str, int | str],
    *,
    dtypes: Sequence[torch.dtype],
    shapes: Sequence[Sequence[int]],
    domain: str = "",
) -> list[Tensor]:
    """The outputs of an ONNX operator. It computes nothing, so call it only during an export."""
    names = " ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
    return list(_OPERATOR(inputs, json.dumps([domain, operator, attributes]), names, shapes))


def _blank_outputs(inputs: Any, node: str, dtypes: str, shapes: Any) -> list[Tensor]:
    outputs = zip(dtypes.split(), shapes, strict=True)
    return [torch.empty(shape, dtype=getattr(torch, name)) for name, shape in outputs]


def _translate(inputs: Any, node: str, dtypes: str, shapes: Any) -> Sequence[onnx_ir.Value]:
    domain, operator, attributes = json.loads(node)
    return _record(domain, operator, inputs, attributes, len(shapes))


def _batch_norm(*arguments: Any) -> Sequence[onnx_ir.Value]:
    x, scale, shift, mean, variance, _, epsilon = arguments
    defaults: Any = (1.0, 0.0)
    scale, shift = (
        opset18.Expand(opset18.CastLike(default, x), opset18.Shape(mean)) if each is None else each
        for each, default in zip((scale, shift), defaults, strict=True)
    )
    inputs = [x, scale, shift, mean, variance]
    return _record("", "BatchNormalization", inputs, {"epsilon": float(epsilon)}, 1)


def _record(
    domain: str, operator: str, inputs: Any, attributes: Any, outputs: int
) -> Sequence[onnx_ir.Value]:
    attributes = onnx_ir.convenience.convert_attributes(attributes)
    added = onnx_ir.Node(domain, operator, inputs, attributes, num_outputs=outputs)
    recorder: Any = evaluator.default()  # Torch's, which collects the graph's nodes.
    recorder.nodes.append(added)
    return added.outputs


torch.library.register_fake(_NAME, _blank_outputs)

TRANSLATIONS: dict[Any, Any] = {_OPERATOR: _translate}
"""For `torch.onnx.export`."""

if torch.__version__ < "2.7":  # It would give this node the three outputs of training.
    TRANSLATIONS[torch.ops.aten._native_batch_norm_legit_no_training.default] = _batch_norm
