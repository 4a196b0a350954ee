"""Opening ONNX Runtime sessions, and finding out whether they can run on a GPU."""

import os
from contextlib import redirect_stdout
from importlib.metadata import Distribution
from io import StringIO
from typing import Any

import onnx.parser

from rollcast.errors import (
    InvalidInputError,
    MissingPackageError,
    UnavailableError,
    format_error,
)
from rollcast.settings import Device

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read once, on import.
import onnxruntime as onnxruntime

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


def choose_device(wanted: Device) -> Device:
    """Resolve `auto` to the CPU unless CUDA really works. Asking for `cuda` never gives the CPU."""
    if wanted not in ("auto", "cpu", "cuda"):
        raise InvalidInputError(f"device is 'auto', 'cpu' or 'cuda', not {wanted!r}.")
    if _is_installed("onnxruntime") and _is_installed("onnxruntime-gpu"):
        raise MissingPackageError(
            f"onnxruntime and onnxruntime-gpu overwrite each other. Keep one: {_INSTALL_GPU}"
        )
    if wanted == "cpu":
        return "cpu"
    try:
        open_on_cuda(onnx.parser.parse_model(_PROBE).SerializeToString(), with_graphs=False)
    except (MissingPackageError, UnavailableError):
        if wanted == "cuda":
            raise
        return "cpu"
    return wanted


def open_on_cpu(data: bytes, threads: int) -> Any:
    """Open a session on the CPU."""
    return onnxruntime.InferenceSession(data, _options(threads), [_CPU], enable_fallback=False)


def _options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # It would keep a plan, and a block, for each batch size.
    options.log_severity_level = _FATAL_ONLY  # Failures arrive as exceptions.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    return options


def limit_working_memory(max_bytes: int) -> None:
    """Cap the memory that all later sessions share. A run that needs more fails alone."""
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    onnxruntime.create_and_register_allocator(
        onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT),
        onnxruntime.OrtArenaCfg(max_bytes, _GROW_AS_ASKED, -1, -1),
    )


def open_on_cuda(data: bytes, *, with_graphs: bool) -> Any:
    """Open a session on the GPU, which never falls back to the CPU."""
    if _CUDA not in onnxruntime.get_available_providers():
        raise MissingPackageError(f"--device cuda needs ONNX Runtime's GPU build: {_INSTALL_GPU}")
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    try:
        with redirect_stdout(StringIO()):  # It prints what it could not load.
            onnxruntime.preload_dlls()
        providers = [(_CUDA, _CUDA_OPTIONS | {"enable_cuda_graph": str(int(with_graphs))}), _CPU]
        session = onnxruntime.InferenceSession(data, _options(1), providers, enable_fallback=False)
    except Exception as error:
        raise UnavailableError(
            f"--device cuda does not work here. {format_error(error)}"
        ) from error
    if _CUDA not in session.get_providers():  # ONNX Runtime falls back without a word.
        raise UnavailableError(
            "--device cuda does not work here: ONNX Runtime found no GPU, driver or CUDA library. "
            "Check nvidia-smi."
        )
    session.disable_fallback()  # Older versions ignore `enable_fallback`.
    return session


def _is_installed(package: str) -> bool:
    return next(iter(Distribution.discover(name=package)), None) is not None
