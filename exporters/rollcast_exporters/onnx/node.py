"""Putting one ONNX node into an exported graph.

This is `torch.onnx.ops.symbolic_multi_out`, which torch lacks before 2.8.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir
import torch
from onnxscript import evaluator
from torch import Tensor

# Torch names the node after the operator, so another name would change policies' versions.
_NAME = "rollcast::_symbolic_multi_out"
torch.library.define(
    _NAME, "(Tensor[] inputs, str node, ScalarType[] dtypes, SymInt[][] shapes) -> Tensor[]"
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
    return list(_OPERATOR(inputs, json.dumps([domain, operator, attributes]), dtypes, shapes))


@torch.library.register_fake(_NAME)
def _blank_outputs(inputs: Any, node: str, dtypes: Any, shapes: Any) -> list[Tensor]:
    return [torch.empty(shape, dtype=dtype) for dtype, shape in zip(dtypes, shapes, strict=True)]


def _translate(inputs: Any, node: str, dtypes: Any, shapes: Any) -> Sequence[onnx_ir.Value]:
    domain, operator, attributes = json.loads(node)
    attributes = onnx_ir.convenience.convert_attributes(attributes)
    added = onnx_ir.Node(domain, operator, inputs, attributes, num_outputs=len(dtypes))
    recorder: Any = evaluator.default()  # Torch's, which collects the graph's nodes.
    recorder.nodes.append(added)
    return added.outputs


TRANSLATIONS: dict[Any, Any] = {_OPERATOR: _translate}
"""For `torch.onnx.export`."""
