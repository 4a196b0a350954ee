"""Jobs under random faults, checked against an undisturbed run.

python -m tests.faults.soak JOBS [SEED]
"""

import json
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from rollcast import HttpClient
from tests.support import policies
from tests.support.jobs import evaluate
from tests.support.processes import REPOSITORY, ROLLCAST, free_port, wait_for
from tests.support.services import OWN_ENVIRONMENTS, ManagedRedis, S3Server, Service, Worker
from tests.support.videos import decode

STORE = "s3://rollcast/soak"
SMALL = {"policy": "cartpole", "mode": "sample", "random_actions": 0.3, "max_steps": 100}
LARGE = (
    {"policy": "lottery", "mode": "sample", "episodes": 448, "keep": "best"},
    {"policy": "lottery", "mode": "sample", "until": {"min_return": 399, "max_episodes": 900}},
    {"policy": "lottery", "compare": ["random"], "episodes": 224, "keep": "worst"},
)
LARGE_EVERY = 20
SECONDS_BETWEEN_FAULTS = (1, 5)
MAX_OPEN_JOBS = 20


def spec_of(number):
    """A large job takes about 6 seconds, which is long enough to be split."""
    if number % LARGE_EVERY:
        return SMALL | {"seed": number}
    return LARGE[number // LARGE_EVERY % len(LARGE)] | {"seed": 400 * number}


class Submitter:
    """Submits each job until it gets a 202, and keeps the first outcome that it sees of each."""

    def __init__(self, port, count):
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=3, trust_env=False)
        self.count, self.ids, self.outcomes, self.refusals = count, [], {}, 0

    def poll(self):
        with suppress(httpx.TransportError):
            while len(self.ids) < min(self.count, len(self.outcomes) + MAX_OPEN_JOBS):
                spec, key = spec_of(len(self.ids)), {"Idempotency-Key": str(len(self.ids))}
                response = self.http.post("/render-jobs", json=spec, headers=key)
                if response.status_code == 503:
                    self.refusals += 1
                    break
                self.ids.append(response.raise_for_status().json()["id"])
            for job_id in set(self.ids) - self.outcomes.keys():
                response = self.http.get(f"/render-jobs/{job_id}?view=summary")
                if response.status_code != 503 and response.raise_for_status().json()["ended_at"]:
                    self.outcomes[job_id] = response.json()


class Deployment(ExitStack):
    """A bucket, Redis with a replica, an HTTP server and 2 workers."""

    def __init__(self, folder, port):
        super().__init__()
        log = self.enter_context((folder / "log").open("a"))
        self.bucket = self.enter_context(S3Server(folder))
        self.redis = redis = self.enter_context(ManagedRedis(folder))
        options = {"stdout": log, "stderr": log, "env": self.bucket.environment}
        files = policies.saved(folder, lottery=policies.lottery(period=400, step_seconds=0.013))
        flags = ["--role", "api", "--data", STORE, "--redis-url", redis.url, "--http-port", port]
        command = [*ROLLCAST, "serve", policies.CARTPOLE, *files, *flags, *OWN_ENVIRONMENTS]
        self.server = self.enter_context(Service(*command, cwd=REPOSITORY, **options))
        self.workers = [self.enter_context(Worker(STORE, redis.url, **options)) for _ in "12"]

    def faults(self, rng, wait, max_freeze):
        """Each fault's name, and the function that causes and ends it."""

        def kill(service):
            service.stop()
            wait(rng.random())
            service.start()

        def freeze():
            with self.bucket.frozen():
                wait(rng.triangular(1, max_freeze, 1))

        return [
            *(("worker killed", partial(kill, worker)) for worker in self.workers),
            ("server killed", partial(kill, self.server)),
            ("Redis killed", lambda: kill(self.redis.primary)),
            ("Redis failover", self.redis.fail_over),
            ("bucket frozen", freeze),
        ]

    def supervise(self):
        for service in (self.server, *self.workers):
            if service.process.poll() is not None:
                service.start()


def soak(folder, count, seed, max_freeze=45):
    rng, port, faults = random.Random(seed), free_port(), Counter()
    submitter, start_time = Submitter(port, count), time.monotonic()

    def wait(seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            submitter.poll()
            time.sleep(0.2)

    with Deployment(folder, port) as deployment:
        order = []
        while order or len(submitter.outcomes) < count:
            wait(rng.uniform(*SECONDS_BETWEEN_FAULTS))
            deployment.supervise()
            if not faults["Redis wiped"] and len(submitter.outcomes) >= count // 2:
                faults["Redis wiped"] += 1
                deployment.redis.primary.wipe()
            elif order or (submitter.outcomes and (len(submitter.ids) < count or len(faults) < 2)):
                if not order:
                    rng.shuffle(order := deployment.faults(rng, wait, max_freeze))
                name, cause = order.pop()
                faults[name] += 1
                cause()
        seconds = time.monotonic() - start_time
        check(submitter, folder)
    log = (folder / "log").read_text()
    return {
        "jobs": count,
        "seconds": round(seconds),
        "faults": faults,
        "runs": Counter(job["runs"] for job in submitter.outcomes.values()),
        "split jobs": len({line.split()[-1] for line in log.splitlines() if "is split" in line}),
        "queued again": log.count("Queuing"),
        "503s": submitter.refusals,
    }


def check(submitter, folder):
    files = {"cartpole": policies.CARTPOLE.read_bytes(), "lottery": policies.lottery(period=400)}
    http, submitter.http.timeout = submitter.http, 60
    wait_for(lambda: is_up(http))
    for number, job_id in enumerate(submitter.ids):
        spec, first = spec_of(number), submitter.outcomes[job_id]
        job = http.get(f"/render-jobs/{job_id}").raise_for_status().json()
        assert job["status"] == "succeeded", job["error"]
        episodes = job["result"].pop("episodes")
        assert job | {"runs": 0} == first | {"runs": 0}, "it ended twice"
        undisturbed = evaluate(folder, {spec["policy"]: files[spec["policy"]]}, **spec)
        assert episodes == undisturbed.model_dump()["episodes"]
        assert job["result"]["kept"] == undisturbed.kept
        video = http.get(f"/render-jobs/{job_id}/video").content
        assert decode(video, keep_every=1000).frames == episodes[0]["steps"] + 1
    assert len(list(HttpClient(str(http.base_url)).jobs(view="summary"))) == submitter.count
    lines = (folder / "log").read_text().splitlines()
    assert max(Counter(line.split()[-1] for line in lines if "succeeded" in line).values()) == 1


def is_up(http):
    with suppress(httpx.TransportError):
        return http.get("/readyz").is_success
    return False


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        print(json.dumps(soak(Path(temporary), int(sys.argv[1]), int((sys.argv[2:] or [0])[0]))))
