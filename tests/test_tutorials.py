"""The tutorials, block by block. A command must print what its page shows, apart from numbers."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from shutil import which
from typing import NamedTuple

import yaml

from rollcast import HttpClient, Policy
from tests.deploy.cluster import api_server
from tests.deploy.pods import Node
from tests.support.needs import require
from tests.support.processes import REPOSITORY, free_port, wait_for
from tests.support.services import Service
from tests.support.videos import decode, shows_motion

NEEDS_A_CLUSTER = "# Needs a real cluster"
BLOCK = re.compile(r"(?:as\s`(\S+)`:\n\n)?```(\w+)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


class Block(NamedTuple):
    file: str
    language: str
    code: str
    output: str


def without_numbers(text):
    """Versions, job ids, state and results depend on the run, and so do the widths of columns."""
    text = re.sub(r'"state":\[.*?\]|\b[0-9a-f]{16,}\b|-?\d[\d,.]*(e-\d+)?', "N", text)
    return [line.split() for line in text.strip().splitlines()]


class Reader:
    """Follows a page in one shell session: it saves the files, and runs the commands."""

    def __init__(self, page, folder, **variables):
        self._blocks = list(map(Block._make, BLOCK.findall((REPOSITORY / page).read_text())))
        self._folder, self.addresses = folder, {}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables = os.environ | {"PATH": path, "CHECKOUT": str(REPOSITORY)} | variables

    def follow(self, until=None):
        """Go on to the end, or up to the block that has this text."""
        while self._blocks and not (until and until in self._blocks[0].code):
            block = self._next()
            if block.file:
                (self._folder / block.file).write_text(block.code)
            elif not block.code.startswith(NEEDS_A_CLUSTER):
                assert without_numbers(self._run(block)) == without_numbers(block.output)
        assert bool(self._blocks) == bool(until)

    @contextmanager
    def second_terminal(self):
        """Keep the next command running, once it has printed what the page shows."""
        block = self._next()
        options = {"cwd": self._folder, "env": self.variables, "stdout": subprocess.PIPE}
        with Service("sh", "-c", f"exec {block.code}", text=True, **options) as server:
            lines = [server.process.stdout.readline() for _ in block.output.splitlines()]
            assert "".join(lines) == block.output
            yield
            assert server.stop(signal.SIGINT) == 0

    def _next(self):
        block = self._blocks.pop(0)
        for shown, real in self.addresses.items():
            block = Block._make(text.replace(shown, real) for text in block)
        return block

    def _run(self, block):
        assert block.language == "sh"
        kept = self._folder / ".variables"
        script = ["sh", "-ec", f"{block.code}env -0 > {kept}"]
        options = {"cwd": self._folder, "env": self.variables, "timeout": 240}
        done = subprocess.run(script, capture_output=True, text=True, **options)
        print(f"$ {block.code}{done.stdout}")
        assert done.returncode == 0, done.stderr
        self.variables = dict(each.split("=", 1) for each in kept.read_text().split("\0")[:-1])
        return done.stdout


def shows_heat(image):
    """Above the time axis, only a heat map has warm colours."""
    red, _, blue = image[: len(image) // 2].astype(int).T
    return bool((red - blue > 150).any())


def test_a_checkpoint_becomes_a_clip_with_saliency(tmp_path):
    Reader("docs/tutorial-video.md", tmp_path).follow()
    whole, clip = decode(tmp_path / "catch.mp4"), decode(tmp_path / "why.gif")
    assert shows_motion(whole.images)
    assert clip.seconds < whole.seconds / 3
    assert (shows_heat(clip.images[0]), shows_heat(whole.images[0])) == (True, False)


def test_a_policy_moves_characters_in_godot(tmp_path):
    require(which("godot"), "Godot 4 on PATH, which .ci/install-godot installs")
    grpc, http = str(free_port()), str(free_port())
    homes = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("DATA", "CONFIG", "CACHE")}
    ports = {"ROLLCAST_GRPC_PORT": grpc, "ROLLCAST_HTTP_PORT": http}
    reader = Reader("docs/tutorial-game.md", tmp_path, **ports, **homes)
    reader.addresses = {":50051": f":{grpc}", ":8000": f":{http}"}
    reader.follow(until="rollcast serve")
    with reader.second_terminal():
        reader.follow()


class NodeWithVolume(Node):
    def localise(self, text, address):
        return str(self._folder / "volume") if text == "/data" else super().localise(text, address)


def test_a_chart_leads_to_a_gated_rollout_and_back(tmp_path):
    for name in ("cluster", "node", "work"):
        (tmp_path / name).mkdir()
    with api_server(tmp_path / "cluster") as cluster:
        access = {"KUBECONFIG": str(tmp_path / "cluster/config"), "HOME": str(tmp_path)}
        reader = Reader("docs/tutorial-rollout.md", tmp_path / "work", **access)
        reader.follow(until="port-forward")
        installed = yaml.safe_load_all(cluster("helm", "get", "manifest", "rollcast").stdout)
        manifests = {(each["kind"], each["metadata"]["name"]): each for each in installed if each}

        with NodeWithVolume(tmp_path / "node", manifests, {}) as node:
            node.start("StatefulSet", "rollcast-redis")
            for role in ("api", "act", "worker"):
                node.start("Deployment", f"rollcast-{role}")
            api, act = node.endpoints("rollcast-api", 8000), node.endpoints("rollcast-act", 50051)
            reader.addresses = {"127.0.0.1:8000": api, "127.0.0.1:50051": act}
            reader.follow(until="policies show")

            client = HttpClient(api, token=reader.variables["ROLLCAST_TOKEN"])
            weak, good = (
                Policy.load(tmp_path / f"work/{n}.onnx").version for n in ("weak", "good")
            )

            def reported():
                versions = client.stats("npc")["versions"]
                return sum(each["actions"] for each in versions.values()) == 100 * 600 and versions

            traffic = wait_for(reported)
            assert traffic[good]["mean_return"] > 5 * traffic[weak]["mean_return"]
            assert traffic[good]["errors"] == traffic[weak]["errors"] == 0
            reader.follow(until="rollback")
            assert client.policy("npc")["version"] == good
            reader.follow()
            assert client.policy("npc")["version"] == weak
