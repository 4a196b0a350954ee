"""An ONNX file that already exists: Unity's, Godot's, or any whose tensors the user names."""

import onnx

from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.frameworks.onnx_model import plain, unity
from rollcast_exporters.source import Framework


def _tensor_names(checkpoint: Checkpoint) -> set[str]:
    model = checkpoint.content
    if not isinstance(model, onnx.ModelProto):
        return set()
    return {value.name for value in (*model.graph.input, *model.graph.output)}


UNITY = Framework(
    "unity", lambda each: {"version_number", "memory_size"} <= _tensor_names(each), unity.read
)
GODOT = Framework(
    "godot", lambda each: {"state_ins", "state_outs"} <= _tensor_names(each), plain.read_godot
)
FRAMEWORK = Framework("onnx", lambda each: bool(_tensor_names(each)), plain.read)
