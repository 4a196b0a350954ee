"""Commands that are given checkpoints, in a folder or on a stand-in for the Hub."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from PIL import Image
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from tests.support.processes import rollcast, rollcast_json
from tests.support.videos import decode

COMMIT = "0" * 40
POLE = ["--env", "CartPole-v1"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    model = PPO("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1", seed=0)), n_steps=512, seed=0)
    model.learn(1024, CheckpointCallback(512, folder, save_vecnormalize=True))
    return folder


@pytest.fixture
def hub(run, tmp_path):
    """The variables that point a client at it, and the files that it was asked for."""
    files = {
        "ppo-CartPole-v1.zip": (run / "rl_model_1024_steps.zip").read_bytes(),
        "vec_normalize.pkl": (run / "rl_model_vecnormalize_1024_steps.pkl").read_bytes(),
        "replay.mp4": b"large",
        "agent.bin": (run / "rl_model_1024_steps.zip").read_bytes(),
    }
    digests = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
    tree = [
        {"type": "file", "path": n, "size": len(d), "oid": digests[n]} for n, d in files.items()
    ]
    about = {"id": "lab/pole", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    asked = set()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = urlsplit(self.path).path
            name, status = path.rpartition("/")[2], 404 if "/lab/nothing" in path else 200
            asked.add(name)
            body = files.get(name) or json.dumps(tree if "/tree/" in path else about).encode()
            self.send_response_only(status)
            headers = {"Content-Length": len(body), "ETag": digests.get(name, "none")}
            headers |= (
                {"X-Repo-Commit": COMMIT} if status == 200 else {"X-Error-Code": "RepoNotFound"}
            )
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        variables = {
            name: value for name, value in os.environ.items() if not name.startswith("HF_")
        }
        variables |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
        }
        yield variables | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}, asked
        server.shutdown()


def test_render_takes_a_checkpoint(cli, run):
    result = cli.json("render", run / "rl_model_512_steps.zip", *POLE, "-o", "a.mp4")
    assert decode("a.mp4").frames == result["episodes"][0]["steps"] + 1


def test_evaluate_takes_a_folder_and_plots_return_against_step(cli, run, tmp_path):
    done = cli("evaluate", run, "random", *POLE, "--episodes", 3, "--plot", "curve.png")
    assert done.returncode == 0, done.stderr
    ranking, curve = (part.splitlines()[1:] for part in done.stdout.split("\n\n"))
    means = {line.split()[0]: line.split()[1] for line in ranking}
    assert [line.split()[:2] for line in curve] == [
        ["512", means["rl_model_512_steps"]],
        ["1,024", means["rl_model_1024_steps"]],
    ]
    assert len(Image.open(tmp_path / "curve.png").getcolors(10**6)) > 50


def test_export_takes_a_repository_with_its_side_files_and_not_its_videos(hub, tmp_path):
    variables, asked = hub
    manifest = rollcast_json("export", "hf://lab/pole", "-o", tmp_path / "a.onnx", env=variables)
    assert manifest["provenance"]["read"] == ["vec_normalize.pkl"]
    assert (manifest["environment"]["id"], "replay.mp4" in asked) == ("CartPole-v1", False)
    missing = rollcast("export", "hf://lab/nothing", "-o", tmp_path / "b.onnx", env=variables)
    assert "no such repository" in missing.stderr


def test_one_file_is_fetched_with_its_side_files_and_the_repository_names_its_game(hub, tmp_path):
    variables, asked = hub
    command = "export", "hf://lab/CartPole-v1-ppo-seed1/agent.bin", "-o", tmp_path / "a.onnx"
    manifest = rollcast_json(*command, env=variables)
    assert manifest["environment"]["id"] == "CartPole-v1"
    assert manifest["provenance"]["read"] == ["vec_normalize.pkl"]
    assert "ppo-CartPole-v1.zip" not in asked
    assert rollcast_json(*command, env=variables | {"HF_HUB_OFFLINE": "1"}) == manifest
