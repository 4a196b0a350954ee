"""A policy's graph, running on ONNX Runtime."""

import re
from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np

from rollcast.columns import Array
from rollcast.errors import InvalidInputError, LimitError, RollcastError, one_line
from rollcast.policy.devices import Compute, open_session

STATE, NEXT_STATE, MASK = "state", "next_state", "action_mask"

# Larger batches run no faster, and their activations would pile up.
_CHUNK_BYTES = {"cpu": 512 << 10, "cuda": 32 << 20}
_SMALL_NETWORK_BYTES = 256 * 1024
_LEAST_GPU_BATCH = 8
_OUT_OF_MEMORY = re.compile("Available memory of|Failed to allocate|bad_alloc")


class Graph:
    def __init__(self, data: bytes, label: str, compute: Compute) -> None:
        if len(data) < _SMALL_NETWORK_BYTES:  # Waking more threads would take longer than it does.
            compute = compute._replace(threads=1)
        try:
            self._session = open_session(data, compute)
        except RollcastError:
            raise
        except Exception as error:
            raise InvalidInputError(
                f"ONNX Runtime cannot load {label}: {one_line(error)}"
            ) from error
        self.device = compute.device
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        size = sum([batch.nbytes for batch in inputs.values()])
        if size <= _CHUNK_BYTES[self.device]:
            return dict(zip(self.output_names, self._run(inputs), strict=True))
        count = len(next(iter(inputs.values())))
        rows = ceil(count / ceil(size / _CHUNK_BYTES[self.device]))
        parts = [
            self._run({name: batch[start : start + rows] for name, batch in inputs.items()})
            for start in range(0, count, rows)
        ]
        columns = map(np.concatenate, zip(*parts, strict=True))
        return dict(zip(self.output_names, columns, strict=True))

    def _run(self, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            if self.device == "cpu":
                return list(self._session.run(self.output_names, inputs))
            return run_bound(self._session, inputs, self.device)
        except Exception as error:
            if _OUT_OF_MEMORY.search(str(error)):
                raise LimitError(
                    "The graph needs more working memory than it may have (--max-graph-bytes)."
                ) from error
            raise InvalidInputError(f"The graph refused its inputs: {one_line(error)}") from error


def run_bound(session: Any, inputs: Mapping[str, Array], device: str) -> list[Array]:
    """With I/O binding, and padded to a power of two: a GPU prepares anew for each batch size."""
    count = len(next(iter(inputs.values())))
    rows = np.arange(max(_LEAST_GPU_BATCH, 1 << (count - 1).bit_length())).clip(max=count - 1)
    padded = {name: batch[rows] for name, batch in inputs.items()}
    binding = session.io_binding()
    for name, batch in padded.items():
        binding.bind_cpu_input(name, batch)
    for output in session.get_outputs():
        binding.bind_output(output.name, device)
    session.run_with_iobinding(binding)
    return [column[:count] for column in binding.copy_outputs_to_cpu()]
