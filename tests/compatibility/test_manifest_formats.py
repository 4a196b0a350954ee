"""Each format of the manifest is read, and written again as it was, wherever it is kept."""

import json

import onnx
import pytest
from pydantic import ValidationError

from rollcast import Policy
from rollcast.local import run
from rollcast.policy.manifest import Manifest
from rollcast.rollout.trace import read_trace
from rollcast.store.objects import ObjectStore
from rollcast.store.policies import PolicyStore, VersionRecord
from tests.compatibility.released import FORMAT_1, changes
from tests.support import policies

FORMAT_2 = FORMAT_1.with_name("format-2")
POLE = FORMAT_2 / "pole.onnx"


@pytest.mark.parametrize(
    "file", [*sorted(FORMAT_1.glob("*.onnx")), POLE], ids=lambda file: file.name
)
def test_a_manifest_serialises_as_it_was_written(file):
    (entry,) = onnx.load(file).metadata_props
    assert Policy.load(file).manifest.model_dump_json() == entry.value


@pytest.mark.parametrize(
    "file",
    [*sorted(FORMAT_1.glob("data/policies/*/versions/*.json")), FORMAT_2 / "version.json"],
    ids=lambda file: file.name,
)
def test_a_version_record_serialises_as_it_was_written(file):
    objects = ObjectStore.open(file.parent)
    assert VersionRecord.read(objects, file.name).to_bytes() == file.read_bytes()


def test_format_2_acts_and_says_what_it_did():
    policy = Policy.load(POLE)
    assert policy.agents(2).act([[0, 0, 1, 0], [0, 0, -1, 0]]).tolist() == [1, 0]
    manifest = policy.manifest
    assert [each.outcome for each in manifest.provenance.candidates] == ["lost", "chosen"]
    assert manifest.checked.compared_with == "reconstruction"
    assert manifest.played.baseline.verdict == "better"
    assert read_trace(FORMAT_2 / "trace.json").policies["pole"].manifest == manifest
    with pytest.raises(ValidationError, match="need format 2"):
        Manifest.model_validate(manifest.model_dump() | {"format_version": 1})


@pytest.mark.parametrize(("file", "expected"), [(policies.CARTPOLE, 1), (POLE, 2)], ids=["1", "2"])
def test_a_record_and_a_trace_have_the_format_of_their_manifest(tmp_path, file, expected):
    store = PolicyStore(ObjectStore.open(tmp_path / "data"))
    version, _ = store.add("pole", file, Policy.load(file).manifest)
    assert store.describe("pole", version).format_version == expected
    run.evaluate([file], episodes=1, max_steps=5, trace=tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["format_version"] == expected


def test_a_server_takes_format_2_and_shows_all_of_it(released_server):
    released_server.upload("format-2", POLE.read_bytes())
    shown = released_server.http.get("/policies/format-2").json()["manifest"]
    assert changes(json.loads((FORMAT_2 / "version.json").read_text())["manifest"], shown) == []
