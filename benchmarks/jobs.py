"""How a large job spreads over workers, and what large jobs cost small ones and a game.

python -m benchmarks.jobs LUNAR_LANDER_CHECKPOINT [MEASURE...]
"""

import json
import multiprocessing
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil

from benchmarks.common import QUIET, ROLLCAST, megabytes, peak_megabytes, print_machine
from rollcast import Client
from rollcast.jobs.queue import JobQueue
from rollcast.store.jobs import JobRecord, new_job_id
from rollcast.store.store import Store
from tests.support import policies
from tests.support.processes import Server, rollcast_json, wait_for
from tests.support.services import RedisServer, Worker

EPISODES, ROUNDS = 1500, 3
STORED_JOBS, STORED_EPISODES = 50, 10_000
HZ, STREAM_SECONDS = 60, 60


def job_seconds(job: dict) -> float:
    """The time from a job's submission to its end."""
    began, ended = (datetime.fromisoformat(job[key]) for key in ("created_at", "ended_at"))
    return (ended - began).total_seconds()


def on_a_server(folder: Path, lander: Path, workers: int) -> tuple[float, list]:
    with Server(folder / "data", lander, "--workers", workers, *QUIET) as server:
        wait_for(lambda: server.metric("rollcast_workers") == workers)
        job_id = server.submit(policy="lander", episodes=EPISODES, video=None)
        while not (job := server.job(job_id))["ended_at"]:
            time.sleep(1)
    return job_seconds(job), job["result"]["episodes"]


def on_the_command_line(_: Path, lander: Path, workers: int) -> tuple[float, list]:
    began = time.monotonic()
    result = rollcast_json("evaluate", lander, "--episodes", EPISODES, "--workers", workers)
    return time.monotonic() - began, result["episodes"]


def worker_scaling(folder: Path, lander: Path) -> None:
    """Time one large evaluation on 1 worker and on 2."""
    for where in (on_a_server, on_the_command_line):
        runs = [where(folder, lander, workers) for _ in range(ROUNDS) for workers in (1, 2)]
        assert all(episodes == runs[0][1] for _, episodes in runs), "the episodes differ"
        one, two = np.array([seconds for seconds, _ in runs]).reshape(ROUNDS, 2).T
        print(
            f"{where.__name__}: 1 worker {np.median(one):.1f} s, 2 workers {np.median(two):.1f} s, "
            f"ratios {np.round(one / two, 2)}, with equal episodes"
        )


def small_jobs(folder: Path, lander: Path) -> None:
    """Time a small job that is queued behind large ones."""
    with Server(folder / "data", lander, *QUIET) as server:
        for name, video in (("evaluations", None), ("recordings", {})):
            large = [server.submit(policy="lander", episodes=10_000, video=video) for _ in "123"]
            seconds = [job_seconds(server.run(policy="lander", max_steps=5)) for _ in range(5)]
            print(f"A 5-step job behind 3 {name} on 1 worker took {np.round(seconds, 1)} s")
            for job_id in large:
                server.http.delete(f"/render-jobs/{job_id}")


def killed_workers(folder: Path, lander: Path) -> None:
    """Time how soon a killed worker's range runs again."""
    data, seconds = folder / "data", []
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(folder))
        flags = ["--role", "api", "--redis-url", redis.url, *QUIET]
        server = stack.enter_context(Server(data, lander, *flags))
        victim, _ = (stack.enter_context(Worker(data, redis.url, *QUIET)) for _ in "12")
        server.submit(policy="lander", episodes=10_000, video=None)
        queue = JobQueue(redis.client())
        while len(seconds) < 5:
            time.sleep(8)  # It has then started, and its next child is a range that has just begun.
            process = psutil.Process(victim.process.pid)
            earlier = set(process.children())
            wait_for(lambda p=process, old=earlier: set(p.children()) - old)
            time.sleep(0.5)
            tries = {task: queue.last_failure(task).tries for task in queue.snapshot().running}
            began = time.monotonic()
            victim.stop()
            wait_for(lambda old=tries: any(queue.last_failure(t).tries > old[t] for t in old))
            seconds.append(time.monotonic() - began)
            victim.start()
    print(f"A killed worker's range ran again after {np.round(seconds, 1)} s")


