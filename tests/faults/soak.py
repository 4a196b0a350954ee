"""Jobs under random kills, checked against an undisturbed run.

python -m tests.faults.soak JOBS [SEED]
"""

import json
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tests.support import policies
from tests.support.jobs import evaluate
from tests.support.processes import ROLLCAST, free_port
from tests.support.services import RedisServer, Service, Worker
from tests.support.videos import decode

SPEC = {"policy": "cartpole", "mode": "sample", "random_actions": 0.3, "max_steps": 100}
SECONDS_BETWEEN_KILLS = (1, 5)
MAX_OPEN_JOBS = 20


class Submitter:
    """Submits each job until it gets a 202, and keeps the first outcome that it sees of each."""

    def __init__(self, port, count):
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.count, self.ids, self.outcomes, self.refusals = count, [], {}, 0

    def poll(self):
        with suppress(httpx.TransportError):
            while len(self.ids) < min(self.count, len(self.outcomes) + MAX_OPEN_JOBS):
                seed = len(self.ids)
                key = {"Idempotency-Key": str(seed)}
                response = self.http.post("/render-jobs", json=SPEC | {"seed": seed}, headers=key)
                if response.status_code == 503:
                    self.refusals += 1
                    break
                self.ids.append(response.raise_for_status().json()["id"])
            for job_id in set(self.ids) - self.outcomes.keys():
                if (job := self.job(job_id))["ended_at"]:
                    self.outcomes[job_id] = job

    def job(self, job_id):
        return self.http.get(f"/render-jobs/{job_id}").raise_for_status().json()


def soak(folder, count, seed):
    rng, port, data, kills = random.Random(seed), free_port(), folder / "data", Counter()
    submitter, start_time = Submitter(port, count), time.monotonic()
    with ExitStack() as stack:
        log = {"stderr": stack.enter_context((folder / "log").open("a"))}
        redis = stack.enter_context(RedisServer(folder))
        flags = ["--role", "api", "--data", data, "--redis-url", redis.url, "--http-port", port]
        api = Service(*ROLLCAST, "serve", policies.CARTPOLE, *flags, stdout=log["stderr"], **log)
        services = [("server", stack.enter_context(api)), ("redis", redis)]
        services += [("worker", stack.enter_context(Worker(data, redis.url, **log))) for _ in "12"]
        kill_order, next_kill = [], start_time
        while len(submitter.outcomes) < count:
            submitter.poll()
            if not kills["wipe"] and len(submitter.outcomes) >= count // 2:
                kills["wipe"] += 1
                redis.wipe()
            if submitter.outcomes and len(submitter.ids) < count and time.monotonic() > next_kill:
                kill_order = kill_order or rng.sample(services, len(services))
                kind, target = kill_order.pop()
                kills[kind] += 1
                target.stop()
                time.sleep(rng.random())
                submitter.poll()
                target.start()
                next_kill = time.monotonic() + rng.uniform(*SECONDS_BETWEEN_KILLS)
            # Restart as a supervisor would: a worker exits if Redis is absent.
            for _, service in services:
                if service.process.poll() is not None:
                    service.start()
            time.sleep(0.2)
        seconds = time.monotonic() - start_time
        check(submitter, folder)
    runs = Counter(job["runs"] for job in submitter.outcomes.values())
    return {
        "jobs": count,
        "seconds": round(seconds),
        "kills": kills,
        "runs": runs,
        "503s": submitter.refusals,
    }


def check(submitter, folder):
    files = {"cartpole": policies.CARTPOLE.read_bytes()}
    undisturbed = evaluate(folder, files, **SPEC, episodes=submitter.count).episodes
    for job_id, episode in zip(submitter.ids, undisturbed, strict=True):
        job = submitter.job(job_id)
        assert job | {"runs": 0} == submitter.outcomes[job_id] | {"runs": 0}, "it ended twice"
        assert job["status"] == "succeeded", job["error"]
        assert job["result"]["episodes"][0]["trajectory_sha256"] == episode.trajectory_sha256
        video = submitter.http.get(f"/render-jobs/{job_id}/video").content
        assert decode(video, keep_every=1000).frames == episode.steps + 1
    assert len(list(folder.glob("data/jobs/*/*/*"))) == submitter.count
    lines = (folder / "log").read_text().splitlines()
    assert max(Counter(line.split()[-1] for line in lines if "succeeded" in line).values()) == 1


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        print(json.dumps(soak(Path(temporary), int(sys.argv[1]), int((sys.argv[2:] or [0])[0]))))
