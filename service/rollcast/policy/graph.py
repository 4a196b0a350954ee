"""A policy's graph, running on ONNX Runtime."""

import os
from collections.abc import Mapping

import numpy as np

from rollcast.agents import Array
from rollcast.errors import InvalidInputError, one_line

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read once, on import.
import onnxruntime

STATE, NEXT_STATE, MASK = "state", "next_state", "action_mask"

# Larger batches of images run no faster on a CPU, and their activations would pile up.
_CHUNK_BYTES = 256 * 1024
_FATAL_ONLY = 4


class Graph:
    def __init__(self, data: bytes, label: str, *, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY  # Failures arrive as exceptions.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                data, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise InvalidInputError(
                f"ONNX Runtime cannot load {label}: {one_line(error)}"
            ) from error
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        count = len(next(iter(inputs.values())))
        chunk = max(1, _CHUNK_BYTES * count // sum(batch.nbytes for batch in inputs.values()))
        if count <= chunk:
            return dict(zip(self.output_names, self._run(inputs), strict=True))
        parts = [
            self._run({name: batch[start : start + chunk] for name, batch in inputs.items()})
            for start in range(0, count, chunk)
        ]
        columns = map(np.concatenate, zip(*parts, strict=True))
        return dict(zip(self.output_names, columns, strict=True))

    def _run(self, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return list(self._session.run(self.output_names, inputs))
        except Exception as error:
            raise InvalidInputError(f"The graph refused its inputs: {one_line(error)}") from error
