"""A policy's graph on ONNX Runtime, on the CPU or a GPU."""

import os
import re
from collections.abc import Mapping
from contextlib import redirect_stdout
from importlib.metadata import Distribution
from io import StringIO
from math import ceil
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import onnx.parser

from rollcast.errors import (
    InvalidInputError,
    LimitError,
    MissingPackageError,
    RollcastError,
    UnavailableError,
    format_error,
)
from rollcast.settings import Device
from rollcast_client.types import Array

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read once, on import.
import onnxruntime

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# TF32 would move actions by more than the export check allows. The default search for the best
# convolution stalls the first batch of each size.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
_FATAL_ONLY = 4
_GROW_AS_ASKED = 1
_INSTALL_GPU = (
    'pip uninstall onnxruntime onnxruntime-gpu, then pip install "onnxruntime-gpu[cuda,cudnn]"'
)
_PROBE = '<ir_version: 10, opset_import: ["" : 18]> probe (float[1] x) => (float[1] y) {y = Neg(x)}'


class SessionConfig(NamedTuple):
    """Where a graph runs, and on how many threads."""

    device: Literal["cpu", "cuda"] = "cpu"
    threads: int = 1


def choose_device(wanted: Device) -> Literal["cpu", "cuda"]:
    """Resolve `auto` to CUDA where it really works. Asking for `cuda` never gives the CPU."""
    if wanted not in ("auto", "cpu", "cuda"):
        raise InvalidInputError(f"device is 'auto', 'cpu' or 'cuda', not {wanted!r}.")
    if _is_installed("onnxruntime") and _is_installed("onnxruntime-gpu"):
        raise MissingPackageError(
            f"onnxruntime and onnxruntime-gpu overwrite each other. Keep one: {_INSTALL_GPU}"
        )
    if wanted == "cpu":
        return "cpu"
    try:
        open_session(onnx.parser.parse_model(_PROBE).SerializeToString(), SessionConfig("cuda"))
    except (MissingPackageError, UnavailableError):
        if wanted == "cuda":
            raise
        return "cpu"
    return "cuda"


def open_session(data: bytes, config: SessionConfig) -> Any:
    """Open an ONNX Runtime session. On CUDA it never falls back to the CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = config.threads
    options.enable_mem_pattern = False  # It would keep a plan, and a block, for each batch size.
    options.log_severity_level = _FATAL_ONLY  # Failures arrive as exceptions.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    if config.device == "cpu":
        return onnxruntime.InferenceSession(data, options, [_CPU], enable_fallback=False)
    return _open_on_cuda(data, options)


def limit_working_memory(max_bytes: int) -> None:
    """Cap the memory that all later sessions share. A run that needs more fails alone."""
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    onnxruntime.create_and_register_allocator(
        onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT),
        onnxruntime.OrtArenaCfg(max_bytes, _GROW_AS_ASKED, -1, -1),
    )


def _open_on_cuda(data: bytes, options: Any) -> Any:
    if _CUDA not in onnxruntime.get_available_providers():
        raise MissingPackageError(f"--device cuda needs ONNX Runtime's GPU build: {_INSTALL_GPU}")
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    try:
        with redirect_stdout(StringIO()):  # It prints what it could not load.
            onnxruntime.preload_dlls()
        providers = [(_CUDA, _CUDA_OPTIONS), _CPU]
        session = onnxruntime.InferenceSession(data, options, providers, enable_fallback=False)
    except Exception as error:
        raise UnavailableError(
            f"--device cuda does not work here. {format_error(error)}"
        ) from error
    if _CUDA not in session.get_providers():  # ONNX Runtime falls back without a word.
        raise UnavailableError(
            "--device cuda does not work here: ONNX Runtime found no GPU, driver or CUDA library. "
            "Check nvidia-smi."
        )
    return session


def _is_installed(package: str) -> bool:
    return next(iter(Distribution.discover(name=package)), None) is not None


STATE, NEXT_STATE, MASK = "state", "next_state", "action_mask"

# Larger batches run no faster, and their activations would pile up.
_CHUNK_BYTES = {"cpu": 512 << 10, "cuda": 32 << 20}
_SMALL_NETWORK_BYTES = 256 * 1024
_MIN_GPU_BATCH = 8
_OUT_OF_MEMORY = re.compile("Available memory of|Failed to allocate|bad_alloc")


class Session(Protocol):
    """What runs a policy's graph, on batches by name."""

    output_names: list[str]

    @property
    def device(self) -> str: ...

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]: ...


class OnnxSession:
    """A loaded graph, which runs large batches in chunks."""

    def __init__(self, data: bytes, label: str, config: SessionConfig) -> None:
        if len(data) < _SMALL_NETWORK_BYTES:  # Waking more threads would take longer than it does.
            config = config._replace(threads=1)
        try:
            self._session = open_session(data, config)
        except RollcastError:
            raise
        except Exception as error:
            raise InvalidInputError(
                f"ONNX Runtime cannot load {label}: {format_error(error)}"
            ) from error
        self.device = config.device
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
            return run_with_io_binding(self._session, inputs, self.device)
        except Exception as error:
            if _OUT_OF_MEMORY.search(str(error)):
                raise LimitError(
                    "The graph needs more working memory than it may have (--max-graph-bytes)."
                ) from error
            raise InvalidInputError(
                f"The graph refused its inputs: {format_error(error)}"
            ) from error


def run_with_io_binding(session: Any, inputs: Mapping[str, Array], device: str) -> list[Array]:
    """Run a batch padded to a power of two, because a GPU prepares anew for each size."""
    count = len(next(iter(inputs.values())))
    rows = np.arange(max(_MIN_GPU_BATCH, 1 << (count - 1).bit_length())).clip(max=count - 1)
    padded = {name: batch[rows] for name, batch in inputs.items()}
    binding = session.io_binding()
    for name, batch in padded.items():
        binding.bind_cpu_input(name, batch)
    for output in session.get_outputs():
        binding.bind_output(output.name, device)
    session.run_with_iobinding(binding)
    return [column[:count] for column in binding.copy_outputs_to_cpu()]
