"""Installing and testing work on platforms where an optional simulator has no wheel."""

import os
import re
import subprocess
import sys

import pytest
from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager
from packaging.requirements import Requirement

from tests.support.processes import REPOSITORY
from tests.support.simulators import SIMULATORS, has_wheel

PINS = dict(line.split("==") for line in (REPOSITORY / "constraints.txt").read_text().split())
# By what is declared, the compiled package that it brings.
COMPILED = {"gymnasium[box2d]": "Box2D", "dm-control": "labmaze", "stable-retro": "stable-retro"}


def linux(machine, python):
    return {"sys_platform": "linux", "platform_machine": machine, "python_version": python}


def installed_by(extra, platform):
    """The compiled simulators of an extra, as the built package will declare it."""
    extras = ProjectMetadata(str(REPOSITORY), PluginManager()).core.optional_dependencies
    applying = [
        str(each)
        for each in map(Requirement, extras[extra])
        if not each.marker or each.marker.evaluate(platform)
    ]
    return {COMPILED[name] for name in COMPILED for each in applying if each.startswith(name)}


def is_published(package, machine, python):
    """Asked for a version that does not exist, pip lists those that fit, and downloads nothing."""
    tags = [f"--platform=manylinux{tag}_{machine}" for tag in ("2014", "_2_28")]
    pip = [sys.executable, "-m", "pip", "download", f"{package}<0.0.0.1", "--only-binary=:all:"]
    done = subprocess.run(
        [*pip, *tags, f"--python-version={python}"], capture_output=True, text=True
    )
    (versions,) = re.findall(r"from versions: (.*)\)", done.stderr)
    return PINS[package] in versions.split(", ")


@pytest.mark.parametrize(
    ("machine", "python"),
    [("x86_64", "3.11"), ("aarch64", "3.11"), ("x86_64", "3.13"), ("x86_64", "3.14")],
)
def test_the_tests_and_the_image_install_just_the_simulators_that_have_a_wheel(machine, python):
    published = {each for each in COMPILED.values() if is_published(each, machine, python)}
    assert published
    assert installed_by("dev", linux(machine, python)) == published
    (extra,) = re.findall(r"ARG EXTRAS=(.*)", (REPOSITORY / "Dockerfile").read_text())
    assert installed_by(extra, linux(machine, python)) == published - {"stable-retro"}


def test_ci_on_the_usual_platform_needs_every_simulator():
    assert all(has_wheel(module, **linux("x86_64", "3.11")) for module in SIMULATORS)


WITHOUT_SIMULATORS = """
import sys

import gymnasium
import pytest

from rollcast.envs.factory import EnvFactory
from rollcast.policy.recipe import Recipe
from rollcast.settings import AllowList

sys.modules.update(Box2D=None, dm_control=None, stable_retro=None)  # As if not installed.

@pytest.fixture
def lander():
    return gymnasium.make("LunarLander-v3")

def test_in_a_fixture(lander): ...

@pytest.mark.parametrize("env", ["LunarLander-v3", "dm.cheetah.run", "Airstriker-Genesis"])
def test_in_a_test(env):
    EnvFactory.resolve(Recipe(id=env), AllowList()).make()

def test_another_failure():
    gymnasium.make("Missing-v0")
"""


@pytest.mark.parametrize(
    ("ci", "machine", "outcome"),
    [
        ("", "x86_64", "1 failed, 4 skipped"),
        ("true", "x86_64", "4 failed, 1 error"),
        ("true", "aarch64", "2 failed, 3 skipped"),
    ],
)
def test_a_missing_simulator_skips_unless_ci_should_have_it(tmp_path, ci, machine, outcome):
    platform = f"""
import packaging.markers as markers
real = markers.default_environment()
markers.default_environment = lambda: real | {linux(machine, "3.11")}
"""
    (tmp_path / "test_some.py").write_text(platform + WITHOUT_SIMULATORS)
    pytest_command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*pytest_command, "-c", REPOSITORY / "pyproject.toml", tmp_path],
        env=os.environ | {"CI": ci},
        capture_output=True,
        text=True,
    )
    assert re.findall(
        r"\d+ (?:failed|skipped|passed|error)", done.stdout.splitlines()[-1]
    ) == outcome.split(", ")
