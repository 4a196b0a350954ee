"""`rollcast-client`, installed alone into a clean environment."""

import os
import re
import tomllib
from pathlib import Path

import pytest

from tests.support import policies
from tests.support.needs import require
from tests.support.processes import REPOSITORY, Server
from tests.support.venvs import CONSTRAINTS, Venv

CLIENT = REPOSITORY / "clients/python"
PROJECT = tomllib.loads((CLIENT / "pyproject.toml").read_text())["project"]


def oldest_versions(folder):
    python = os.environ.get("ROLLCAST_TEST_OLDEST_PYTHON")
    require(python, "Python 3.10, named by ROLLCAST_TEST_OLDEST_PYTHON")
    venv = Venv(folder, python)
    assert venv.run("--version").startswith(f"Python {PROJECT['requires-python'].lstrip('>=')}.")
    venv.install(CLIENT, *(bound.replace(">=", "==") for bound in PROJECT["dependencies"]))
    return venv


def current_versions(folder):
    venv = Venv(folder)
    venv.install(CLIENT, *CONSTRAINTS)
    return venv


@pytest.mark.parametrize("install", [oldest_versions, current_versions])
def test_the_client_installs_alone_and_gets_actions(tmp_path, install):
    venv = install(tmp_path / "venv")
    assert len(venv.packages()) <= 6

    (adder,) = policies.saved(tmp_path, adder=policies.adder())
    flags = ["--workers", 0, "--max-connection-seconds", 1]
    with Server(tmp_path / "data", policies.CARTPOLE, *flags) as server:
        game = Path(__file__).with_name("standalone.py")
        assert venv.run("-W", "error", game, server.grpc, server.url, adder) == "done\n"
        (example,) = re.findall(r"```python\n(.*?)```", (CLIENT / "README.md").read_text(), re.S)
        assert venv.run("-c", example.replace("127.0.0.1:50051", server.grpc)) == "1\n"


def test_both_distributions_have_the_same_version_and_licence():
    rollcast = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert PROJECT["version"] == rollcast["version"]
    assert (CLIENT / "LICENSE").read_text() == (REPOSITORY / "LICENSE").read_text()
