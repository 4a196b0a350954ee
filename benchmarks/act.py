"""Act beside the real Triton server, an empty grpc.aio server and bare ONNX Runtime.

Give it the virtual environment that holds Triton. Without one, that column stays empty.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime

from benchmarks.common import make_policy, peak_megabytes, print_machine, print_table, serve_command
from benchmarks.load import Load, Measured, measure, started
from benchmarks.triton import Triton
from rollcast_client.tensors import write_tensor
from rollcast_client.v1 import policy_pb2 as pb

ROUNDS = 5
LOADS = {
    "MLP, 1 unary caller": Load("mlp", 1, 1, 600, streamed=False),
    "MLP, 64 unary callers": Load("mlp", 1, 64, 3200, streamed=False),
    "MLP, 1 stream": Load("mlp", 1, 1, 1500),
    "MLP, 64 streams": Load("mlp", 1, 64, 9600),
    "MLP, 1,000 agents per message": Load("mlp", 1000, 1, 800),
    "MLP, 1,000 agents at 60 Hz": Load("mlp", 1000, 1, 150, hertz=60),
    "The same, sampled": Load("mlp", 1000, 1, 150, hertz=60, sampled=True),
    "LSTM, 1,000 agents at 60 Hz": Load("lstm", 1000, 1, 150, hertz=60),
    "CNN, 64 streams": Load("cnn", 1, 64, 2560),
    "CNN, 64 agents per message": Load("cnn", 64, 1, 60),
}


def observations_for(load: Load) -> np.ndarray:
    random = np.random.default_rng(0)
    if load.policy == "cnn":
        return random.integers(256, size=(load.agents, 4, 84, 84), dtype=np.uint8)
    return random.normal(0, 0.1, (load.agents, 4)).astype(np.float32)


def message_for(load: Load) -> bytes:
    mode = pb.MODE_SAMPLE if load.sampled else pb.MODE_GREEDY
    request = pb.ActRequest(policy=load.policy, mode=mode, preprocessed=load.policy == "cnn")
    write_tensor(request.observations["observation"], observations_for(load))
    return request.SerializeToString()


def measure_bare(policy: Path, load: Load) -> Measured:
    """One message's rows at a time, in this process."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(policy, options)
    inputs = {"observation": observations_for(load)}
    for state in session.get_inputs()[1:]:
        inputs[state.name] = np.zeros((load.agents, state.shape[1]), np.float32)
    session.run(None, inputs)
    latencies, began = [], time.thread_time()
    for _ in range(min(load.messages, 300)):
        sent = time.perf_counter()
        session.run(None, inputs)
        latencies.append(time.perf_counter() - sent)
    actions, cpu = len(latencies) * load.agents, time.thread_time() - began
    return Measured(actions / sum(latencies), cpu / actions, latencies, b"")


def in_turns(rivals: dict[str, Callable[[], Measured | None]]) -> dict[str, Measured]:
    """Medians over the rounds, and all of their latencies. Taking turns shares out the noise."""
    rounds = [{name: run() for name, run in rivals.items()} for _ in range(ROUNDS)]
    runs = {name: [each[name] for each in rounds if each[name]] for name in rivals}
    return {
        name: Measured(
            median(run.actions_a_second for run in done),
            median(run.cpu_an_action for run in done),
            [latency for run in done for latency in run.latencies],
            done[-1].last_response,
        )
        for name, done in runs.items()
        if done
    }


def cells(measured: Measured) -> list[str]:
    p50, p99 = np.percentile(measured.latencies, [50, 99]) * 1e3
    cpu = measured.cpu_an_action * 1e6
    return [f"{measured.actions_a_second:,.0f}", f"{cpu:.3g}", f"{p50:.2f} / {p99:.2f}"]


def compare(load: Load, policy: Path, triton: Triton | None) -> list[list[str]]:
    """A fresh server with this one policy, so that its memory means something."""
    message, folder = message_for(load), policy.parent / f"server-{time.time_ns()}"
    with (
        started(serve_command(folder, policy, "--role", "act", "--threads", 1)) as rollcast,
        started([sys.executable, "-m", "benchmarks.echo_server"]) as echo,
    ):
        rivals = {"Rollcast": lambda: measure(rollcast, load, message)}
        if triton and load.policy != "lstm" and not load.sampled:
            rivals["Triton"] = lambda: triton.measure(policy, load, observations_for(load))
        rivals["echo"] = lambda: measure(echo, load, message)
        rivals["ONNX Runtime"] = lambda: measure_bare(policy, load)
        results, peak = in_turns(rivals), peak_megabytes(rollcast.process)
    ours = results["Rollcast"]
    assert pb.ActResponse.FromString(ours.last_response).actions.shape == [load.agents]
    return [
        [name, *cells(each), f"{ours.cpu_an_action / each.cpu_an_action:.2f}", ""]
        if each is not ours
        else [name, *cells(each), "", f"{peak:.0f}"]
        for name, each in results.items()
    ]


def main() -> None:
    print_machine()
    triton, rows = Triton(Path(sys.argv[1])) if sys.argv[1:] else None, []
    with TemporaryDirectory() as folder:
        policies = {name: make_policy(name, Path(folder)) for name in ("mlp", "lstm", "cnn")}
        for name, load in LOADS.items():
            first, *others = compare(load, policies[load.policy], triton)
            rows += [[name, *first], *(["", *row] for row in others)]
    header = ["load", "", "actions/s", "CPU µs per action", "p50 / p99 ms", "our CPU ÷ its"]
    print_table([*header, "peak MB"], rows)


if __name__ == "__main__":
    main()
