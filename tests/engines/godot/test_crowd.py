"""The add-on in headless Godot. One run of cases.gd plays every case, and these check it."""

import json

import numpy as np
import pytest

from tests.engines.godot.project import godot, make_project
from tests.engines.scripted import STATE, scripted_server
from tests.support import policies
from tests.support.processes import Server

TOKEN = "a-token"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """What each case returned, and the requests that the scripted server had."""
    project = make_project(folder := tmp_path_factory.mktemp("godot"))
    files = policies.saved(
        folder,
        echo=policies.echo(),
        masked=policies.echo(masked=True),
        optional=policies.echo(masked=True, mask_is_optional=True),
        adder=policies.adder(),
        atari=policies.atari(2),
    )
    limits = ["--max-agents", 16, "--max-message-bytes", 500_000]
    with (
        Server.acting(folder / "data", *files, *limits, "--token", TOKEN) as real,
        scripted_server() as (scripted, requests),
        godot(
            project, "--script", "cases.gd", "--", real.ws, scripted, TOKEN, f"ws://{real.grpc}"
        ) as process,
    ):
        lines = [json.loads(line) for line in process.stdout if line.startswith("{")]
    return {name: result for line in lines for name, result in line.items()}, requests


@pytest.fixture
def results(run):
    return run[0]


@pytest.fixture
def requests(run):
    return run[1]


def actions(seen):
    return [action for _, _, action in seen["answers"]]


def by_agent(seen):
    return {agent: action for agent, _, action in seen["answers"]}


def test_a_bad_observation_is_named_and_costs_no_other_agent_its_action(results):
    seen = results["bad_observations"]
    assert (by_agent(seen), seen["errors"]) == ({0: 3}, [])
    reasons = dict(seen["invalid"])
    assert reasons[1] == "observation must be float32[4], but is 3 numbers."
    causes = ["NaN", "bytes", "a String", "flat numbers", "no mask", "missing", "an Image 2 high"]
    for agent, cause in enumerate(causes, 2):
        assert cause in reasons[agent]


def test_masks_are_checked_and_an_optional_one_may_be_left_out(results):
    seen = results["bad_masks"]
    assert (by_agent(seen), seen["errors"]) == ({0: 1}, [])
    for agent, cause in enumerate(["needs a mask", "2 numbers", "does not fit", "mask"], 1):
        assert cause in dict(seen["invalid"])[agent]
    assert by_agent(results["optional_mask"]) == {1: 0, 2: 3}


def test_a_bad_call_is_named_and_changes_nothing(results):
    seen = results["bad_calls"]
    assert seen["codes"] == ["Already exists", "Invalid parameter", *["Does not exist"] * 3]
    causes = [
        "1 has spawned",
        "2's seed",
        "no agent 3",
        "no agent 4",
        "no agent 5",
        "another crowd",
    ]
    for cause, error in zip(causes, seen["errors"], strict=True):
        assert cause in error
    assert (actions(seen), seen["policy"]) == ([2], "echo")


def test_a_refusal_is_named_once(results):
    causes = {
        "policy": '"absent"',
        "address": "must be ws://",
        "wrong": "is wrong",
        "missing": "is missing",
        "garbage": "not an ActResponse",
    }
    for case, cause in causes.items():
        (error,) = results["refusals"][case]
        assert cause in error


def test_a_node_outside_the_tree_and_grpcs_port_are_named(results):
    (error,) = results["outside_the_tree"]["errors"]
    assert "add_child" in error
    assert "HTTP port" in results["grpc_port"]["breaks"][0]


def test_the_token_also_goes_as_a_subprotocol_as_on_the_web(results):
    assert actions(results["web_token"]) == [1]


def test_addresses_are_tried_in_turn(results):
    seen = results["next_address"]
    assert (actions(seen), seen["errors"]) == ([1], [])
    assert "/busy/act" in seen["breaks"][0]


def test_an_observation_is_copied_and_an_id_may_be_negative(results):
    assert by_agent(results["copies"]) == {1: 0, -5: 3}


