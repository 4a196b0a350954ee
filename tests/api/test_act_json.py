import json
import signal
from base64 import b64encode

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from websockets.sync.client import connect

from tests.support import policies
from tests.support.messages import ones
from tests.support.processes import Server


def post(server, **body):
    return server.http.post("/act", json=body).raise_for_status().json()


def opened(server, **options):
    return connect(server.url.replace("http", "ws") + "/act", proxy=None, **options)


def exchange(socket, **body):
    socket.send(json.dumps(body))
    return json.loads(socket.recv(60))


@pytest.mark.parametrize(
    "given",
    [
        {"observation": [0, 0, 9, 0]},
        {"observations": [[0, 0, 9.5, 0]]},
        {"observations": {"observation": [[0, 0, 9, 0]]}},
        {"observations": {"observation": {"values": [0, 0, 9, 0]}}},
        {"observation": {"observation": {"data": b64encode(np.float32([0, 0, 9, 0])).decode()}}},
    ],
)
def test_an_observation_can_be_written_in_each_way(server, given):
    answer = post(server, policy="echo", tick=7.0, outputs=["value"], **given)
    assert (answer["actions"], answer["tick"], answer["outputs"]["value"][0] >= 9) == ([2], 7, True)


def test_masks_and_pixels_can_be_plain_numbers(server):
    assert post(server, policy="masked", observation=[9, 1, 0, 0], mask=[0, 1, 1, 0])[
        "actions"
    ] == [1]
    image = np.full((84, 84, 4), 3.0).tolist()
    answer = post(server, policy="atari", observation=image, preprocessed=True, outputs=["value"])
    assert answer["outputs"] == {"value": [3]}


def test_posts_and_a_websocket_act_as_local_agents_do(server):
    local, state = policies.load(policies.adder()).agents(2, seed=5, mode="sample"), None
    with opened(server) as socket:
        for step in range(6):
            reset = [False, step == 3]
            body = {"policy": "adder", "observations": [[1], [1]], "seed": 5, "reset": reset}
            posted = post(server, **body, mode="SAMPLE", state=state)
            state, expected = posted["state"], local.act(ones(2), reset=reset).tolist()
            assert (
                posted["actions"] == exchange(socket, **body, mode="sample")["actions"] == expected
            )


def test_an_agent_joins_a_post_with_a_null_state(server):
    state = post(server, policy="adder", observation=[1])["state"]
    body = {"observations": [[1], [1]], "state": [None, *state], "reset": [True, False]}
    assert post(server, policy="adder", **body)["actions"] == [[1], [2]]


@pytest.mark.parametrize(
    ("body", "field", "complaint"),
    [
        ({"observations": [0, 0, 1, 0]}, "observation", "The first axis counts agents"),
        ({"observations": []}, "observation", "is empty"),
        ({"observations": [[0, 0], [1]]}, "observation", "regular array"),
        ({"observation": [0] * 4, "sede": 1}, "sede", "no such field"),
        ({"observation": [0] * 4, "state": ["?"]}, "state", "not one that Act returned"),
        ({"observation": {"observation": {"data": "?"}}}, "observation", "base64"),
    ],
)
def test_a_bad_message_is_told_why_and_costs_a_websocket_nothing(server, body, field, complaint):
    problem = server.http.post("/act", json={"policy": "echo"} | body).json()
    assert (problem["status"], problem["field"], complaint in problem["detail"]) == (
        422,
        field,
        True,
    )
    with opened(server) as socket:
        exchange(socket, policy="adder", observation=[1])
        assert exchange(socket, policy="echo", **body)["error"]["message"] == problem["detail"]
        assert exchange(socket, policy="adder", observation=[1])["actions"] == [[2]]


def test_a_draining_websocket_gets_state_that_another_replica_takes(server, data):
    with Server.acting(data) as going, opened(going) as socket:
        exchange(socket, policy="adder", observation=[1], agent_ids=["18446744073709551615"])
        going.process.send_signal(signal.SIGTERM)
        (agents,) = json.loads(socket.recv(60))["draining"]["agents"]
    assert agents["agent_ids"] == [2**64 - 1]
    with opened(server) as socket:
        assert exchange(socket, **agents, observation=[1])["actions"] == [[2]]


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(["observation", "data", "shape", "values", "dtype"]), inner
        )
    ),
    max_leaves=8,
)
FIELDS = ["observation", "observations", "mask", "state", "seed", "reset", "leave", "agent_ids"]


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["echo", "masked"]),
    st.dictionaries(st.sampled_from(FIELDS), ANYTHING, max_size=2),
)
def test_no_body_is_an_internal_error(server, policy, fields):
    usual = {"policy": policy} | ({} if "observations" in fields else {"observation": [0] * 4})
    assert server.http.post("/act", content=json.dumps(usual | fields)).status_code in (200, 422)


def test_large_messages_are_answered_as_small_ones_are(server):
    frames = np.random.default_rng(0).integers(256, size=(12, 210, 160, 3), dtype=np.uint8)
    local = policies.load(policies.atari()).agents(12, seed=1, outputs=["value"])
    expected = local.act(frames).tolist(), {"value": local.outputs["value"].tolist()}
    body = {"policy": "atari", "observations": frames.tolist(), "seed": 1, "outputs": ["value"]}
    with opened(server) as socket:
        posted, streamed = post(server, **body), exchange(socket, **body, return_state=True)
    assert (posted["actions"], posted["outputs"]) == expected
    assert posted == streamed


def test_a_null_costs_one_agent_its_action_with_skip_invalid(server):
    body = {"policy": "echo", "observations": [[0, 9, 0, 0], [None, 0, 9, 0]], "agent_ids": [4, 8]}
    answer = post(server, **body, mode="greedy", skip_invalid=True)
    (skipped,) = answer["skipped"]
    assert (answer["actions"], skipped["row"], skipped["agent_id"]) == ([1, 0], 1, 8)
    assert server.http.post("/act", json=body).json()["detail"] == skipped["message"]
    assert "NaN or an infinity, in row 1 (agent 8) at [0]" in skipped["message"]
