"""Files in the first version of each format, which must always open. Do not regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

from rollcast import Client, Policy
from rollcast.store.store import Store
from tests.support.policies import CARTPOLE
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


def test_a_split_job_goes_on_from_its_part_and_a_served_file_is_remembered(tmp_path):
    data = shutil.copytree(FIXTURES.with_name("format-1-parts") / "data", tmp_path / "data")
    (part,), store = data.rglob("*.tsv"), Store(data)
    stored = [json.loads(line.split("\t")[1]) for line in part.read_text().splitlines()[1:]]
    pushed, _ = store.policies.add("pole", CARTPOLE, Policy.load(CARTPOLE).manifest)
    with Server(data, shutil.copy(FIXTURES / "policy.onnx", tmp_path / "pole.onnx")) as server:
        job = server.ended(*store.jobs.ids())
        assert server.http.get("/policies/pole").json()["version"] == pushed
    assert (job["runs"], job["result"]["summary"]["episodes"]) == (1, 4)
    assert job["result"]["episodes"][:2] == stored


def test_the_trace_replays(tmp_path):
    (trace,) = FIXTURES.rglob("trace.json")
    assert rollcast_json("replay", trace, "-o", tmp_path / "again.mp4")["videos"][0]["frames"] == 6
