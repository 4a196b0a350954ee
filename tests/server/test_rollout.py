"""The rollout of docs/rollouts.md, command by command, while games play on two replicas."""

import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import numpy as np
import onnx
import pytest

from rollcast import Client, HttpClient, Policy
from rollcast.policy.file import version_of
from tests.support import policies
from tests.support.messages import ones
from tests.support.processes import REPOSITORY, Server, rollcast, rollcast_json, wait_for
from tests.support.videos import decode, shows_motion

CROWD, EPISODE = 1000, 5
TOKENS = ["--token", "all", "--act-token", "act", "--manage-token", "manage"]
FALLER = policies.build(
    """(float[n,4] observation) => (int64[n] action, float[n,2] logits) {
        logits = MatMul(observation, weights)
        action = ArgMax<axis=1, keepdims=0>(logits)
    }""",
    {"weights": np.float32([[0, 0], [0, 0], [1, -1], [1, -1]])},
    observation_space={"type": "box", "shape": [4]},
    action_space={"type": "discrete", "n": 2},
    choice={"rule": "softmax"},
    environment={"id": "CartPole-v1"},
)


class Game:
    """Its agents earn 1 a step, and all reset together."""

    def __init__(self, address):
        self.address, self.episodes, self.versions = address, 0, None

    def play(self, stopped):
        with Client(self.address, token="act") as client:
            crowd = client.agents("npc", CROWD, seed=5)
            while not stopped.is_set():
                for step in range(EPISODE):
                    crowd.act(np.zeros((CROWD, 4)), rewards=1, reset=[step == 0] * CROWD)
                    time.sleep(0.02)
                self.versions, self.episodes = np.array(crowd.versions), self.episodes + 1


