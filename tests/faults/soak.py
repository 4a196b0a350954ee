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
OPEN_AT_ONCE = 20


class Customer:
    """Submits each job until it has a 202, and keeps every ending that it is ever shown."""

    def __init__(self, port, count):
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.count, self.ids, self.endings, self.refusals = count, [], {}, 0

    def carry_on(self):
        with suppress(httpx.TransportError):
            while len(self.ids) < min(self.count, len(self.endings) + OPEN_AT_ONCE):
                seed = len(self.ids)
                key = {"Idempotency-Key": str(seed)}
                response = self.http.post("/render-jobs", json=SPEC | {"seed": seed}, headers=key)
                if response.status_code == 503:
                    self.refusals += 1
                    break
                self.ids.append(response.raise_for_status().json()["id"])
            for job_id in set(self.ids) - self.endings.keys():
                if (job := self.job(job_id))["ended_at"]:
                    self.endings[job_id] = job

    def job(self, job_id):
        return self.http.get(f"/render-jobs/{job_id}").raise_for_status().json()


def soak(folder, count, seed):
    draw, port, data, kills = random.Random(seed), free_port(), folder / "data", Counter()
    customer, began = Customer(port, count), time.monotonic()
    with ExitStack() as stack:
        log = {"stderr": stack.enter_context((folder / "log").open("a"))}
        redis = stack.enter_context(RedisServer(folder))
        flags = ["--role", "api", "--data", data, "--redis-url", redis.url, "--http-port", port]
        api = Service(*ROLLCAST, "serve", policies.CARTPOLE, *flags, stdout=log["stderr"], **log)
        victims = [("server", stack.enter_context(api)), ("redis", redis)]
        victims += [("worker", stack.enter_context(Worker(data, redis.url, **log))) for _ in "12"]
        queue, next_kill = [], began
        while len(customer.endings) < count:
            customer.carry_on()
            if not kills["wipe"] and len(customer.endings) >= count // 2:
                kills["wipe"] += 1
                redis.wipe()
            if customer.endings and len(customer.ids) < count and time.monotonic() > next_kill:
                queue = queue or draw.sample(victims, len(victims))
                kind, victim = queue.pop()
                kills[kind] += 1
                victim.stop()
                time.sleep(draw.random())
                customer.carry_on()
                victim.start()
                next_kill = time.monotonic() + draw.uniform(*SECONDS_BETWEEN_KILLS)
            for _, service in victims:  # As a supervisor would: a worker leaves if Redis is absent.
                if service.process.poll() is not None:
                    service.start()
            time.sleep(0.2)
        seconds = time.monotonic() - began
        check(customer, folder)
    runs = Counter(job["runs"] for job in customer.endings.values())
    return {
        "jobs": count,
        "seconds": round(seconds),
        "kills": kills,
        "runs": runs,
        "503s": customer.refusals,
    }


def check(customer, folder):
    files = {"cartpole": policies.CARTPOLE.read_bytes()}
    undisturbed = evaluate(folder, files, **SPEC, episodes=customer.count).episodes
    for job_id, episode in zip(customer.ids, undisturbed, strict=True):
        job = customer.job(job_id)
        assert job | {"runs": 0} == customer.endings[job_id] | {"runs": 0}, "it ended twice"
        assert job["status"] == "succeeded", job["error"]
        assert job["result"]["episodes"][0]["trajectory_sha256"] == episode.trajectory_sha256
        video = customer.http.get(f"/render-jobs/{job_id}/video").content
        assert decode(video, keep_every=1000).frames == episode.steps + 1
    assert len(list(folder.glob("data/jobs/*/*/*"))) == customer.count
    lines = (folder / "log").read_text().splitlines()
    assert max(Counter(line.split()[-1] for line in lines if "succeeded" in line).values()) == 1


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        print(json.dumps(soak(Path(temporary), int(sys.argv[1]), int((sys.argv[2:] or [0])[0]))))
