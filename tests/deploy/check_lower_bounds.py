"""Run by `make lower-bounds`, in an environment that has the oldest allowed dependencies."""

import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from packaging.version import Version
from PIL import Image
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import rollcast
from rollcast import Client
from tests.deploy.lower_bounds import lower_bounds
from tests.support import open_inference, policies
from tests.support.processes import Server, rollcast_json
from tests.support.videos import decode, shows_motion

LEANING_RIGHT = [0, 0, 0.1, 1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pong = policies.CARTPOLE.with_name("pong.onnx")
    with Server(tmp_path_factory.mktemp("data"), policies.CARTPOLE, pong) as server:
        yield server


@pytest.mark.parametrize(
    "bounds", [lower_bounds("export"), lower_bounds()], ids=["export", "other_extras"]
)
def test_each_dependency_is_at_its_lower_bound(bounds):
    installed = {name: Version(Version(version(name)).public) for name, _ in bounds}
    assert installed == {name: Version(bound) for name, bound in bounds}


def test_the_installed_packages_agree():
    subprocess.run([sys.executable, "-m", "pip", "check"], check=True)


@pytest.mark.parametrize("transport", ["grpc", "ws"])
def test_a_stream_acts(server, transport):
    with Client(getattr(server, transport)) as client:
        assert client.agent("cartpole").act(LEANING_RIGHT) == 1


def test_http_acts_and_refuses(server):
    answer = server.http.post("/act", json={"policy": "cartpole", "observation": LEANING_RIGHT})
    assert answer.json()["actions"] == [1]
    assert server.http.post("/render-jobs", json={"policy": 1}).status_code == 422


@pytest.mark.parametrize("transport", open_inference.TRANSPORTS)
def test_the_open_inference_protocol_acts(server, transport):
    inputs = {"observation": np.float32([LEANING_RIGHT])}
    assert open_inference.infer(server, transport, "cartpole", inputs)["action"].tolist() == [1]


@pytest.mark.parametrize("path", ["/", "/readyz", "/metrics", "/openapi.json", "/render-jobs"])
def test_a_route_answers(server, path):
    assert server.http.get(path).status_code == 200


def test_a_job_renders_atari_with_overlays(server):
    job = server.run(policy="pong", max_steps=60, video={"overlays": ["score", "actions"]})
    (video,) = job["result"]["videos"]
    decoded = decode(server.http.get(video["url"]).content)
    assert (decoded.frames, shows_motion(decoded.images)) == (video["frames"], True)


def test_an_export_is_uploaded_and_acts_as_its_checkpoint(server, tmp_path):
    model = PPO("MlpPolicy", "CartPole-v1", seed=0)
    model.save(tmp_path / "model.zip")
    rollcast_json("export", "model.zip", "-o", "mine.onnx", "--env", "CartPole-v1", cwd=tmp_path)
    server.upload("mine", (tmp_path / "mine.onnx").read_bytes())
    with Client(server.grpc) as client:
        action = client.agent("mine", mode="greedy").act(LEANING_RIGHT)
    assert action == model.predict(LEANING_RIGHT, deterministic=True)[0]


@pytest.mark.parametrize(
    ("algorithm", "network"), [(PPO, "MlpPolicy"), (RecurrentPPO, "MlpLstmPolicy")]
)
def test_a_live_model_scores_as_in_its_own_library(tmp_path, algorithm, network):
    env = VecNormalize(make_vec_env("Pendulum-v1"), norm_reward=False)
    model = algorithm(network, env, n_steps=64, batch_size=64, n_epochs=1, seed=0, device="cpu")
    policy = rollcast.export(model.learn(64), tmp_path / "live.onnx", trial=False)
    env.training = False
    env.seed(7)
    expected, _ = evaluate_policy(model, env, n_eval_episodes=1)
    result = rollcast.evaluate(policy, episodes=1, seed=7)
    assert result.summary.mean == pytest.approx(expected, rel=1e-3)


def test_an_evaluation_is_plotted(tmp_path):
    files = [tmp_path / f"model_{steps}_steps.onnx" for steps in (100, 200)]
    for file in files:
        file.write_bytes(policies.CARTPOLE.read_bytes())
    rollcast_json("evaluate", *files, "--episodes", 2, "--plot", tmp_path / "curve.png")
    with Image.open(tmp_path / "curve.png") as image:
        assert len(image.getcolors(1 << 24)) > 2
