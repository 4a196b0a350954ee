"""The policies that the benchmarks run, and how they report."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROLLCAST = [sys.executable, "-m", "rollcast"]
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
QUIET = ["--log-level", "error"]
ENVIRONMENTS = {"mlp": "CartPole-v1", "lstm": "CartPole-v1", "cnn": "PongNoFrameskip-v4"}


def make_policy(
    name: str, folder: Path, *, training_steps: int = 0, rollcast: list = ROLLCAST
) -> Path:
    """Save one of Stable-Baselines3's standard networks, and export it beside itself."""
    import ale_py  # noqa: F401 (it registers the Atari ids)
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env_id = ENVIRONMENTS[name]
    if name == "cnn":
        model = PPO("CnnPolicy", VecFrameStack(make_atari_env(env_id), 4), n_steps=64, seed=0)
    elif name == "lstm":
        one_lstm = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
        model = RecurrentPPO("MlpLstmPolicy", env_id, policy_kwargs=one_lstm, seed=0)
    else:
        model = PPO("MlpPolicy", env_id, seed=0)
    checkpoint, policy = folder / f"{name}.zip", folder / f"{name}.onnx"
    (model.learn(training_steps) if training_steps else model).save(checkpoint)
    export = [*rollcast, "export", checkpoint, "-o", policy, "--env", env_id]
    subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
    return policy


def serve_command(folder: Path, *arguments: object, rollcast: list = ROLLCAST) -> list:
    """The command for a server on free ports, with its store in `folder`."""
    ports = ["--grpc-port", "0", "--http-port", "0", "--log-level", "warning"]
    return [*rollcast, "serve", "--data", folder / "data", "--json", *ports, *map(str, arguments)]


@contextmanager
def running(command: list) -> Iterator[tuple[psutil.Process, dict[str, str]]]:
    """A server, and the addresses that it printed."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=ONE_THREAD) as process:
        try:
            yield psutil.Process(process.pid), json.loads(process.stdout.readline())
        finally:
            process.terminate()


def megabytes(process: psutil.Process) -> float:
    """The memory (PSS) of a process and its children."""
    with suppress(psutil.Error):
        family = [process, *process.children(recursive=True)]
        return sum(each.memory_full_info().pss for each in family) / 1e6
    return 0


def peak_megabytes(process: psutil.Process) -> float:
    """The highest RSS that a process has had."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """Print a Markdown table."""
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |", flush=True)


def print_machine() -> None:
    """Print the processor and Python's version."""
    cpu_info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = cpu_info.partition("model name")[2].partition("\n")[0].strip("\t :")
    model = model or platform.processor()
    print(f"{os.cpu_count()} cores, {model}, Python {platform.python_version()}")
