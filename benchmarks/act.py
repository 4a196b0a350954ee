"""Act beside an empty grpc.aio server that is sent the same messages, and bare ONNX Runtime."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime

from benchmarks.common import ROLLCAST, make_policy, print_machine, print_table
from benchmarks.load import Load, Measured, measure, started
from rollcast.v1 import policy_pb2 as pb
from rollcast.wire import write_tensor

LOADS = {
    "MLP, 1 unary caller": Load("mlp", 1, 1, 4000, streamed=False),
    "MLP, 64 unary callers": Load("mlp", 1, 64, 12_800, streamed=False),
    "MLP, 1 stream": Load("mlp", 1, 1, 8000),
    "MLP, 64 streams": Load("mlp", 1, 64, 25_600),
    "MLP, 1,000 agents at 60 Hz": Load("mlp", 1000, 1, 600, hertz=60),
    "CNN, 64 streams": Load("cnn", 1, 64, 6400),
    "CNN, 64 agents a message": Load("cnn", 64, 1, 150),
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


def bare_cpu_an_action(policy: Path, load: Load) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(policy, options)
    inputs = {"observation": observations_for(load)}
    session.run(None, inputs)
    runs, began = min(load.messages, 1000), time.process_time()
    for _ in range(runs):
        session.run(None, inputs)
    return (time.process_time() - began) / runs / load.agents


def cells(measured: Measured) -> list[str]:
    return [
        f"{measured.actions_a_second:,.0f}",
        f"{measured.cpu_an_action * 1e6:.1f}",
        f"{measured.p50 * 1e3:.2f} / {measured.p99 * 1e3:.2f}",
    ]


def main() -> None:
    print_machine()
    rows = []
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        policies = {name: make_policy(name, folder) for name in ("mlp", "cnn")}
        serve = [*ROLLCAST, "serve", *policies.values(), "--data", folder / "data", "--json"]
        serve += ["--workers", "0", "--grpc-port", "0", "--http-port", "0"]
        with (
            started(serve) as rollcast,
            started([sys.executable, "-m", "benchmarks.echo_server"]) as echo,
        ):
            for name, load in LOADS.items():
                ours, floor = (measure(each, load, message_for(load)) for each in (rollcast, echo))
                assert pb.ActResponse.FromString(ours.last_response).actions.shape == [load.agents]
                bare = bare_cpu_an_action(policies[load.policy], load)
                ratio = ours.cpu_an_action / (floor.cpu_an_action + bare)
                rows.append(
                    [name, *cells(ours), *cells(floor)[1:], f"{bare * 1e6:.1f}", f"{ratio:.2f}"]
                )
    header = [
        "load",
        "actions/s",
        "CPU µs/action",
        "p50 / p99 ms",
        "echo CPU µs",
        "echo p50 / p99 ms",
    ]
    print_table([*header, "bare ONNX Runtime µs", "CPU ÷ (echo + bare)"], rows)


if __name__ == "__main__":
    main()
