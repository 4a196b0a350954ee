"""The Dockerfile, Compose and .ci/run, as far as they can be checked without building."""

import os
import re
import shutil
import subprocess

import pytest
import yaml

from tests.support.processes import REPOSITORY

SERVICES = yaml.safe_load((REPOSITORY / "compose.yaml").read_text())["services"]


def test_compose_builds_its_image_once_and_never_pulls_it():
    server, worker = SERVICES["server"], SERVICES["worker"]
    assert [name for name, service in SERVICES.items() if "build" in service] == ["server"]
    assert (worker["image"], worker["pull_policy"]) == (server["image"], "never")
    assert "server" in worker["depends_on"]


def test_a_compose_worker_has_the_servers_queue_and_not_its_token():
    server = dict(SERVICES["server"]["environment"])
    del server["ROLLCAST_TOKEN"]
    assert SERVICES["worker"]["environment"] == server


def test_the_gpu_image_looks_for_the_driver_where_gke_mounts_it():
    stages = (REPOSITORY / "Dockerfile").read_text().split("\nFROM ")
    (gpu,) = (each for each in stages if each.startswith("runtime AS gpu\n"))
    (path,) = re.findall(r"LD_LIBRARY_PATH=(\S+)", gpu)
    assert "/usr/local/nvidia/lib64" in path.split(":")


@pytest.mark.parametrize("has_shared", [False, True])
def test_ci_passes_without_the_checkpoints_and_says_that_it_skipped_them(tmp_path, has_shared):
    """The real script, in a clone whose tools are installed and whose checks only print."""
    clone, shared = tmp_path / "clone", tmp_path / "shared"
    shutil.copytree(REPOSITORY / ".ci", clone / ".ci")
    for tool in ("/bin/dpkg", "-python/bin/python", "-godot/bin/godot", "-dotnet/dotnet"):
        (file := clone / f".tools{tool}").parent.mkdir(parents=True)
        file.symlink_to(shutil.which("true"))
    recipe = '@echo "$@ with [$$ROLLCAST_TEST_CHECKPOINTS]"'
    targets = "lint proto-check lower-bounds-install tritonclient lower-bounds-quick test"
    (clone / "Makefile").write_text(f"{targets}:\n\t{recipe}\n")
    if has_shared:
        shared.mkdir()
    path = os.pathsep.join([str(clone / ".tools/bin"), os.environ["PATH"]])
    printed = subprocess.check_output([clone / ".ci/run"], env={"PATH": path}, text=True)
    assert f"test with [{shared / 'checkpoints' if has_shared else ''}]" in printed
    assert "lower-bounds-quick with" in printed
    assert ("Skipped the tests on published checkpoints" in printed) != has_shared
