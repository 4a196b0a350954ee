"""Running a policy's graph, on the device that is faster for each batch."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import ceil
from timeit import repeat
from typing import NamedTuple, Protocol

import numpy as np
import onnx

from rollcast.errors import InvalidInputError, LimitError, RollcastError, format_error
from rollcast.policy.cuda import CudaRunner, padded_size
from rollcast.policy.file import parse_model
from rollcast.policy.graph import VALUE, cut_off_critic
from rollcast.policy.runtime import open_on_cpu
from rollcast.settings import Device
from rollcast_client.types import Array

STATE, NEXT_STATE, MASK = "state", "next_state", "action_mask"

_SMALL_NETWORK_BYTES, _CACHED_NETWORK_BYTES = 256 << 10, 2 << 20
_OUT_OF_MEMORY = re.compile("Available memory of|Failed to allocate|bad_alloc")
_MIN_CRITIC_SHARE = 0.01  # A smaller one costs less to run for nothing than to run on its own.
_MAX_TIMED_ROWS = 16_384
_TIMED_RUNS = 5


class SessionConfig(NamedTuple):
    """Where a graph runs, and how many threads it and its pipeline get."""

    device: Device = "cpu"
    threads: int = 1
    pipeline_threads: int = 1


class Session(Protocol):
    """What runs a policy's graph, on batches by name."""

    output_names: list[str]
    chunk_bytes: int
    """Larger inputs run no faster, and their activations would pile up."""

    def run(self, inputs: Mapping[str, Array], with_value: bool = True) -> dict[str, Array]: ...


class CpuRunner:
    """Runs a graph on the CPU, with its critic in a session of its own."""

    def __init__(self, data: bytes, label: str, threads: int) -> None:
        if len(data) < _SMALL_NETWORK_BYTES:  # Waking more threads would take longer than it does.
            threads = 1
        # Each run reads all the weights, so a large network needs more rows to be worth it.
        self.chunk_bytes = 1 << 20 if len(data) > _CACHED_NETWORK_BYTES else 512 << 10
        model = parse_model(data, label)
        self.output_names = [output.name for output in model.graph.output]
        if critic := cut_off_critic(model, _MIN_CRITIC_SHARE * len(data)):
            data = model.SerializeToString()
        del model  # A copy of the weights.
        self._actor, self._critic = open_on_cpu(data, threads), None
        self._names = [output.name for output in self._actor.get_outputs()]
        if critic:
            ends = (*self._actor.get_inputs(), *self._actor.get_outputs())
            types = {end.name: end.type.removeprefix("tensor(")[:-1].upper() for end in ends}
            critic.model.graph.input.extend(
                onnx.helper.make_tensor_value_info(
                    name, getattr(onnx.TensorProto, types[name]), None
                )
                for name in critic.inputs
            )
            self._critic = open_on_cpu(critic.model.SerializeToString(), threads)
        self._critic_inputs = critic.inputs if critic else []
        self._inner = [name for name in self._names if name not in self.output_names]

    def run(self, inputs: Mapping[str, Array], with_value: bool = True) -> dict[str, Array]:
        outputs = dict(zip(self._names, self._actor.run(self._names, inputs), strict=True))
        if with_value and self._critic:
            known = {**inputs, **outputs}
            features = {name: known[name] for name in self._critic_inputs}
            (outputs[VALUE],) = self._critic.run([VALUE], features)
        for name in self._inner:
            del outputs[name]
        return outputs


class OnnxSession:
    """A loaded graph, which runs large batches in chunks.

    With the device `auto`, it runs on the CPU until `time_devices` has been called.
    """

    def __init__(self, data: bytes, label: str, config: SessionConfig) -> None:
        self._runners: list[Session] = []
        try:
            if config.device != "cuda":
                self._runners.append(CpuRunner(data, label, config.threads))
            if config.device != "cpu":
                self._runners.append(CudaRunner.load(data, label))
        except RollcastError:
            raise
        except Exception as error:
            raise InvalidInputError(
                f"ONNX Runtime cannot load {label}: {format_error(error)}"
            ) from error
        self.output_names = self._runners[0].output_names
        self.chunk_bytes = self._runners[0].chunk_bytes
        self.min_gpu_rows: int | None = 1 if config.device == "cuda" else None
        """The smallest batch that runs on the GPU, if any does."""

    @property
    def devices(self) -> str:
        """Where it runs, in words."""
        if self.min_gpu_rows is None:
            return "cpu"
        return "cuda" if self.min_gpu_rows == 1 else f"cpu, and cuda from {self.min_gpu_rows} rows"

    def time_devices(self, row: Mapping[str, Array]) -> None:
        """Find the batches that are faster on the GPU, from copies of one row of inputs."""
        if len(self._runners) > 1:
            cpu, gpu = (partial(_seconds, runner, row) for runner in self._runners)
            max_rows = CudaRunner.chunk_bytes // sum(batch.nbytes for batch in row.values())
            self.min_gpu_rows = break_even(cpu, gpu, min(max_rows, _MAX_TIMED_ROWS))
            if self.min_gpu_rows:
                self.chunk_bytes = CudaRunner.chunk_bytes
            if self.min_gpu_rows in (1, None):  # The other device is never used.
                del self._runners[0 if self.min_gpu_rows else 1]

    def run(self, inputs: Mapping[str, Array], with_value: bool = True) -> dict[str, Array]:
        is_on_gpu = self.min_gpu_rows and len(next(iter(inputs.values()))) >= self.min_gpu_rows
        runner = self._runners[-1 if is_on_gpu else 0]
        try:
            return _in_chunks(runner, inputs, with_value)
        except Exception as error:
            if _OUT_OF_MEMORY.search(str(error)):
                raise LimitError(
                    "The graph needs more working memory than it may have (--max-graph-bytes)."
                ) from error
            raise InvalidInputError(
                f"The graph refused its inputs: {format_error(error)}"
            ) from error


def join_rows(parts: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Several batches of named arrays as one."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def break_even(
    cpu: Callable[[int], float], gpu: Callable[[int], float], max_rows: int
) -> int | None:
    """The fewest rows from which the GPU is faster, given each device's time by batch size."""
    sizes = (1 << power for power in range(padded_size(max_rows).bit_length()))
    return next((rows for rows in sizes if gpu(rows) < cpu(rows)), None)


def _seconds(runner: Session, row: Mapping[str, Array], rows: int) -> float:
    inputs = {name: batch.repeat(rows, 0) for name, batch in row.items()}
    return min(repeat(partial(_in_chunks, runner, inputs, False), number=1, repeat=_TIMED_RUNS))


def _in_chunks(runner: Session, inputs: Mapping[str, Array], with_value: bool) -> dict[str, Array]:
    size = sum([batch.nbytes for batch in inputs.values()])
    if size <= runner.chunk_bytes:
        return runner.run(inputs, with_value)
    count = len(next(iter(inputs.values())))
    rows = ceil(count / ceil(size / runner.chunk_bytes))
    chunks = (
        {name: batch[start : start + rows] for name, batch in inputs.items()}
        for start in range(0, count, rows)
    )
    return join_rows([runner.run(chunk, with_value) for chunk in chunks])