def send_large_requests(url: str, kind: str, ids: list[str], done: multiprocessing.Queue) -> None:
    """Send one kind of large request after another, and report each by its status."""
    frames = np.random.default_rng(0).integers(256, size=(64, 210, 160, 3)).tolist()
    body = (
        json.dumps({"policy": "atari", "observations": frames}).encode() if kind == "act" else b""
    )
    paths = {
        "list": ["/render-jobs", "/render-jobs?view=summary"],
        "download": [f"/render-jobs/{i}{p}" for i in ids for p in ("", "/trace", "/episodes.csv")],
        "act": ["/act"],
    }[kind]
    del frames
    with httpx.Client(base_url=url, timeout=300, trust_env=False) as http:
        done.put("ready")
        for path in cycle(paths):
            with http.stream("POST" if body else "GET", path, content=body) as response:
                for _ in response.iter_raw():
                    pass
            done.put(f"{kind} {response.status_code}")


def missed_frames(act: Callable) -> str:
    """Run a game loop, and describe how many frames ended before their answer came."""
    frames, latencies = HZ * STREAM_SECONDS, []
    act(np.zeros(4))
    began, frame, in_time = time.perf_counter(), 0, 0
    while frame < frames:
        time.sleep(max(0, (due := began + frame / HZ) - time.perf_counter()))
        act(np.sin(frame + np.arange(4)))
        latencies.append(time.perf_counter() - due)
        in_time += latencies[-1] < 1 / HZ
        frame += 1 + int(latencies[-1] * HZ)
    p99, most = np.percentile(latencies, [99, 100]) * 1e3
    return f"missed {1 - in_time / frames:.2%} of frames (p99 {p99:.1f} ms, at most {most:.0f} ms)"


def a_game_beside_large_requests(folder: Path, _: Path) -> None:
    """Count a game's missed frames while other clients send large requests."""
    files = policies.saved(folder, atari=policies.atari())
    spawn = multiprocessing.get_context("spawn")
    with Server(folder / "data", policies.CARTPOLE, *files, *QUIET) as server, ExitStack() as stack:
        job = server.run(policy="cartpole", episodes=STORED_EPISODES, max_steps=20, video=None)
        (run,), jobs = folder.glob("data/jobs/*/*/*/run-*"), Store(folder / "data").jobs
        ids = [job["id"], *(new_job_id() for _ in range(STORED_JOBS - 1))]
        for job_id in ids[1:]:
            jobs.create(JobRecord(id=job_id, spec=job["spec"], versions=job["versions"]))
            jobs.publish(job_id, job["result"], run)
        print(f"With no server, a loop at {HZ} Hz {missed_frames(lambda _: None)}")
        agent = stack.enter_context(Client(server.grpc)).agent("cartpole")
        print(f"Alone, a stream {missed_frames(agent.act)}")
        done, ready, kinds = spawn.Queue(), 0, ("list", "download", "act")
        clients = [
            spawn.Process(target=send_large_requests, args=(server.url, k, ids, done))
            for k in kinds
        ]
        for client in clients:
            client.start()
        while ready < len(clients):
            ready += done.get() == "ready"
        for _ in range(ROUNDS):
            outcome = missed_frames(agent.act)
            answered = Counter(done.get() for _ in range(done.qsize()))
            print(f"Beside large requests, it {outcome}. They were answered: {dict(answered)}")
        process = psutil.Process(server.process.pid)
        print(f"Server peak {peak_megabytes(process):.0f} MB; all {megabytes(process):.0f} MB")
        for client in clients:
            client.kill()


if __name__ == "__main__":
    print_machine()
    measures = (worker_scaling, small_jobs, killed_workers, a_game_beside_large_requests)
    with TemporaryDirectory() as exports:
        lander = Path(exports, "lander.onnx")
        export = [*ROLLCAST, "export", sys.argv[1], "-o", lander]
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
        for measure in [globals()[name] for name in sys.argv[2:]] or measures:
            with TemporaryDirectory() as temporary:
                measure(Path(temporary), lander)
