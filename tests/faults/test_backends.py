import os
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import onnx
import pytest

from rollcast import Client
from tests.support import policies
from tests.support.needs import require
from tests.support.processes import ROLLCAST, Server, free_port, rollcast, wait_for
from tests.support.services import ManagedRedis, RedisServer, S3Server, certificate
from tests.support.videos import decode

SHORT = {"policy": "cartpole", "max_steps": 5}
PASSWORD = "p@ss/w0rd:#1"


def test_redis_with_a_password_and_tls_and_no_secret_in_the_logs(tmp_path):
    cert, key = certificate(tmp_path)
    settings = [f"tls-cert-file {cert}", f"tls-key-file {key}", "tls-auth-clients no"]
    with RedisServer(
        tmp_path, *settings, f'requirepass "{PASSWORD}"', port_setting="tls-port"
    ) as redis:
        url, log = f"rediss://127.0.0.1:{redis.port}?ssl_ca_certs={cert}", tmp_path / "log"
        flags = ["--redis-url", url, "--redis-password", PASSWORD, "--log-level", "debug"]
        with (
            log.open("w") as errors,
            Server(tmp_path, policies.CARTPOLE, *flags, stderr=errors) as server,
        ):
            server.run(**SHORT)
            command_lines = "\n".join(server.command_lines().values())
        wrong = rollcast("worker", "--redis-url", url, "--redis-password", "guess")
        unescaped = rollcast("worker", "--redis-url", url.replace("//", f"//:{PASSWORD}@", 1))
    assert "rollcast worker" in command_lines
    assert PASSWORD not in command_lines
    assert "invalid username-password" in wrong.stderr
    assert "--redis-password" in unescaped.stderr
    assert "w0rd" not in log.read_text() + unescaped.stderr


def test_jobs_go_on_after_sentinel_has_replaced_the_master(tmp_path):
    secret = ["requirepass sesame", "masterauth sesame", "repl-diskless-sync-delay 0"]
    with ExitStack() as stack:
        master = stack.enter_context(RedisServer(tmp_path, *secret))
        replica = stack.enter_context(
            RedisServer(tmp_path, *secret, f"replicaof 127.0.0.1 {master.port}")
        )
        wait_for(lambda: replica.client(password="sesame").info()["master_link_status"] == "up")
        watch = [
            f"monitor jobs 127.0.0.1 {master.port} 1",
            "auth-pass jobs sesame",
            "down-after-milliseconds jobs 1000",
        ]
        settings = ["requirepass sesame", *(f"sentinel {each}" for each in watch)]
        sentinel = stack.enter_context(RedisServer(tmp_path, *settings, flags=["--sentinel"]))
        url = f"redis+sentinel://:sesame@127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/jobs/2"
        server = stack.enter_context(Server(tmp_path, policies.CARTPOLE, "--redis-url", url))
        server.run(**SHORT)
        # Sentinel can promote only a replica that it has found and heard from.
        known = partial(sentinel.client(password="sesame").sentinel_slaves, "jobs")
        wait_for(lambda: [each["master-link-status"] for each in known()] == ["ok"])
        master.stop()
        wait_for(lambda: server.http.get("/readyz").is_success)
        server.run(**SHORT)
        assert replica.client(password="sesame", db=2).keys("rq:*")


def test_jobs_go_on_after_the_server_behind_a_plain_url_is_demoted(tmp_path):
    with (
        ManagedRedis(tmp_path) as redis,
        Server(tmp_path / "data", policies.CARTPOLE, "--redis-url", redis.url) as server,
    ):
        server.run(**SHORT)
        redis.fail_over()
        wait_for(lambda: server.http.get("/readyz").is_success)
        server.run(**SHORT)
        assert server.metric("rollcast_workers") == 1


@pytest.mark.parametrize("verb", ["serve", "worker"])
def test_redis_in_cluster_mode_is_refused_at_the_start(tmp_path, verb):
    with RedisServer(tmp_path, "cluster-enabled yes", f"cluster-port {free_port()}") as redis:
        redis.client().execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        ports = ["--grpc-port", 0, "--http-port", 0] if verb == "serve" else []
        done = rollcast(verb, "--data", tmp_path / "data", "--redis-url", redis.url, *ports)
    assert (done.returncode, "Redis runs in cluster mode" in done.stderr) == (1, True)


def test_the_main_job_on_a_bucket_and_through_its_outage(tmp_path):
    with (
        S3Server(tmp_path) as s3,
        Server("s3://rollcast/a", env=s3.environment, cwd=tmp_path) as server,
    ):
        server.upload("cartpole", policies.CARTPOLE.read_bytes())
        url = server.run(**SHORT)["result"]["videos"][0]["url"]
        s3.stop()
        for method, path, body in [
            ("POST", "/render-jobs", b'{"policy": "cartpole"}'),
            ("PUT", "/policies/echo", policies.echo()),
            ("GET", url, None),
        ]:
            problem = server.http.request(method, path, content=body).json()
            assert (problem["status"], problem["detail"][:16]) == (503, "The store failed")
            assert "refused" in problem["detail"]
        assert server.http.get("/readyz").status_code == 503
        with Client(server.grpc) as client:
            assert client.agent("cartpole").act([0, 0, 0.1, 1]) == 1
        s3.start()
        assert decode(server.http.get(url).content).frames == 6
        assert len(server.http.get("/render-jobs").json()["jobs"]) == 1
        assert len(server.http.get("/policies").json()["policies"]) == 1


@pytest.mark.parametrize("full", ["store", "scratch"])
def test_a_full_disk_fails_the_job_by_name_and_leaves_nothing_partial(tmp_path, full):
    folders = {name: tmp_path / name for name in ("store", "scratch")}
    for folder in folders.values():
        folder.mkdir()
    script = f'mount -t tmpfs -o size=256k small {folders[full]} && exec "$@"'
    on_a_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
    require(subprocess.run([*on_a_small_disk, "true"]).returncode == 0, "mount namespaces")
    options = {
        "command": [*on_a_small_disk, *ROLLCAST],
        "env": os.environ | {"TMPDIR": str(folders["scratch"])},
    }
    with Server(folders["store"], policies.CARTPOLE, **options) as server:
        job = server.ended(server.submit(policy="cartpole", max_steps=400, video={"format": "mkv"}))
        assert (job["status"], "No space left" in job["error"]) == ("failed", True)
        assert server.http.get(f"/render-jobs/{job['id']}/video").status_code == 409
        upload = server.http.put("/policies/large", content=policies.adder() + padding(300_000))
        assert (upload.status_code, "No space left" in upload.text) == (503, True)
        seen = Path(f"/proc/{server.process.pid}/root{folders['store']}")
        kept = {file.name for file in (seen / "jobs").rglob("*") if file.is_file()}
        assert kept == {"job.json", "runs.json", "outcome.json"}
        assert not any(file.is_file() for file in (seen / "policies/large").rglob("*"))
        assert [each["name"] for each in server.http.get("/policies").json()["policies"]] == [
            "cartpole"
        ]
        server.run(**SHORT)


def padding(size):
    """Joined to an ONNX file, it becomes that file's description."""
    return onnx.ModelProto(doc_string=" " * size).SerializeToString()
