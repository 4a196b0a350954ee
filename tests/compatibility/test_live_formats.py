"""Splits, histories, figures, recordings and the state of a recorded agent keep opening."""

import json
import shutil
import time
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest

from rollcast import evaluate
from rollcast.rollout.recording import Recording
from rollcast.store.policies import PolicyRef
from tests.support.messages import ones
from tests.support.serving import Serving, actions

pytestmark = pytest.mark.anyio

FIXTURE = Path(__file__).parent / "live-format-1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def serving(tmp_path):
    shutil.copytree(FIXTURE / "data", tmp_path / "data", copy_function=shutil.copyfile)
    return Serving(tmp_path)


async def test_a_split_gives_each_agent_the_version_that_it_did(serving):
    alias = serving.store.target(PolicyRef.parse("npc"))
    assert (alias.weights, alias.withdrawn) == (EXPECTED["weights"], (EXPECTED["withdrawn"],))
    assert (await serving.act(None, "npc", ones(12), seed=[9])).versions == EXPECTED["versions"]
    history = serving.store.aliases.history("npc").found.values()
    assert [each.action for each in history] == ["split", "move", *["upload"] * 3]


async def test_an_agent_goes_on_with_its_samples_and_its_return(serving):
    state = np.frombuffer(b64decode(EXPECTED["state"]), np.uint8)[None]
    step = await serving.act(None, "npc", [[3]], state=state, mode="sample")
    assert actions(step) == pytest.approx(EXPECTED["actions"][2:3])
    await serving.act(None, "npc", ones(), state=step.state, reset=[True])
    assert serving.of_version("positive_returns_total", "npc", step.version) == 0.5


async def test_the_figures_add_up(serving, monkeypatch):
    written = json.loads(next(FIXTURE.glob("data/live/stats/*")).read_text())["at"]
    monkeypatch.setattr(time, "time", lambda: written)
    summary = serving.stats.summary("npc", 1)
    (stats,) = summary.versions.values()
    assert (summary.processes, stats.actions, stats.mean_return) == (2, 5, 3.5)


async def test_the_recording_joins_to_its_file_and_agrees_with_its_version(serving):
    stored, file = serving.recordings.read(EXPECTED["recording"]), FIXTURE / "recording.npz"
    assert stored.info == Recording.load(file).info
    np.testing.assert_equal(stored.columns, Recording.load(file).columns)
    assert stored.columns["actions"].ravel().tolist() == EXPECTED["actions"]
    assert stored.columns["rewards"].tolist() == [0.5, 0.5, 0.5, 2]
    policy = FIXTURE / f"data/policies/npc/versions/{stored.info.version}.onnx"
    assert evaluate(policy, recording=file).agreement == 1
