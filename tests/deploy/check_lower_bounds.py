"""Run by `make lower-bounds`, in an environment that has the oldest allowed dependencies."""

from importlib.metadata import version

import pytest
from packaging.version import Version
from PIL import Image
from stable_baselines3 import PPO

from rollcast import Client
from tests.deploy.lower_bounds import lower_bounds
from tests.support import policies
from tests.support.processes import Server, rollcast_json
from tests.support.videos import decode, shows_motion

LEANING_RIGHT = [0, 0, 0.1, 1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pong = policies.CARTPOLE.with_name("pong.onnx")
    with Server(tmp_path_factory.mktemp("data"), policies.CARTPOLE, pong) as server:
        yield server


def test_each_dependency_is_at_its_lower_bound():
    installed = {name: Version(Version(version(name)).public) for name, _ in lower_bounds()}
    assert installed == {name: Version(bound) for name, bound in lower_bounds()}


@pytest.mark.parametrize("transport", ["grpc", "ws"])
def test_a_stream_acts(server, transport):
    with Client(getattr(server, transport)) as client:
        assert client.agent("cartpole").act(LEANING_RIGHT) == 1


def test_http_acts_and_refuses(server):
    answer = server.http.post("/act", json={"policy": "cartpole", "observation": LEANING_RIGHT})
    assert answer.json()["actions"] == [1]
    assert server.http.post("/render-jobs", json={"policy": 1}).status_code == 422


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


def test_an_evaluation_is_plotted(tmp_path):
    files = [tmp_path / f"model_{steps}_steps.onnx" for steps in (100, 200)]
    for file in files:
        file.write_bytes(policies.CARTPOLE.read_bytes())
    rollcast_json("evaluate", *files, "--episodes", 2, "--plot", tmp_path / "curve.png")
    with Image.open(tmp_path / "curve.png") as image:
        assert len(image.getcolors(1 << 24)) > 2
