"""TorchScript files. They are code, so they are loaded only with --allow-torchscript."""

import io
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from rollcast.errors import InvalidInputError, format_error
from rollcast_client.files import read_file
from rollcast_client.types import OBSERVATION
from rollcast_exporters.checkpoint import TORCHSCRIPT
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.whole_model import (
    Head,
    output_number,
    whole_model_policy,
    with_pixel_scale,
)
from rollcast_exporters.importer import ImportedPolicy, Importer
from rollcast_exporters.onnx.convert import OPSET
from rollcast_exporters.onnx.wrap import WrappedOnnx, is_random
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ImageInput, TrainingSetup, VectorInput

_ACTIVATIONS = {"Softmax": "softmax", "LogSoftmax": "log_softmax"}
_ACTIVATIONS |= {"Tanh": "tanh", "Sigmoid": "sigmoid"}


class Scripted(nn.Module):
    """A TorchScript module as a layer. It runs the original row by row, and exports its graph."""

    def __init__(self, module: Any, graph: WrappedOnnx) -> None:
        super().__init__()
        self.graph = graph
        self._run = partial(_outputs, module)  # torch.export takes no scripted submodule.

    def forward(self, x: Tensor) -> list[Tensor]:
        if torch.compiler.is_compiling():
            return list(self.graph({OBSERVATION: x}).values())
        rows = [self._run(row) for row in x.split(1)]
        return [torch.stack([row[name].flatten() for row in rows]) for name in self.graph.outputs]


def _read(context: ExportContext) -> ImportedPolicy:
    with warnings.catch_warnings(action="ignore"):  # Torch calls all of TorchScript deprecated.
        data = io.BytesIO(read_file(context.checkpoint.path))
        module = torch.jit.load(data, map_location="cpu").eval()
    context.weights.ignore()  # Torch has loaded them itself.
    observations = infer_preprocessing(context, TrainingSetup(_network_input(module)))
    example = torch.ones(1, *observations.input_specs()[OBSERVATION].shape)
    outputs = _outputs(module, example)
    names = list(outputs)
    deciding = names[output_number(context, "action_output", names, names[0]) or 0]
    value = output_number(context, "value_output", names, "none")
    kept = [deciding] if value is None else [deciding, names[value]]
    if others := [name for name in names if name not in kept]:
        context.note(f"The module's outputs {', '.join(others)} are left out, and never sampled.")

    repeats = torch.equal(outputs[deciding], _outputs(module, example)[deciding])
    if not repeats or is_random(model := _to_onnx(module, example, names), deciding):
        raise InvalidInputError(
            f"{context.checkpoint} samples, or keeps a memory between calls, so no export could "
            "be checked against it. Save a deterministic module that has no memory, or write it "
            "in torch and give --module."
        )
    last = next(node.op_type for node in model.graph.node if deciding in node.output)
    head = Head(
        width=outputs[deciding].numel(),
        activation=_ACTIVATIONS.get(last, "linear"),
        is_index=not outputs[deciding].is_floating_point(),
        is_scaled=last in ("Mul", "Clip"),
        has_spread=any(outputs[name].shape == outputs[deciding].shape for name in others),
        has_value=value is not None,
    )
    graph = WrappedOnnx(model, kept)
    scripted = with_pixel_scale(context, Scripted(module, graph), observations)
    imported = whole_model_policy(context, "TorchScript module", scripted, head, observations)
    return replace(imported, finish=graph.splice, compared_with="original_file")


def _outputs(module: Any, x: Tensor) -> dict[str, Tensor]:
    """The module's outputs, as output_0, output_1 and so on."""
    try:
        with torch.no_grad():
            result = module(x)
    except (RuntimeError, torch.jit.Error) as error:
        raise InvalidInputError(
            f"The TorchScript module cannot take one input of shape {list(x.shape)}: "
            f"{str(error).strip().splitlines()[-1]}"
        ) from error
    results = list(result) if isinstance(result, tuple | list) else [result]
    if not all(isinstance(each, Tensor) for each in results):
        raise InvalidInputError("The TorchScript module must return a tensor, or a tuple of them.")
    return {f"output_{number}": each.clone() for number, each in enumerate(results)}


def _network_input(module: Any) -> ImageInput | VectorInput | None:
    """What its first convolution takes, or the first width of a layer on which it runs."""
    shapes = [parameter.shape for parameter in module.parameters()]
    if kernel := next((shape for shape in shapes if len(shape) == 4), None):
        return ImageInput(kernel[1], "first")
    widths = list(dict.fromkeys(shape[1] for shape in shapes if len(shape) == 2))
    for width in widths:
        with suppress(InvalidInputError):
            _outputs(module, torch.zeros(1, width))
            return VectorInput(width)
    return VectorInput(widths[0]) if widths else None


def _to_onnx(module: Any, example: Tensor, names: list[str]) -> onnx.ModelProto:
    """Only torch's older exporter takes TorchScript."""
    file: Any = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                (example,),
                file,
                dynamo=False,
                opset_version=OPSET,
                input_names=[OBSERVATION],
                output_names=names,
                dynamic_axes={OBSERVATION: [0]},
            )
    except (RuntimeError, torch.onnx.OnnxExporterError) as error:
        raise InvalidInputError(
            f"Torch cannot turn this TorchScript module into ONNX: {format_error(error)}"
        ) from error
    return onnx.load_from_string(file.getvalue())


IMPORTER = Importer(
    "torchscript", lambda each: each.container == TORCHSCRIPT, _read, runs_code=True
)
