"""Rendered pods as local processes. Each has its own loopback address, and so its own ports."""

import os
import random
import re
import shutil
import signal
import sys
from base64 import b64decode
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import httpx

from tests.support.processes import ROLLCAST, wait_for
from tests.support.services import Service, accepts


class Node:
    def __init__(self, folder, manifests, secrets):
        self._folder, self._manifests, self._secrets = folder, manifests, dict(secrets)
        for (kind, name), manifest in manifests.items():
            if kind == "Secret":
                self._secrets[name] = {
                    k: b64decode(v).decode() for k, v in manifest["data"].items()
                }
        network = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
        self._addresses = (f"{network}.{host}" for host in count(1))
        self.pods = []
        (folder / "bin").mkdir()
        (folder / "bin/valkey-server").symlink_to(shutil.which("redis-server"))

    def start(self, kind, name):
        """Every replica of a workload, once each has passed its probes."""
        spec = self._manifests[kind, name].get("spec")
        template = spec.get("template", self._manifests[kind, name])
        pods = [Pod(self, template, next(self._addresses)) for _ in range(spec.get("replicas", 1))]
        self.pods += pods
        return [pod.wait_until_ready() for pod in pods]

    def endpoints(self, service, port):
        spec = self._manifests["Service", service]["spec"]
        (target,) = (each["targetPort"] for each in spec["ports"] if each["port"] == port)
        chosen = [pod for pod in self.pods if spec["selector"].items() <= pod.labels.items()]
        return ",".join(f"{pod.address}:{pod.ports[target]}" for pod in chosen)

    def variables(self, container):
        found = {}
        for source in container.get("envFrom", ()):
            found |= self._secrets[source["secretRef"]["name"]]
        for each in container["env"]:
            if "value" in each:
                found[each["name"]] = each["value"]
                continue
            secret = each["valueFrom"]["secretKeyRef"]
            if not secret.get("optional") or secret["key"] in self._secrets[secret["name"]]:
                found[each["name"]] = self._secrets[secret["name"]][secret["key"]]
        return found

    def localise(self, text, address):
        (data := self._folder / address).mkdir(exist_ok=True)
        text = text.replace("0.0.0.0", address).replace("dir /data", f"dir {data}")
        return re.sub(
            r"([\w-]+)\.default\.svc:(\d+)", lambda m: self.endpoints(m[1], int(m[2])), text
        )

    @property
    def path(self):
        return os.pathsep.join(
            [str(self._folder / "bin"), str(Path(sys.executable).parent), os.defpath]
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self.pods:
            pod.stop()


class Pod(Service):
    def __init__(self, node, template, address):
        self.address, self.labels, self._spec = (
            address,
            template["metadata"]["labels"],
            template["spec"],
        )
        (self._container,) = self._spec["containers"]
        self.ports = {
            each["name"]: each["containerPort"] for each in self._container.get("ports", ())
        }
        self.variables = {
            k: node.localise(v, address) for k, v in node.variables(self._container).items()
        }
        command = [*self._container.get("command", ROLLCAST), *self._container.get("args", ())]
        local = [node.localise(part, address) for part in command]
        super().__init__(*local, env=self.variables | {"PATH": node.path})

    def wait_until_ready(self):
        for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
            if probe := self._container.get(kind):
                wait_for(partial(self._passes, probe))
        return self

    def roll(self):
        """As the kubelet would, less the pause that lets addresses spread."""
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(self._spec["terminationGracePeriodSeconds"]) == 0
        self.start()
        self.wait_until_ready()

    def _passes(self, probe):
        assert self.process.poll() is None
        if "tcpSocket" in probe:
            return accepts(self.ports[probe["tcpSocket"]["port"]], self.address)
        get = probe["httpGet"]
        url = f"{get['scheme']}://{self.address}:{self.ports[get['port']]}{get['path']}"
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).is_success
        return False