def test_the_documented_rollout_fails_no_call(tmp_path):
    (twin := onnx.load(policies.CARTPOLE)).doc_string = "Plays as well as the first."
    files = {"npc": policies.CARTPOLE.read_bytes(), "npc-v2": twin.SerializeToString()}
    first, _, faller = policies.saved(tmp_path, **files, faller=FALLER)
    old, new = map(version_of, files.values())
    page = (REPOSITORY / "docs/rollouts.md").read_text()
    stage, split, show, more, promote, force = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)

    with ExitStack() as stack:
        api = stack.enter_context(Server(tmp_path / "data", first, *TOKENS))
        replicas = [stack.enter_context(Server.acting(tmp_path / "data", *TOKENS)) for _ in "ab"]
        games, stopped = [Game(each.grpc) for each in replicas], Event()
        threads = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(stopped.set)
        playing = [threads.submit(game.play, stopped) for game in games]
        variables = {"ROLLCAST_URL": api.url, "ROLLCAST_TOKEN": "all"}
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

        def run(command, status=0):
            options = {"cwd": tmp_path, "env": os.environ | variables, "capture_output": True}
            done = subprocess.run(command, shell=True, text=True, **options)
            assert done.returncode == status, done.stderr
            return done.stdout

        def share_becomes(expected):
            """Return who has the new version, once both replicas agree on such a share."""

            def has_settled():
                assert not any(each.done() and each.result() for each in playing)
                a, b = (game.versions == new for game in games)
                is_same = np.shape(a) and np.array_equal(a, b)
                spread = 3 * np.sqrt(expected * (1 - expected) / CROWD)
                return is_same and abs(a.mean() - expected) <= spread and [a]

            return wait_for(has_settled)[0]

        run(stage)
        share_becomes(0)
        run(split)
        few = share_becomes(0.05)
        client = HttpClient(api.url, token="act")
        wait_for(
            lambda: client.stats("npc")["versions"].get(new, {}).get("agents") == 2 * few.sum()
        )
        wait_for(lambda: client.stats("npc")["versions"][new]["episodes"])
        assert re.search(rf"{new} .* {2 * few.sum()} .* {EPISODE} ± 0\n", run(show))
        run(more)
        assert share_becomes(0.5)[few].all()

        run(f"rollcast push {faller} --name npc --alias faller")
        assert "The gate failed" in run(
            promote.replace("canary", "faller").strip() + " --episodes 10", 3
        )
        assert client.versions("npc")["splits"] == {"latest": {old: 50, new: 50}}
        assert "The gate passed" in run(promote)
        share_becomes(1)

        clients = [stack.enter_context(Client(each.ws, token="act")) for each in replicas]
        veterans = [each.agents("npc", 3) for each in clients]
        for crowd in veterans:
            crowd.act(np.zeros((3, 4)))
            assert crowd.version == new
        run(force)
        for crowd in veterans:
            wait_for(lambda crowd=crowd: (crowd.act(np.zeros((3, 4))), crowd.moved)[1])
            assert (crowd.moved, crowd.versions) == ([0, 1, 2], [old] * 3)
        share_becomes(0)
        stopped.set()
        assert [each.result() for each in playing] == [None, None]
        assert [each.metric("rollcast_act_errors_total") for each in replicas] == [0, 0]
        history = client.history("npc")["history"][::-1]
    assert [(each["action"], each["right"], each["forced"]) for each in history] == [
        ("upload", "command_line", False),
        *((action, "admin", False) for action in ("upload", "split", "split", "upload", "move")),
        ("rollback", "admin", True),
    ]
    assert history[5]["note"].startswith("Passed the gate of job")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A server, and the id of one sampled episode that went through a hand-over."""
    folder = tmp_path_factory.mktemp("recorded")
    (file,) = policies.saved(folder, npc=policies.adder())
    flags = [folder / "data", file, "--record", 1, *TOKENS, "--render-token", "render"]
    with Server(*flags) as server, Server.acting(*flags) as leaving:
        with Client([leaving.grpc, server.grpc], token="act") as client:
            while True:  # Each crowd begins on the next replica.
                crowd = client.agents("npc", 1, mode="sample", keep_state=False)
                crowd.act(ones())
                if leaving.metric("rollcast_act_streams"):
                    break
            for step in range(1, 20):
                if step == 10:
                    assert leaving.stop(signal.SIGTERM) == 0
                crowd.act(ones() * step, rewards=2)
            crowd.leave([0], rewards=2)
        client = HttpClient(server.url, token="render")
        (recording,) = wait_for(lambda: [r for r in client.recordings("npc") if r["ended_by"]])
        yield server, recording["id"]


def test_a_recording_replays_across_a_hand_over_into_a_video_and_downloads(recorded, tmp_path):
    server, recording = recorded
    remote = ["--url", server.url, "--token", "render"]
    replay = ["jobs", "submit", "npc", "--recording", recording, *remote]
    result = rollcast_json(*replay, "-o", tmp_path / "replay.mp4", "--gate-min-agreement", 1)
    assert (result["agreement"], result["replay"]["steps"], result["summary"]["mean"]) == (
        1,
        20,
        40,
    )
    assert shows_motion(decode(tmp_path / "replay.mp4").images)
    assert re.search(
        rf"{recording} .* 20 +40 +leave", rollcast("recordings", "list", *remote).stdout
    )
    rollcast("recordings", "download", recording, "-o", tmp_path / "a.npz", *remote)
    with np.load(tmp_path / "a.npz") as episode:
        assert episode["observations"].ravel().tolist() == [1, *range(1, 20)]
        assert episode["version"].item() == Policy(policies.adder(), "npc").version


def test_a_policy_without_an_environment_is_gated_on_agreement(recorded, tmp_path):
    server, recording = recorded
    (file,) = policies.saved(tmp_path, npc=policies.adder(gain=1.001))
    client = HttpClient(server.url, token="all")
    version = client.push(file, alias="canary")["version"]
    options = {"gate": {"min_agreement": 0.9}}
    failed = client.promote("npc@canary", **options)
    assert (failed["promoted"], "below the minimum of 0.9" in failed["reasons"][0]) == (False, True)
    assert recording in [job["spec"]["recording"] for job in failed["jobs"]]
    assert (
        "too few to judge" in client.promote("npc@canary", tolerance=0.5, **options)["reasons"][0]
    )
    assert list(client.recordings("npc@canary")) == []
    with Client(server.grpc, token="act") as game:
        crowd = game.agents("npc", 1)
        for _ in range(90):
            crowd.act(ones())
        game.agents("npc", 30).act(ones(30))  # Newer, and of one step each.
    wait_for(lambda: sum(each["steps"] for each in client.recordings("npc@latest")) >= 140)
    passed = client.promote("npc@canary", tolerance=0.5, recordings=2, **options)
    assert [job["result"]["replay"]["steps"] for job in passed["jobs"]] == [20, 90]
    assert passed["policy"]["version"] == version
    assert client.rollback("npc")["version"] != version


def test_recordings_need_the_render_right(recorded):
    server, recording = recorded
    for path in ("/recordings", f"/recordings/{recording}", f"/recordings/{recording}.npz"):
        statuses = [
            server.http.get(path, headers={"Authorization": f"Bearer {token}"}).status_code
            for token in ("none", "act", "manage", "render")
        ]
        assert statuses == [401, 403, 403, 200]


def test_a_frozen_bucket_stops_neither_a_recorded_game_nor_the_server(s3, tmp_path):
    (file,) = policies.saved(tmp_path, npc=policies.adder())
    flags = [f"s3://rollcast/{tmp_path.name}", file, "--record", 1, "--drain-seconds", 1]
    with Server.acting(*flags, env=s3.environment) as server, Client(server.grpc) as client:
        crowd = client.agents("npc", 5000)
        crowd.act(ones(5000))
        wait_for(lambda: server.metric("rollcast_recorded_steps_total"))
        with s3.frozen():
            for step in range(2, 300):
                assert (crowd.act(ones(5000)) == step).all()
            assert server.metric("rollcast_recordings_dropped_total", reason="backlog") > 0
            assert server.stop(signal.SIGTERM) == 0
