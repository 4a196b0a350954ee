import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.needs import require
from tests.support.services import RedisServer, S3Server

# Tests run side by side, so each keeps to one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def checkpoints():
    """The folder of published agents."""
    if not (folder := os.environ.get("ROLLCAST_TEST_CHECKPOINTS")):
        pytest.skip("needs the published checkpoints: set ROLLCAST_TEST_CHECKPOINTS")
    require(Path(folder).is_dir(), f"{folder}, which ROLLCAST_TEST_CHECKPOINTS names")
    return Path(folder)


@pytest.fixture(scope="session")
def original_cases(checkpoints, tmp_path_factory):
    """Checkpoints that the old frameworks wrote, beside the outputs that they computed."""
    folder = tmp_path_factory.mktemp("cases")
    with tarfile.open(checkpoints / "original/cases.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def always_split(monkeypatch):
    """Jobs in this process give away every batch but their first, however fast they are."""
    for name in ("_MEASURE_SECONDS", "_MIN_SHARED_SECONDS", "_RANGE_SECONDS"):
        monkeypatch.setattr(f"rollcast.rendering.evaluate.{name}", 0)


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server
