"""Real Redis, S3 and worker processes on loopback, which a test may kill and start again."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from select import select

from obstore.store import S3Store
from redis import Redis

from tests.support.needs import require
from tests.support.processes import REPOSITORY, ROLLCAST, free_port, wait_for

OWN_ENVIRONMENTS = ["--allow-module", "tests.support.own_environments"]


class Service:
    """A program that runs until its block ends. Without the program, the test is skipped."""

    def __init__(self, *command, **options):
        require(shutil.which(command[0]), command[0])
        self._command, self._options = list(map(str, command)), options
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, **self._options)

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(120)

    @contextmanager
    def frozen(self):
        """It accepts connections, and answers none."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def accepts(port, host="127.0.0.1"):
    """Whether something is listening on this port."""
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class RedisServer(Service):
    """A Redis server that keeps its data across a restart. `settings` are lines of its config."""

    def __init__(self, folder, *settings, port_setting="port", flags=()):
        self.port = free_port()
        self.url, self._folder = f"redis://127.0.0.1:{self.port}", folder / f"redis-{self.port}"
        self._folder.mkdir()
        defaults = ["bind 127.0.0.1", "port 0", f"{port_setting} {self.port}", "appendonly yes"]
        (config := folder / f"redis-{self.port}.conf").write_text("\n".join([*defaults, *settings]))
        super().__init__(
            "redis-server", config, *flags, cwd=self._folder, stdout=subprocess.DEVNULL
        )

    def start(self):
        super().start()
        wait_for(lambda: accepts(self.port))

    def wipe(self):
        """Restart it with no data."""
        self.stop()
        shutil.rmtree(self._folder)
        self._folder.mkdir()
        self.start()

    def client(self, **options):
        return Redis("127.0.0.1", self.port, **options)


class ManagedRedis(ExitStack):
    """A primary and a replica behind one address, as a cloud provider has them.

    After a failover, new connections reach the new primary, and old ones stay on the demoted one.
    """

    def __init__(self, folder):
        super().__init__()
        self.primary, self.replica = (
            self.enter_context(RedisServer(folder, "repl-diskless-sync-delay 0")) for _ in "12"
        )
        self.replica.client().replicaof("127.0.0.1", self.primary.port)
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def fail_over(self):
        self.primary, self.replica = self.replica, self.primary
        self.primary.client().replicaof("NO", "ONE")
        self.replica.client().replicaof("127.0.0.1", self.primary.port)

    def _accept(self):
        with suppress(OSError):
            while connection := self._listener.accept()[0]:
                threading.Thread(target=self._forward, args=[connection], daemon=True).start()

    def _forward(self, client):
        address = ("127.0.0.1", self.primary.port)
        with client, suppress(OSError), socket.create_connection(address) as server:
            other = {client: server, server: client}
            while data := (source := select(other, [], [])[0][0]).recv(1 << 16):
                other[source].sendall(data)


class Worker(Service):
    """`rollcast worker`, allowed to use the tests' own environments."""

    def __init__(self, data, redis_url, *flags, **options):
        storage = ["--data", data, "--redis-url", redis_url, *OWN_ENVIRONMENTS]
        super().__init__(*ROLLCAST, "worker", *storage, *flags, cwd=REPOSITORY, **options)


class S3Server(Service):
    """SeaweedFS, with one bucket. Clients are always given the endpoint and the credentials."""

    def __init__(self, folder):
        port, key = free_port(), {"accessKey": "test", "secretKey": "test-secret"}
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": key["accessKey"],
            "AWS_SECRET_ACCESS_KEY": key["secretKey"],
            "AWS_REGION": "us-east-1",
        }
        self.environment = os.environ | self.variables
        identity = {
            "name": "test",
            "credentials": [key],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = [f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        flags += ["-s3", f"-s3.port={port}", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"]
        flags += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"]
        flags += [f"-{part}.port={free_port()}" for part in ("master", "volume", "filer")]
        flags += [
            f"-{part}.port.grpc={free_port()}" for part in ("master", "volume", "filer", "s3")
        ]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        super().__init__("weed", "server", *flags, cwd=folder, **quiet)

    def start(self):
        super().start()
        wait_for(self._takes_writes)

    def _takes_writes(self):
        options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
        config = {name.lower(): value for name, value in self.variables.items()}
        with suppress(Exception):  # The first write also makes the bucket.
            return S3Store("rollcast", config=config, **options).put("ready", b"yes")
        assert self.process.poll() is None
        return False


def certificate(folder):
    """Make a self-signed certificate for 127.0.0.1. Return its file and its key's file."""
    require(shutil.which("openssl"), "openssl")
    files = folder / "cert.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    arguments = [*command.split(), *names, "-out", files[0], "-keyout", files[1]]
    subprocess.run(arguments, check=True, capture_output=True)
    return files
