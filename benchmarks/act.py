"""Act on a game's traffic, beside Triton, servers that do nothing, and bare ONNX Runtime."""

import argparse
import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnx.parser
import onnxruntime

from benchmarks.common import (
    ONE_THREAD,
    ROLLCAST,
    make_policy,
    peak_megabytes,
    print_machine,
    print_table,
    serve_command,
)
from benchmarks.load import Measured, Target, measure, started
from benchmarks.traffic import Load, observations, play, request
from benchmarks.triton import Triton
from rollcast_client.v1 import policy_pb2 as pb

LOADS = {
    "MLP, 1 unary caller": Load("mlp", 1, 1, 200, "unary"),
    "MLP, 64 unary callers": Load("mlp", 1, 64, 768, "unary"),
    "MLP, 1 stream": Load("mlp", 1, 1, 400),
    "MLP, 64 streams": Load("mlp", 1, 64, 2560),
    "MLP, 64 WebSockets": Load("mlp", 1, 64, 2560, "websocket"),
    "MLP, 1,000 agents a message": Load("mlp", 1000, 1, 300),
    "MLP, 1,000 agents at 60 Hz": Load("mlp", 1000, 1, 32, hertz=60),
    "LSTM, 1,000 agents at 60 Hz": Load("lstm", 1000, 1, 32, hertz=60),
    "CNN, 64 streams of raw frames": Load("cnn", 1, 64, 768),
    "CNN, 64 raw frames a message": Load("cnn", 64, 1, 12),
    "CNN, 64 preprocessed a message": Load("cnn", 64, 1, 12, preprocessed=True),
    "No network, 4 streams of 64 raw frames": Load("empty", 64, 4, 32),
}
AGENT_COUNTS = (1000, 10_000)

_EMPTY_NETWORK = """
<ir_version: 10, opset_import: ["" : 18]>
empty (uint8[N, 4, 84, 84] observation) => (int64[N] action, float[N, 6] logits)
<int64[3] start = {3, 40, 0}, int64[3] end = {4, 41, 6}, int64[3] axes = {1, 2, 3}> {
    pixels = Slice(observation, start, end, axes)
    numbers = Cast<to = 1>(pixels)
    logits = Flatten(numbers)
    action = ArgMax<axis = 1, keepdims = 0>(logits)
}"""


def without_network(cnn: Path) -> Path:
    """The Atari pipeline before a network that takes no time, as on a GPU."""
    model = onnx.parser.parse_model(_EMPTY_NETWORK)
    model.metadata_props.extend(onnx.load(cnn).metadata_props)
    onnx.save(model, path := cnn.with_stem("empty"))
    return path


