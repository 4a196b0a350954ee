import os
import signal
import sys
from contextlib import ExitStack
from typing import NamedTuple

import psutil
import pytest
import rq

from rollcast import Client
from tests.support import policies
from tests.support.processes import REPOSITORY, Server, is_gone, wait_for
from tests.support.services import OWN_ENVIRONMENTS, Service, Worker
from tests.support.videos import decode


class Cluster(NamedTuple):
    """A server with no workers of its own, on a Redis that the test controls."""

    server: Server
    add_worker: object
    open_gate: object

    def start_gated_job(self):
        """Return the id of a job that is running, and goes on running until the gate opens."""
        job_id = self.server.submit(policy="gated")
        wait_for(lambda: self.server.job(job_id)["runs"])
        return job_id


@pytest.fixture
def cluster(tmp_path, redis):
    data, gate, allow = tmp_path / "data", tmp_path / "gate", ["--allow-folder", tmp_path]
    made = {"gated": policies.flicker(gate=gate), "quick": policies.flicker()}
    flags = [*policies.saved(tmp_path, **made), "--workers", 0, "--redis-url", redis.url, *allow]
    (scratch := tmp_path / "tmp").mkdir()
    with Server(data, *flags, *OWN_ENVIRONMENTS, cwd=REPOSITORY) as server, ExitStack() as workers:

        def add_worker():
            variables = os.environ | {"TMPDIR": str(scratch)}
            return workers.enter_context(Worker(data, redis.url, *allow, env=variables))

        yield Cluster(server, add_worker, gate.touch)


def test_a_killed_workers_job_runs_again_and_its_files_are_cleared_away(cluster, tmp_path):
    first, job_id = cluster.add_worker(), cluster.start_gated_job()
    (abandoned,) = (tmp_path / "tmp").iterdir()
    first.stop(signal.SIGKILL)
    os.utime(abandoned, (0, 0))  # A new folder is spared, in case it is about to be locked.
    cluster.add_worker()
    cluster.open_gate()
    job = cluster.server.ended(job_id)
    assert (job["status"], job["runs"], abandoned.exists()) == ("succeeded", 2, False)


def test_with_redis_down_submissions_are_refused_and_everything_else_goes_on(cluster, redis):
    server, _, running = cluster.server, cluster.add_worker(), cluster.start_gated_job()
    redis.stop()
    refused = server.http.post("/render-jobs", json={"policy": "quick"})
    assert (refused.status_code, "queue is unreachable" in refused.text) == (503, True)
    assert [server.http.get(path).status_code for path in ("/readyz", "/healthz")] == [503, 200]
    assert server.metric("rollcast_queue_up") == 0
    with Client(server.grpc) as client:
        assert client.agent("quick").act([0, 1, 0, 0]) == 1
    assert server.http.post(f"/render-jobs/{running}/cancel").json()["status"] == "cancelled"
    redis.start()
    wait_for(lambda: server.http.get("/readyz").is_success)
    server.run(policy="quick")  # So the cancelled job's process, which never ends, was stopped.
    assert len(server.http.get("/render-jobs").json()["jobs"]) == 2


def test_a_job_ends_while_redis_is_frozen(cluster, redis, tmp_path):
    _, job_id = cluster.add_worker(), cluster.start_gated_job()
    with redis.frozen():
        cluster.open_gate()
        wait_for(lambda: list(tmp_path.rglob("outcome.json")))
    job = cluster.server.job(job_id)
    assert (job["status"], job["runs"]) == ("succeeded", 1)


def test_after_redis_comes_back_empty_a_worker_registers_and_can_be_stopped(cluster, redis):
    worker, job_id = cluster.add_worker(), cluster.start_gated_job()
    (process,) = wait_for(psutil.Process(worker.process.pid).children)
    redis.wipe()
    cluster.server.http.post(f"/render-jobs/{job_id}/cancel").raise_for_status()
    wait_for(lambda: is_gone(process))
    cluster.server.run(policy="quick")
    assert cluster.server.metric("rollcast_workers") == 1


def test_a_short_job_runs_beside_one_that_holds_the_only_worker(cluster):
    _, job_id = cluster.add_worker(), cluster.start_gated_job()
    cluster.server.run(policy="quick")
    assert cluster.server.job(job_id)["status"] == "running"
    cluster.open_gate()
    assert cluster.server.ended(job_id)["runs"] == 1


def test_a_worker_that_spawns_as_on_macos_runs_a_job(cluster, redis, tmp_path):
    script = "import rollcast.jobs.worker as w, rollcast.cli.main as m; w.START_METHOD = 'spawn'"
    flags = ["--data", tmp_path / "data", "--redis-url", redis.url, *OWN_ENVIRONMENTS]
    with Service(sys.executable, "-c", f"{script}; m.main()", "worker", *flags, cwd=REPOSITORY):
        assert cluster.server.run(policy="quick")["result"]["videos"][0]["frames"] == 11


def test_on_sigterm_a_worker_finishes_its_job_and_takes_no_other(cluster, redis):
    worker, job_id = cluster.add_worker(), cluster.start_gated_job()
    next_id = cluster.server.submit(policy="quick")
    worker.process.terminate()
    (registered,) = rq.Worker.all(redis.client())
    wait_for(lambda: registered.shutdown_requested_date)
    cluster.open_gate()
    assert worker.process.wait(120) == 0
    assert cluster.server.job(job_id)["status"] == "succeeded"
    assert cluster.server.job(next_id)["status"] == "queued"


def test_a_job_that_hangs_in_native_code_is_killed_and_the_next_succeeds(cluster, redis, tmp_path):
    # A job has the limit of the server that accepts it, so the next one is not in a hurry.
    cluster.add_worker()
    flags = ["--role", "api", "--redis-url", redis.url, "--max-job-seconds", 3, *OWN_ENVIRONMENTS]
    files = policies.saved(tmp_path, hang=policies.flicker("hang"))
    with Server(tmp_path / "data", *files, *flags, cwd=REPOSITORY) as strict:
        job = strict.ended(strict.submit(policy="hang"))
    assert (job["status"], job["runs"]) == ("failed", 1)
    assert "limit of 3 seconds (--max-job-seconds)" in job["error"]
    (video,) = cluster.server.run(policy="quick")["result"]["videos"]
    assert decode(cluster.server.http.get(video["url"]).content).frames == 11


def test_the_built_in_queue_is_started_again_and_refilled(tmp_path):
    with Server(tmp_path, policies.CARTPOLE, "--workers", 0) as server:
        server.submit(policy="cartpole")
        queue = server.descendant("unixsocket")
        queue.kill()
        wait_for(lambda: is_gone(queue))
        assert wait_for(lambda: server.metric("rollcast_queue_depth") == 1)


def test_ended_jobs_are_removed_once_they_are_old_and_open_ones_never(tmp_path):
    with Server(tmp_path, policies.CARTPOLE, "--workers", 0, "--keep-jobs-days", 1e-5) as server:
        waiting, ended = server.submit(policy="cartpole"), server.submit(policy="cartpole")
        server.http.post(f"/render-jobs/{ended}/cancel")
        wait_for(lambda: not list(tmp_path.rglob(ended)))
        assert [job["id"] for job in server.http.get("/render-jobs").json()["jobs"]] == [waiting]