def test_a_reset_outlasts_a_nan_and_an_id_that_returns_is_a_new_agent(results):
    assert actions(results["episodes"]) == [[1], [3], [4], [8]]


def test_an_agent_that_leaves_during_delivery_gets_no_answer(results):
    assert list(by_agent(results["leave_in_listener"])) == [1, 3]


def test_a_message_is_split_at_the_servers_limits(results):
    assert actions(results["over_max_agents"]) == [[agent] for agent in range(50)]
    assert actions(results["large_images"]) == [2] * 8  # Also far over Godot's default buffers.


def test_a_buffer_that_a_hand_over_would_overflow_is_reported(results):
    (error,) = results["small_buffer"]["errors"]
    assert "receive_buffer_mib to at least 2" in error


def test_an_image_takes_the_policys_layout_and_type(results):
    found, pixels = results["image_layouts"], np.arange(18).reshape(2, 3, 3)
    layouts = {
        "[2, 3, 3]": pixels,
        "[3, 2, 3]": np.moveaxis(pixels, 2, 0),
        "[2, 3]": pixels[..., 1],
    }
    for shape, expected in layouts.items():
        assert found[f"uint8{shape}"] == expected.ravel().tolist()
        assert found[f"float32{shape}"] == pytest.approx(expected.ravel() / 255)
    assert found["uint8[3, 2]"] == found["float32[3, 2]"] == []


def test_every_integer_type_has_numpys_bytes(results):
    assert len(results["integers"]) == 9
    for dtype, (encoded, ends) in results["integers"].items():
        assert np.array(ends, dtype).tobytes().hex() == encoded
        assert ends[0] < ends[1]


def test_strings_are_sent_and_rows_of_other_lengths_go_in_another_message(results, requests):
    assert by_agent(results["text"]) == {1: 1, 3: 1, 2: 2}
    _, first, second = (request.observations for request in requests["text"])
    assert (first["order"].strings, second["order"].strings) == (["gö", ""], ["stop"])
    assert (first["tokens"].shape, second["tokens"].shape) == ([2, 2], [1, 1])
    assert np.frombuffer(first["tokens"].data, np.int32).tolist() == [1, 2, 4, 5]


def test_a_late_decision_counts_once_and_its_agent_has_the_fallback(results):
    before, *polls, late_agent, new_agent = results["lateness"]
    assert polls == [[False, 0, 1], [True, 1, 1], [True, 1, 1], [True, 2, 1], [True, 3, 1]]
    assert (before, late_agent, new_agent) == (None, -1, -1)


def test_an_overloaded_server_gets_the_same_request_again(results, requests):
    _, first, *again = requests["overloaded"]
    assert again == [first, first]
    assert (actions(results["overloaded"]), results["overloaded"]["errors"]) == ([3], [])


def test_a_refused_request_is_reported_and_the_policy_described_again(results, requests):
    (error,) = results["refused_request"]["errors"]
    assert error.endswith("It changed.")
    assert [request.describe for request in requests["refuses"]] == [True, False, True, False]
    assert requests["refuses"][-1].packed_reset == b"\1"


def test_a_silent_server_is_left_only_if_that_loses_no_memory(results, requests):
    assert (actions(results["silent"]), results["silent"]["lost"]) == ([1, 3], [])
    assert requests["silent"][-1].state.data == STATE
    waited = results["slow_with_memory"]
    assert (actions(waited), waited["opened"], waited["lost"]) == ([1, 2], 1, [])


def test_back_off_doubles_to_two_seconds_and_starts_again(results):
    limits = [50, 100, 200, 400, 800, 1600, 2000, 2000, 50]
    for pause, limit in zip(results["backoff"], limits, strict=True):
        assert limit / 2 <= pause <= limit


def test_a_paused_game_takes_the_hand_over_and_gets_its_answer_afterwards(results, requests):
    seen = results["paused"]
    assert seen["during"] == {"ticks": 0, "answers": 0}
    assert (actions(seen), seen["lost"], seen["opened"]) == ([1, 2], [], 2)
    assert (requests["drains"][-1].state.data, requests["drains"][-1].packed_reset) == (
        STATE,
        b"\0",
    )
