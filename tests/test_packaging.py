"""Installed copies, run from outside the checkout. They borrow this environment's dependencies."""

import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
from stable_baselines3 import PPO

from tests.support.needs import require
from tests.support.processes import REPOSITORY, Server, rollcast_json
from tests.support.videos import decode


def built_wheel(folder):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, REPOSITORY]
    subprocess.run(build, check=True)
    (wheel,) = folder.glob("*.whl")
    top_level = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in top_level if "dist-info" not in name} == {
        "rollcast",
        "rollcast_client",
        "rollcast_exporters",
    }
    return wheel


def git_url(folder):
    require((REPOSITORY / ".git").exists(), "a git checkout")
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_runs_the_main_job(tmp_path, source):
    home = tmp_path / "venv"
    venv.create(home)
    (packages,) = home.glob("lib/*/site-packages")
    install = [
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        packages,
        source(tmp_path),
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = home / "bin/python"
    installed = {"command": [python, packages / "bin/rollcast"], "cwd": tmp_path}

    PPO("MlpPolicy", "CartPole-v1", seed=0).save(tmp_path / "model.zip")
    rollcast_json("export", "model.zip", "-o", "mine.onnx", "--env", "CartPole-v1", **installed)
    with Server("data", verb="demo", **installed) as server:
        rollcast_json("push", "mine.onnx", "--url", server.url, **installed)
        (video,) = server.run(policy="mine")["result"]["videos"]
        assert decode(server.http.get(video["url"]).content).frames == video["frames"]
        code = (
            f"import rollcast; agent = rollcast.Client({server.grpc!r}).agent('cartpole');"
            "print(agent.act([0, 0, 0.1, 1]), rollcast.__file__)"
        )
        printed = subprocess.check_output([python, "-c", code], cwd=tmp_path, text=True)
    assert printed.startswith(f"1 {packages}")
