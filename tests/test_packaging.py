"""Each way to install Rollcast, run from outside the checkout.

The tests share one clean environment, into which pip resolves the declared dependencies. The test
without extras comes first, because the others add torch.
"""

import subprocess
import sys
import zipfile

import pytest
from stable_baselines3 import PPO

from tests.support.needs import require
from tests.support.processes import REPOSITORY, Server, rollcast_json
from tests.support.venvs import CONSTRAINTS, Venv
from tests.support.videos import decode


@pytest.fixture(scope="module")
def shared_venv(tmp_path_factory):
    return Venv(tmp_path_factory.mktemp("venv"))


@pytest.fixture
def venv(shared_venv):
    """The environment without Rollcast, which each test installs for itself."""
    yield shared_venv
    shared_venv.run("-m", "pip", "uninstall", "--yes", "rollcast")


@pytest.fixture
def installed(venv, tmp_path):
    """The options that make the test helpers run the installed command."""
    return {"command": [venv.folder / "bin/rollcast"], "cwd": tmp_path, "env": venv.variables}


def check_serves_and_renders(server, venv, policy):
    (video,) = server.run(policy=policy)["result"]["videos"]
    assert decode(server.http.get(video["url"]).content).frames == video["frames"]
    for path in ("/play", "/page/play.js", "/page/client/rollcast.js"):
        assert server.http.get(path).status_code == 200
    code = (
        f"import rollcast; agent = rollcast.Client({server.grpc!r}).agent('cartpole');"
        "print(agent.act([0, 0, 0.1, 1]), rollcast.__file__)"
    )
    assert venv.run("-c", code).startswith(f"1 {venv.folder}")


def checkout(folder):
    return f"{REPOSITORY}[export]"


def wheel_from_sdist(folder):
    # By default, build makes an sdist and then builds the wheel from that.
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", folder, REPOSITORY]
    subprocess.run(build, check=True)
    assert len(list(folder.glob("*.tar.gz"))) == 1
    (wheel,) = folder.glob("*.whl")
    top_level = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in top_level if "dist-info" not in name} == {
        "rollcast",
        "rollcast_client",
        "rollcast_exporters",
    }
    return f"{wheel}[export]"


def git_url(folder):
    require((REPOSITORY / ".git").exists(), "a git checkout")
    # Older versions of pip refuse a URL that has no host.
    return f"rollcast[export] @ git+{REPOSITORY.as_uri().replace('://', '://localhost')}"


def test_without_extras_it_serves_and_renders_with_no_torch(venv, installed):
    venv.install(REPOSITORY, *CONSTRAINTS)
    assert "torch" not in venv.packages()
    with Server("data", verb="demo", **installed) as server:
        check_serves_and_renders(server, venv, "cartpole")


@pytest.mark.parametrize("source", [checkout, wheel_from_sdist, git_url])
def test_an_installed_copy_runs_the_main_job(venv, installed, tmp_path, source):
    venv.install(source(tmp_path), *CONSTRAINTS)
    PPO("MlpPolicy", "CartPole-v1", seed=0).save(tmp_path / "model.zip")
    rollcast_json("export", "model.zip", "-o", "mine.onnx", "--env", "CartPole-v1", **installed)
    with Server("data", verb="demo", **installed) as server:
        rollcast_json("push", "mine.onnx", "--url", server.url, **installed)
        check_serves_and_renders(server, venv, "mine")
