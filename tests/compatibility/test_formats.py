"""Agent state, timelines and traces, as the first release wrote them."""

import json
from base64 import b64decode
from itertools import pairwise

import grpc
import numpy as np
import pytest

from rollcast.v1 import policy_pb2 as pb
from rollcast.v1.policy_pb2_grpc import PolicyServiceStub
from tests.compatibility.released import FORMAT_1, changes
from tests.support.jobs import run
from tests.support.processes import REPOSITORY, rollcast_json

TICKS = json.loads((FORMAT_1 / "states.json").read_text())


def stored(name, folder=FORMAT_1):
    (file,) = folder.rglob(name)
    return json.loads(file.read_text())


def as_bytes(state):
    return b"".join(map(b64decode, state))


@pytest.mark.parametrize("policy", TICKS)
def test_a_new_agent_gets_the_state_that_it_got(released_server, policy):
    first = TICKS[policy][0]
    answer = released_server.http.post("/act", json=first["request"]).json()
    np.testing.assert_allclose(answer["actions"], first["actions"], atol=1e-5)
    assert answer["state"] == first["state"]


@pytest.mark.parametrize("policy", TICKS)
def test_stored_state_carries_on_in_json(released_server, policy):
    for before, tick in pairwise(TICKS[policy]):
        request = tick["request"] | {"state": before["state"]}
        answer = released_server.http.post("/act", json=request).json()
        np.testing.assert_allclose(answer["actions"], tick["actions"], atol=1e-5)
        assert answer["state"] == tick["state"]


@pytest.mark.parametrize("method", ["Act", "ActStream"])
@pytest.mark.parametrize("policy", TICKS)
def test_stored_state_carries_on_in_grpc(released_server, policy, method):
    with grpc.insecure_channel(released_server.grpc) as channel:
        stub = PolicyServiceStub(channel)
        for before, tick in pairwise(TICKS[policy]):
            state = as_bytes(before["state"])
            observations = pb.Tensor(values=np.ravel(tick["request"]["observations"]))
            request = pb.ActRequest(
                policy=policy,
                observations={"observation": observations},
                mode=f"MODE_{tick['request']['mode'].upper()}",
                reset=tick["request"].get("reset"),
                state=pb.Tensor(dtype=pb.DATA_TYPE_UINT8, shape=[2, len(state) // 2], data=state),
                return_state=True,
            )
            (answer,) = [stub.Act(request)] if method == "Act" else stub.ActStream(iter([request]))
            np.testing.assert_allclose(answer.actions.values, np.ravel(tick["actions"]), atol=1e-5)
            assert answer.state.data == as_bytes(tick["state"])


@pytest.mark.parametrize(
    ("part", "file"), [("timelines/0", "video-0.json"), ("trace", "trace.json")]
)
def test_a_stored_file_downloads(released_server, part, file):
    response = released_server.http.get(f"/render-jobs/{stored('job.json')['id']}/{part}")
    assert response.json() == stored(file)


def test_a_new_job_writes_the_same_timeline_and_trace(released_server):
    job = released_server.run(**stored("job.json")["spec"])
    for part, file in (("timelines/0", "video-0.json"), ("trace", "trace.json")):
        written = released_server.http.get(f"/render-jobs/{job['id']}/{part}").json()
        assert changes(stored(file), written) == []


def test_the_command_writes_the_same_trace(tmp_path):
    first = REPOSITORY / "tests/store/format-1"
    policy, trace = tmp_path / "pole@stable.onnx", tmp_path / "trace.json"
    policy.write_bytes((first / "policy.onnx").read_bytes())
    video = ["-o", tmp_path / "pole.mp4", "--width", 60]
    rollcast_json("render", policy, *video, "--max-steps", 5, "--trace", trace)
    assert changes(stored("trace.json", first), json.loads(trace.read_text())) == []


def test_a_clip_writes_the_same_timeline(tmp_path):
    second, clip = FORMAT_1.with_name("format-2"), {"start_step": 2, "end_step": 3}
    run(tmp_path, (second / "pole.onnx").read_bytes(), max_steps=5, video=clip)
    assert changes(stored("clip-timeline.json", second), stored("video-0.json", tmp_path)) == []
