"""A policy's graph on a GPU: padded batches, replayed as CUDA graphs where the model allows."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, Self

import numpy as np

from rollcast.errors import UnavailableError
from rollcast.policy.file import operators_in, parse_model
from rollcast.policy.runtime import onnxruntime, open_on_cuda
from rollcast_client.types import Array

MIN_BATCH = 8

_NO_GRAPH = -1
# A replay would repeat the numbers that these drew when it was captured.
_RANDOM_OPERATORS = ("Random", "Multinomial", "Bernoulli")
_TOLERANCE = 1e-4


def padded_size(rows: int) -> int:
    """Round a batch up to a power of two, because a GPU prepares anew for each size."""
    return max(MIN_BATCH, 1 << (rows - 1).bit_length())


class CudaRunner:
    """Runs a graph on a device. `open_session` says whether it can capture CUDA graphs."""

    chunk_bytes = 32 << 20

    def __init__(self, open_session: Callable[..., Any], device: str, *, with_graphs: bool) -> None:
        self._open_session, self._device = open_session, device
        self._replays: dict[int, _Replay] = {}
        try:
            self._open(with_graphs)
        except UnavailableError:  # It refuses to capture a graph that has nodes for the CPU.
            self._open(with_graphs=False)
        self.output_names = [output.name for output in self._session.get_outputs()]

    @classmethod
    def load(cls, data: bytes, label: str) -> Self:
        """The runner of a policy file."""
        model = parse_model(data, label)
        is_random = any(name.startswith(_RANDOM_OPERATORS) for name in operators_in(model))
        axes = (axis for each in model.graph.input for axis in each.type.tensor_type.shape.dim[1:])
        with_graphs = all(axis.dim_value for axis in axes) and not is_random
        opener = partial(open_on_cuda, data)
        return _gpu_thread().submit(cls, opener, "cuda", with_graphs=with_graphs).result()

    def run(self, inputs: Mapping[str, Array], with_value: bool = True) -> dict[str, Array]:
        """Compute every output, since the critic costs a GPU next to nothing."""
        count = len(next(iter(inputs.values())))
        size = padded_size(count)
        if size > count:
            rows = np.arange(size).clip(max=count - 1)
            inputs = {name: batch[rows] for name, batch in inputs.items()}
        columns = _gpu_thread().submit(self._run_padded, inputs, size).result()
        return {name: each[:count] for name, each in zip(self.output_names, columns, strict=True)}

    def _open(self, with_graphs: bool) -> None:
        self._replays.clear()
        self._session = self._open_session(with_graphs=with_graphs)
        self.uses_graphs = with_graphs

    def _run_padded(self, inputs: Mapping[str, Array], size: int) -> list[Array]:
        if replay := self._replays.get(size):
            return replay(inputs)
        expected: list[Array] = self._session.run(None, inputs, _with_graph_id(_NO_GRAPH))
        if self.uses_graphs:
            try:
                self._replays[size] = _Replay(self._session, self._device, inputs, expected)
            except Exception:  # Some operators cannot be captured, and spoil the session by trying.
                self._open(with_graphs=False)
        return expected


class _Replay:
    """One size's CUDA graph, which reads and writes the same buffers on the device every time.

    It is captured on blank inputs, and must then give the `expected` outputs for real ones.
    """

    def __init__(
        self, session: Any, device: str, inputs: Mapping[str, Array], expected: list[Array]
    ) -> None:
        def buffer_like(array: Array) -> Any:
            return onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros_like(array), device, 0)

        self._session, self._binding = session, session.io_binding()
        self._options = _with_graph_id(len(expected[0]))
        self._inputs = {name: buffer_like(batch) for name, batch in inputs.items()}
        self._outputs = list(map(buffer_like, expected))
        for name, buffer in self._inputs.items():
            self._binding.bind_ortvalue_input(name, buffer)
        for output, buffer in zip(session.get_outputs(), self._outputs, strict=True):
            self._binding.bind_ortvalue_output(output.name, buffer)
        session.run_with_iobinding(self._binding, self._options)
        for found, wanted in zip(self(inputs), expected, strict=True):
            if not np.allclose(found, wanted, _TOLERANCE, _TOLERANCE, equal_nan=True):
                raise ValueError("The replay differs from the graph.")

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        for name, buffer in self._inputs.items():
            buffer.update_inplace(np.ascontiguousarray(inputs[name]))
        self._session.run_with_iobinding(self._binding, self._options)
        return [buffer.numpy().copy() for buffer in self._outputs]


def _with_graph_id(number: int) -> Any:
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(number))
    return options


@cache
def _gpu_thread() -> ThreadPoolExecutor:
    """A CUDA graph belongs to the thread that captured it, and no other may run meanwhile."""
    return ThreadPoolExecutor(1, "gpu")
