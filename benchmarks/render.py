"""Render jobs beside Stable-Baselines3's VecVideoRecorder and evaluate_policy."""

import io
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import av
import httpx
import psutil

from benchmarks.common import (
    ONE_THREAD,
    make_policy,
    megabytes,
    print_machine,
    print_table,
    running,
    serve_command,
)
from benchmarks.recorders import pong_job

STEPS, MANY_STEPS = 2000, 20_000
ROUNDS = 7
SHORT_JOBS = 10


def in_subprocess(function: str, folder: Path, steps: int = 0) -> dict:
    command = [sys.executable, "-m", "benchmarks.recorders", function, folder, str(steps)]
    peak = 0.0
    with psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=ONE_THREAD
    ) as process:
        while process.poll() is None:
            peak = max(peak, megabytes(process))
            time.sleep(0.1)
        return json.loads(process.stdout.read().splitlines()[-1]) | {"peak": peak}


def medians(task: str, folder: Path, steps: int = 0, count: int = ROUNDS) -> list[dict]:
    """Ours and the peer's. They take turns, so that both meet the same noise."""
    rounds = [
        [in_subprocess(f"{task}_with_{who}", folder, steps) for who in ("rollcast", "peer")]
        for _ in range(count)
    ]
    return [
        {figure: median(run[figure] for run in runs) for figure in runs[0]}
        for runs in zip(*rounds, strict=True)
    ]


def run_job(http: httpx.Client, spec: dict, while_waiting: Callable[[], None]) -> dict:
    location = http.post("/render-jobs", json=spec).headers["location"]
    while (job := http.get(location).json())["status"] in ("queued", "running"):
        while_waiting()
    assert job["status"] == "succeeded", job
    return job["result"]


def worker_peak(http: httpx.Client, worker: psutil.Process, steps: int) -> float:
    sizes = []

    def sample() -> None:
        sizes.append(megabytes(worker))
        time.sleep(0.05)

    run_job(http, pong_job(steps), sample)
    return max(sizes)


def seconds_to_a_video(http: httpx.Client) -> float:
    time.sleep(0.5)  # So that the worker is idle again.
    began = time.perf_counter()
    result = run_job(http, {"policy": "mlp", "max_steps": 100}, lambda: time.sleep(0.02))
    content = http.get(result["videos"][0]["url"]).content
    seconds = time.perf_counter() - began
    with av.open(io.BytesIO(content)) as video:
        assert sum(1 for _ in video.decode(video=0)) == 101
    return seconds


def row(what: str, ours: float, peer: float) -> list[str]:
    return [what, *(f"{n:,.0f}" if n >= 100 else f"{n:.3g}" for n in (ours, peer, peer / ours))]


def main() -> None:
    print_machine()
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        policies = make_policy("cnn", folder), make_policy("mlp", folder, training_steps=30_000)
        ours, peer = medians("record", folder, STEPS)
        peer_peaks = peer["peak"], in_subprocess("record_with_peer", folder, MANY_STEPS)["peak"]
        our_scores, peer_scores = medians("evaluate", folder, count=3)
        with running(serve_command(folder, *policies)) as (server, addresses):
            http = httpx.Client(base_url=addresses["http"], trust_env=False)
            time.sleep(3)  # The worker starts after the server does.
            first, *later = (seconds_to_a_video(http) for _ in range(SHORT_JOBS))
            (worker,) = (child for child in server.children() if "worker" in child.cmdline())
            peaks = [worker_peak(http, worker, steps) for steps in (STEPS, MANY_STEPS)]
    rows = [
        row("CPU ms per decision", ours["cpu"] / STEPS * 1e3, peer["cpu"] / STEPS * 1e3),
        row("PSNR, dB", ours["psnr"], peer["psnr"]),
        row("file, kB", ours["bytes"] / 1e3, peer["bytes"] / 1e3),
        row(f"peak MB at {STEPS:,} decisions", peaks[0], peer_peaks[0]),
        row(f"peak MB at {MANY_STEPS:,} decisions", peaks[1], peer_peaks[1]),
        row("seconds for 100 CartPole episodes", our_scores["seconds"], peer_scores["seconds"]),
        row("their mean return", our_scores["mean"], peer_scores["mean"]),
    ]
    print_table(["", "Rollcast", "Stable-Baselines3", "its ÷ ours"], rows)
    print(f"\nPOST to video: {first:.2f} s at first, then {min(later):.2f} to {max(later):.2f} s")


if __name__ == "__main__":
    main()