def measure_bare(policy: Path, load: Load) -> Measured:
    """The whole graph on one message's rows at a time, already preprocessed, in this process."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, random = onnxruntime.InferenceSession(policy, options), np.random.default_rng(0)
    states = session.get_inputs()[1:]
    memory = {state.name: np.zeros((load.agents, state.shape[1]), np.float32) for state in states}
    latencies, cpu = [], []
    for _ in range(min(load.messages, 300)):
        inputs = memory | {"observation": observations(load._replace(preprocessed=True), random)}
        sent, began = time.perf_counter(), time.thread_time()
        session.run(None, inputs)
        cpu.append(time.thread_time() - began)
        latencies.append(time.perf_counter() - sent)
    latencies, cpu = latencies[len(cpu) // 4 :], cpu[len(cpu) // 4 :]
    actions = len(latencies) * load.agents
    return Measured(actions / sum(latencies), sum(cpu) / actions, latencies, [])


def measure_rollcast(server: Target, load: Load, messages: list[list[bytes]]) -> Measured:
    """Measure a Rollcast server, and check that it gave every agent an action."""
    measured = measure(server, load, messages)
    for response in map(pb.ActResponse.FromString, measured.responses):
        assert response.actions.shape == [load.agents], response.error
    return measured


def compare(load: Load, policy: Path, options: argparse.Namespace) -> list[list[str]]:
    """Measure one load on each server. They start afresh, so that their memory is comparable."""
    ticks = [list(play(load, caller)) for caller in range(load.callers)]
    messages = [[request(load, tick) for tick in own] for own in ticks]
    on_grpc = load._replace(transport="stream") if load.transport == "websocket" else load
    servers: dict[str, Target] = {}
    with ExitStack() as stack:

        def serve(name: str, rollcast: list) -> Target:
            threads = [] if load.policy == "empty" else ["--threads", 1]
            folder = policy.parent / f"server-{time.time_ns()}"
            command = serve_command(folder, policy, "--role", "act", *threads, rollcast=rollcast)
            return servers.setdefault(name, stack.enter_context(started(command)))

        ours = serve("Rollcast", ROLLCAST)
        runners = {"Rollcast": lambda: measure_rollcast(ours, load, messages)}
        if options.baseline and load is on_grpc:
            old = serve("baseline", [options.baseline])
            unpacked = [[request(load, tick, packed=False) for tick in own] for own in ticks]
            runners["baseline"] = lambda: measure_rollcast(old, load, unpacked)
        if options.triton and (load.policy == "mlp" or load.preprocessed):
            theirs = options.triton.requests([[tick.observations for tick in own] for own in ticks])
            runners["Triton"] = stack.enter_context(
                options.triton.measuring(policy, on_grpc, theirs)
            )
        del ticks
        echo = stack.enter_context(started([sys.executable, "-m", "benchmarks.echo_server"]))
        runners["echo"] = lambda: measure(echo, load, messages)
        if load.policy != "empty" and (load.agents > 1 or load.takes_frames):
            runners["ONNX Runtime"] = lambda: measure_bare(policy, load)
        # Short turns, because the machine's own speed drifts.
        rounds = [{name: run() for name, run in runners.items()} for _ in range(options.rounds)]
        peaks = {name: f"{peak_megabytes(server.process):.0f}" for name, server in servers.items()}
    rows = []
    for name in runners:
        runs = [each[name] for each in rounds]
        rate = median(run.actions_per_second for run in runs)
        cpu = median(run.cpu_per_action for run in runs) * 1e6
        p50, p99 = np.percentile(np.concatenate([run.latencies for run in runs]), [50, 99]) * 1e3
        ratio = median(
            each["Rollcast"].cpu_per_action / each[name].cpu_per_action for each in rounds
        )
        cells = (
            f"{rate:,.0f}",
            f"{cpu:.3g}",
            f"{p50:.2f} / {p99:.2f}",
            f"{ratio:.2f}" if rows else "",
        )
        rows.append([name, *cells, peaks.get(name, "")])
    return rows


def through_the_client(policy: Path) -> list[list[str]]:
    """What `rollcast bench` reports for a crowd that samples its actions at 60 Hz."""
    rows = []
    with started(serve_command(policy.parent, policy, "--role", "act", "--threads", 1)) as server:
        addresses = {"gRPC": server.address, "WebSocket": server.http.replace("http", "ws", 1)}
        for agents in AGENT_COUNTS:
            for transport, address in addresses.items():
                flags = f"--address {address} --agents {agents} --mode sample --seconds 15 --json"
                command = [*ROLLCAST, "bench", policy.stem, *flags.split()]
                result = json.loads(subprocess.check_output(command, env=ONE_THREAD))
                latency = f"{result['p50_ms']:.2f} / {result['p99_ms']:.2f}"
                rows.append([f"{agents:,}", transport, latency, str(result["late_ticks"])])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("triton", nargs="?", type=Triton, help="the environment that holds Triton")
    parser.add_argument("--baseline", help="the `rollcast` command of another version to measure")
    parser.add_argument("--only", default="", help="a pattern for the loads' names, or `client`")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    print_machine()
    with TemporaryDirectory() as name:
        folder, rows = Path(name), []
        exporter = [options.baseline] if options.baseline else ROLLCAST  # Both read its files.
        policies = {
            name: make_policy(name, folder, rollcast=exporter) for name in ("mlp", "lstm", "cnn")
        }
        policies["empty"] = without_network(policies["cnn"])
        for name, load in LOADS.items():
            if re.search(options.only, name):
                first, *others = compare(load, policies[load.policy], options)
                rows += [[name, *first], *(["", *row] for row in others)]
        header = ["load", "server", "actions/s", "CPU µs per action", "p50 / p99 ms"]
        print_table([*header, "our CPU ÷ its", "peak MB"], rows)
        if re.search(options.only, "client"):
            header = ["agents", "transport", "p50 / p99 ms", "late ticks of 900"]
            print_table(header, through_the_client(policies["mlp"]))


if __name__ == "__main__":
    main()
