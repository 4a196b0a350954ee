"""Files that the first release wrote. Every later one must open them. Do not regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

from rollcast import Client, Policy
from tests.support.processes import Server, rollcast_json
from tests.support.videos import decode

FIXTURES = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(
        shutil.copytree(FIXTURES / "data", tmp_path_factory.mktemp("old") / "data")
    ) as running:
        yield running


def contains(now, then):
    """Whether a document still has all that it had. Later releases may add fields."""
    if isinstance(then, dict):
        return all(contains(now[name], value) for name, value in then.items())
    return (
        len(now) == len(then) and all(map(contains, now, then))
        if isinstance(then, list)
        else now == then
    )


def test_the_policy_file_acts_as_it_did():
    agent = Policy.load(FIXTURES / "policy.onnx").agent(seed=1, mode="sample")
    assert [agent.act([0, 0, 0, 0]) for _ in EXPECTED["actions"]] == EXPECTED["actions"]


def test_policies_aliases_and_ended_jobs_read_as_they_did(server):
    for path, document in EXPECTED["documents"].items():
        assert contains(server.http.get(path).json(), document), path
    assert (
        decode(server.http.get(f"/render-jobs/{EXPECTED['succeeded']}/video").content).frames == 6
    )
    with Client(server.grpc) as client:
        assert (
            client.describe("pole@stable").version == Policy.load(FIXTURES / "policy.onnx").version
        )


def test_the_open_job_runs_and_its_idempotency_key_still_names_it(server):
    again = server.http.post(
        "/render-jobs", json=EXPECTED["spec"], headers={"Idempotency-Key": "k"}
    )
    assert again.json()["id"] == EXPECTED["open"]
    played, before = (
        server.ended(EXPECTED[name])["result"]["episodes"] for name in ("open", "succeeded")
    )
    assert played == before


def test_the_trace_replays(tmp_path):
    (trace,) = FIXTURES.rglob("trace.json")
    assert rollcast_json("replay", trace, "-o", tmp_path / "again.mp4")["videos"][0]["frames"] == 6
