"""The real Triton server, from NVIDIA's wheel in an environment of its own."""

import pickle
import shutil
import socket
import subprocess
from asyncio import InvalidStateError
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import psutil

from benchmarks.common import ONE_THREAD
from benchmarks.load import Measured, Target, measure
from benchmarks.traffic import Load, observations

_MODEL = Path(__file__).with_name("triton_model.py")
_SERVICE = "/inference.GRPCInferenceService"
_TRIES = 6
_CONFIG = """
backend: "python"
max_batch_size: 1024
input {{ name: "observation" data_type: {dtype} dims: {shape} }}
output {{ name: "action" data_type: TYPE_INT64 dims: [1] }}
instance_group {{ count: 1 kind: KIND_CPU }}
dynamic_batching {{}}
"""


class Triton:
    """Starts and measures the Triton server that is installed in a virtual environment."""

    def __init__(self, path: str) -> None:
        venv = Path(path)
        self._python = venv / "bin/python"
        (self._packages,) = venv.resolve().glob("lib/python*/site-packages")
        self._home = self._packages / "pytriton/tritonserver"
        version = self._packages.parent.name.removeprefix("python")
        stub = self._home / f"python_backend_stubs/{version}/triton_python_backend_stub"
        Path(shutil.copy(stub, self._home / "backends/python")).chmod(0o755)

    def requests(self, batches: list[list[np.ndarray]]) -> list[list[bytes]]:
        """Each caller's observations as Triton's messages, which have no ids and no resets."""
        first = batches[0][0]
        job = first.dtype.name, first.shape, [[each.tobytes() for each in own] for own in batches]
        encode = [self._python, "-P", _MODEL, "policy"]
        return pickle.loads(subprocess.check_output(encode, input=pickle.dumps(job)))

    @contextmanager
    def measuring(
        self, policy: Path, load: Load, messages: list[list[bytes]]
    ) -> Iterator[Callable[[], Measured]]:
        """A function that measures once. This build often crashes, and is then started again."""
        with ExitStack() as stack:
            target = stack.enter_context(self._serving(policy, load))

            def run() -> Measured:
                nonlocal target
                for _ in range(_TRIES):
                    with suppress(grpc.RpcError, InvalidStateError, psutil.Error, OSError):
                        measured = measure(target, load, messages)
                        if all(isinstance(r, bytes) and b"action" in r for r in measured.responses):
                            return measured
                    stack.close()
                    target = stack.enter_context(self._serving(policy, load))
                raise RuntimeError(f"Triton failed {_TRIES} times in a row.")

            yield run

    @contextmanager
    def _serving(self, policy: Path, load: Load) -> Iterator[Target]:
        with TemporaryDirectory() as models, socket.create_server(("127.0.0.1", 0)) as probe:
            _write_model(Path(models, "policy"), policy, load)
            port = probe.getsockname()[1]
            probe.close()
            command = [
                self._home / "bin/tritonserver",
                f"--model-repository={models}",
                f"--backend-directory={self._home / 'backends'}",
                "--grpc-address=127.0.0.1",
                f"--grpc-port={port}",
                "--allow-http=false",
                "--allow-metrics=false",
                "--exit-timeout-secs=0",
            ]
            variables = ONE_THREAD | {
                "LD_LIBRARY_PATH": str(self._packages / "nvidia_pytriton.libs"),
                "TRITON_PACKAGES": str(self._packages),
            }
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with psutil.Popen(command, env=variables, **quiet) as process:
                try:
                    with grpc.insecure_channel(address := f"127.0.0.1:{port}") as channel:
                        grpc.channel_ready_future(channel).result(60)
                    methods = f"{_SERVICE}/ModelInfer", f"{_SERVICE}/ModelStreamInfer"
                    yield Target(address, process, "", *methods)
                finally:
                    for each in (*process.children(), process) if process.poll() is None else ():
                        each.terminate()


def _write_model(folder: Path, policy: Path, load: Load) -> None:
    (folder / "1").mkdir(parents=True)
    shutil.copy(policy, folder / "1/model.onnx")
    shutil.copy(_MODEL, folder / "1/model.py")
    example = observations(load, np.random.default_rng(0))
    dtype = "TYPE_UINT8" if example.dtype == np.uint8 else "TYPE_FP32"
    config = _CONFIG.format(dtype=dtype, shape=list(example.shape[1:]))
    (folder / "config.pbtxt").write_text(config)
