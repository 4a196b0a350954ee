"""How calls are shed, and how a large store lists."""

import asyncio
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import psutil

from benchmarks.common import QUIET, peak_megabytes, print_machine
from rollcast.store.jobs import JobOutcome, JobRecord, id_prefix_at
from rollcast.store.store import Store
from rollcast_client.v1.policy_pb2_grpc import PolicyServiceStub
from tests.support import policies
from tests.support.messages import request
from tests.support.processes import Server

STORED_JOBS = 100_000
FLOOD_SECONDS = 5


async def flood(address: str) -> None:
    """Call at 10 times the rate that the server can answer, and print the latencies."""
    message, times = request("slow", np.zeros((1, 4), np.float32)), {True: [], False: []}

    async def call() -> None:
        start = time.perf_counter()
        code = await stub.Act(message).code()
        assert code.name in ("OK", "RESOURCE_EXHAUSTED")
        times[code.name == "OK"].append(time.perf_counter() - start)

    async with grpc.aio.insecure_channel(address) as channel:
        stub = PolicyServiceStub(channel)
        for _ in range(30):
            await call()
        alone, start = np.median(times[True]), time.perf_counter()
        times[True].clear()
        async with asyncio.TaskGroup() as calls:
            for n in range(int(10 * FLOOD_SECONDS / alone)):
                await asyncio.sleep(start + n * alone / 10 - time.perf_counter())
                calls.create_task(call())
        for outcome, each in zip(("answered", "refused"), times.values(), strict=True):
            p50, p99 = np.percentile(each, [50, 99]) * 1e3
            print(f"At ten times capacity: {len(each)} {outcome}, p50 {p50:.0f}, p99 {p99:.0f} ms")
        await call()
        print(f"A call took {alone * 1e3:.0f} ms before, and {times[True][-1] * 1e3:.0f} ms after")


def overload(folder: Path) -> None:
    """Flood a server that has a slow policy, and print its peak memory."""
    with Server.acting(folder, *policies.saved(folder, slow=policies.slow()), *QUIET) as server:
        before = peak_megabytes(process := psutil.Process(server.process.pid))
        asyncio.run(flood(server.grpc))
        print(f"Peak memory went from {before:.0f} to {peak_megabytes(process):.0f} MB")


def listing(folder: Path) -> None:
    """Time pages of a large job list. Its records are written directly, one per second."""
    for n in range(STORED_JOBS):
        job_id = id_prefix_at(time.time() - n).ljust(24, "0")
        (job_folder := folder / f"jobs/{job_id[:5]}/{job_id[5:7]}/{job_id}").mkdir(parents=True)
        job = JobRecord(id=job_id, spec={"policy": "cartpole"}, versions={})
        (job_folder / "job.json").write_bytes(job.to_bytes())
        (job_folder / "outcome.json").write_bytes(JobOutcome(status="cancelled").to_bytes())
    middle = next(islice(Store(folder).jobs.ids(), STORED_JOBS // 2, None))
    with Server(folder, "--workers", 0, *QUIET) as server:
        for name, query in (("first", ""), ("middle", f"?before={middle}")):
            pages = [server.http.get(f"/render-jobs{query}") for _ in range(5)]
            assert len(pages[0].json()["jobs"]) == 50
            seconds = np.median([page.elapsed.total_seconds() for page in pages])
            print(f"The {name} page of {STORED_JOBS:,} jobs took {seconds * 1e3:.0f} ms")


if __name__ == "__main__":
    print_machine()
    for measure in (overload, listing):
        with TemporaryDirectory() as temporary:
            measure(Path(temporary))
