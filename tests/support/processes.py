"""The real command and the real server, as a user runs them."""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from secrets import randbelow

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

ROLLCAST = [sys.executable, "-m", "rollcast"]
REPOSITORY = Path(__file__).parents[2]


def rollcast(*arguments, command=ROLLCAST, **options):
    line = [*command, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, **options)


def rollcast_json(*arguments, **options):
    done = rollcast(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def free_port():
    """Below the range that the kernel hands out, so that it stays free while a server restarts."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", 20_000 + randbelow(12_000))) as probe,
        ):
            return probe.getsockname()[1]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Server:
    def __init__(self, data, *arguments, verb="serve", command=ROLLCAST, **options):
        flags = ["--data", data, "--grpc-port", 0, "--http-port", 0, "--json", *arguments]
        self.process = subprocess.Popen(
            [*command, verb, *map(str, flags)], stdout=subprocess.PIPE, text=True, **options
        )
        addresses = json.loads(self.process.stdout.readline() or "{}")
        assert addresses, "the server did not start"
        self.grpc, self.url = addresses["grpc"], addresses["http"]
        self.ws = self.url.replace("http", "ws", 1)
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    @classmethod
    def acting(cls, data, *arguments, **options):
        return cls(data, "--role", "act", *arguments, **options)

    def upload(self, name, data):
        return self.http.put(f"/policies/{name}", content=data).raise_for_status().json()["version"]

    def submit(self, **spec):
        response = self.http.post("/render-jobs", json=spec)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, job_id):
        return self.http.get(f"/render-jobs/{job_id}").raise_for_status().json()

    def ended(self, job_id):
        wait_for(lambda: self.job(job_id)["status"] not in ("queued", "running"), 300)
        return self.job(job_id)

    def run(self, **spec):
        job = self.ended(self.submit(**spec))
        assert job["status"] == "succeeded", job["error"]
        return job

    def metric(self, name, **labels):
        """The sum of its series that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def command_lines(self):
        """Of its descendants, by process. One that exits meanwhile, as a job's does, is left out.

        A child has multiprocessing's command line until it has started its own program.
        """
        lines = {}
        for process in self.descendants():
            with suppress(psutil.NoSuchProcess):
                lines[process] = " ".join(process.cmdline())
        return lines

    def descendant(self, text):
        """Wait for the one descendant with this text in its command line."""
        (process,) = wait_for(
            lambda: [each for each, line in self.command_lines().items() if text in line]
        )
        return process

    def stop(self, how=signal.SIGINT):
        self.process.send_signal(how)
        self.process.communicate(timeout=60)
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        if self.process.poll() is None:
            self.stop()
