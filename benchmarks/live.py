"""What recording, rewards and a split cost the server, beside the same server without them."""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.act import measure_rollcast
from benchmarks.common import ONE_THREAD, make_policy, print_machine, print_table, serve_command
from benchmarks.load import Target, started
from benchmarks.traffic import Load, play, request
from rollcast import Policy
from rollcast.store.aliases import Cause
from rollcast.store.rollouts import Rollout
from rollcast.store.store import Store
from rollcast_client.v1 import policy_pb2 as pb
from tests.support.services import S3Server

# Long enough to hold the writes of open episodes, which come every 10 seconds.
LOAD = Load("mlp", 1000, 1, 720, sampled=True, hertz=60)
SETTLE_SECONDS, IDLE_SHARE = 3, 0.05
CASES = {
    "plain": {},
    "plain, again": {},
    "--record 0.01": {"record": 0.01},
    "--record 0.01, writes fail": {"record": 0.01, "is_broken": True},
    "--record 0.01, frozen bucket": {"record": 0.01, "is_frozen": True},
    "--record 1": {"record": 1},
    "rewards": {"rewards": True},
    "split 95 to 5": {"is_split": True},
}


def fill_store(folder: Path, policy: Path, is_split: bool, is_broken: bool) -> None:
    """Store the policy, perhaps with a split, or so that recordings cannot be written."""
    store, manifest = Store(folder / "data").policies, Policy.load(policy).manifest
    store.add("mlp", policy, manifest)
    if is_split:
        (model := onnx.load(policy)).doc_string = "The same weights, as another version."
        onnx.save(model, twin := folder / "twin.onnx")
        version, _ = store.add_version("mlp", twin, manifest)
        Rollout(store, "mlp", "latest", Cause()).split({"latest": 95, version: 5})
    if is_broken:
        (folder / "data/live").write_text("A file where a folder is needed.")


def wait_until_idle(server: Target) -> None:
    """Wait for the writes after the last message, which count towards this case's cost."""
    before = -1.0
    while (now := server.cpu_seconds()) - before > IDLE_SHARE * SETTLE_SECONDS:
        before = now
        time.sleep(SETTLE_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="*", default=CASES, help="cases, beside `plain`")
    options = parser.parse_args()
    print_machine()
    plain = [request(LOAD, tick) for tick in play(LOAD, 0)]
    rewards = np.random.default_rng(0).normal(size=(len(plain), LOAD.agents))
    rewarded = [  # Joined messages parse as one.
        message + pb.ActRequest(rewards=row).SerializeToString()
        for message, row in zip(plain, rewards.tolist(), strict=True)
    ]
    names = list(dict.fromkeys(["plain", *options.only]))
    cpu, latencies = ({name: [] for name in names} for _ in range(2))
    with TemporaryDirectory() as root, ExitStack() as stack:
        policy, servers = make_policy("mlp", Path(root)), {}
        for number, name in enumerate(names):
            case, folder = CASES[name], Path(root, str(number))
            fill_store(folder, policy, "is_split" in case, "is_broken" in case)
            flags = ["--role", "act", "--threads", 1, "--record", case.get("record", 0)]
            if "is_frozen" in case:
                bucket = stack.enter_context(S3Server(folder))
                ONE_THREAD.update(bucket.variables)
                flags += [policy, "--data", "s3://rollcast/live"]
            command = serve_command(folder, "--preload", "mlp", *flags)
            servers[name] = stack.enter_context(started(command))
            if "is_frozen" in case:
                stack.enter_context(bucket.frozen())
        for _ in range(options.rounds):
            for name, server in servers.items():
                messages = rewarded if "rewards" in CASES[name] else plain
                before = server.cpu_seconds()
                latencies[name] += measure_rollcast(server, LOAD, [messages]).latencies
                wait_until_idle(server)
                cpu[name].append((server.cpu_seconds() - before) / len(messages))
        rows = []
        for number, name in enumerate(names):
            ratios = np.divide(cpu[name], cpu["plain"])
            p50, p99 = np.percentile(latencies[name], [50, 99]) * 1e3
            kept = len(list(Path(root, str(number)).glob("data/live/recordings/*")))
            spread = f"{median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
            cells = f"{median(cpu[name]) * 1e3:.2f}", spread, f"{p50:.2f} / {p99:.2f}", str(kept)
            rows.append([name, *cells])
    print_table(["case", "CPU ms a tick", "÷ plain (range)", "p50 / p99 ms", "recordings"], rows)


if __name__ == "__main__":
    main()
