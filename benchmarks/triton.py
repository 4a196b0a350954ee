"""The real Triton server, from NVIDIA's wheel in an environment of its own."""

import io
import shutil
import socket
import subprocess
from asyncio import InvalidStateError
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import psutil

from benchmarks.common import ONE_THREAD
from benchmarks.load import Load, Measured, Target, measure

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
    def __init__(self, venv: Path) -> None:
        self._python = venv / "bin/python"
        (self._packages,) = venv.resolve().glob("lib/python*/site-packages")
        self._home = self._packages / "pytriton/tritonserver"
        version = self._packages.parent.name.removeprefix("python")
        stub = self._home / f"python_backend_stubs/{version}/triton_python_backend_stub"
        Path(shutil.copy(stub, self._home / "backends/python")).chmod(0o755)

    def measure(self, policy: Path, load: Load, observations: np.ndarray) -> Measured | None:
        """This build often crashes while streaming, so each try has a fresh server."""
        np.save(saved := io.BytesIO(), observations)
        encode = [self._python, "-P", _MODEL, "policy"]
        message = subprocess.check_output(encode, input=saved.getvalue())
        for _ in range(_TRIES):
            with (
                suppress(grpc.RpcError, InvalidStateError),
                self._serving(policy, observations) as target,
            ):
                measured = measure(target, load, message)
                assert b"action" in measured.last_response, measured.last_response
                return measured
        return None

    @contextmanager
    def _serving(self, policy: Path, observations: np.ndarray) -> Iterator[Target]:
        with TemporaryDirectory() as models, socket.create_server(("127.0.0.1", 0)) as probe:
            _write_model(Path(models, "policy"), policy, observations)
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
                    yield Target(address, process, *methods)
                finally:
                    process.terminate()


def _write_model(folder: Path, policy: Path, observations: np.ndarray) -> None:
    (folder / "1").mkdir(parents=True)
    shutil.copy(policy, folder / "1/model.onnx")
    shutil.copy(_MODEL, folder / "1/model.py")
    dtype = "TYPE_UINT8" if observations.dtype == np.uint8 else "TYPE_FP32"
    config = _CONFIG.format(dtype=dtype, shape=list(observations.shape[1:]))
    (folder / "config.pbtxt").write_text(config)
