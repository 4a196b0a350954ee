"""Agents that decide at different ticks, through `act(ids=)`, `submit` and `poll`."""

import asyncio
import re
import time

import numpy as np
import pytest

from rollcast import AsyncClient, Client
from rollcast.errors import ConflictError, InvalidInputError
from tests.support import policies
from tests.support.messages import ones
from tests.support.processes import REPOSITORY

FILES = {"adder": policies.adder(), "masked": policies.echo(masked=True)}


@pytest.fixture(params=["grpc", "ws", "in process"])
def make(request, server):
    """Makes a crowd of a policy."""
    if request.param == "in process":
        yield lambda name, *count, **options: policies.load(FILES[name]).agents(*count, **options)
    else:
        with Client(getattr(server, request.param)) as client:
            yield client.agents


def answered(crowd):
    """Poll until an answer comes, and give each agent's action by its id."""
    deadline = time.monotonic() + 60
    while (actions := crowd.poll()) is None:
        assert time.monotonic() < deadline, "no answer came"
        time.sleep(0.001)
    return dict(zip(crowd.answer.ids.tolist(), actions.ravel().tolist(), strict=True))


def test_only_the_given_agents_decide_in_the_given_order(make):
    crowd = make("adder", 0, outputs=["log_probability"])
    assert crowd.act(ones(0), ids=[]).shape == (0, 1)
    crowd.join([17, 3, 2**63 + 1])
    assert crowd.act([[1.0], [2.0]], ids=[3, 17]).tolist() == [[1], [2]]
    assert len(crowd.outputs["log_probability"]) == 2
    assert crowd.actions.tolist() == [[2], [1], [None]]
    crowd.reset(ids=[17])
    assert crowd.act(ones(2), ids=[2**63 + 1, 3]).tolist() == [[1], [2]]
    assert crowd.act(ones(3)).tolist() == [[1], [3], [2]]


def test_an_asyncio_crowd_decides_by_id_and_may_change_while_it_waits(address):
    async def play():
        async with AsyncClient(address) as client:
            crowd = await client.agents("adder", 3)
            await crowd.act(ones(2), ids=[2, 0])
            acting = asyncio.create_task(crowd.act(ones(3)))
            await asyncio.sleep(0)  # Lets it start.
            crowd.leave([0])
            crowd.join([0])
            crowd.reset(ids=[1])
            return [(await each).ravel().tolist() for each in (acting, crowd.act(ones(3)))]

    assert asyncio.run(play()) == [[2, 1, 2], [1, 3, 1]]


@pytest.mark.parametrize(
    ("rows", "ids", "complaint"),
    [
        (1, [9], "no agent 9"),
        (2, [1, 1], "has 1 twice"),
        (1, [-1], "whole numbers"),
        (2, [True, False], "not a flag"),
        (2, [1], "row for each of the 1 agents|are 1 agents"),
    ],
)
def test_bad_ids_are_named_and_change_nothing(make, rows, ids, complaint):
    crowd = make("adder", 2)
    for call in (crowd.act, crowd.submit):
        with pytest.raises(InvalidInputError, match=complaint):
            call(ones(rows), ids=ids)
    assert crowd.act(ones(2)).tolist() == [[1], [1]]


def test_a_submission_is_copied_and_a_newer_one_replaces_it_but_not_its_reset(make):
    crowd, observations = make("adder", 3), ones(3)
    crowd.act(observations)
    first = crowd.submit(observations, reset=[0, 1, 0])
    observations[:] = 100
    second = crowd.submit(5 * ones(1), ids=[1])
    with pytest.raises(ConflictError, match=r"poll\(\)"):
        crowd.act(observations)
    assert answered(crowd) == {0: 2, 2: 2, 1: 5}
    assert crowd.answer.submissions.tolist() == [first, first, second]
    assert crowd.poll() is None


def test_agents_join_leave_and_reset_while_a_request_is_under_way(make):
    crowd = make("adder", 3)
    crowd.submit(ones(3))
    assert crowd.poll() is None
    crowd.submit(10 * ones(3))
    crowd.leave([0])
    crowd.join([0])
    crowd.reset(ids=[1])
    assert answered(crowd) == {1: 1, 2: 1}
    assert answered(crowd) == {2: 11}
    assert crowd.act(ones(3)).tolist() == [[1], [12], [1]]


def test_a_seed_given_at_a_reset_restarts_only_that_agents_sampling(make):
    crowd, steady = (make("adder", 2, seed=1, mode="sample") for _ in range(2))
    first, second = (steady.act(ones(2)) for _ in range(2))
    crowd.submit(ones(2))
    crowd.poll()
    crowd.reset(ids=[1], seed=1)
    assert list(answered(crowd).values()) == first.ravel().tolist()
    assert crowd.act(ones(2)).tolist() == [second[0], first[1]]


def test_a_skipped_agent_keeps_its_memory_its_reset_and_its_action(make):
    crowd = make("adder", 3, agent_ids=[7, 8, 9])
    crowd.act(ones(3))
    bad = [[np.nan], [1.0], [np.inf]]
    with pytest.raises(InvalidInputError, match="NaN"):
        crowd.act(bad)
    assert crowd.act(bad, reset=[0, 0, 1], skip_invalid=True).tolist() == [[1], [2], [1]]
    assert list(crowd.answer.skipped) == [7, 9]
    assert re.search(r"NaN.*row 2.*9", crowd.answer.skipped[9])
    crowd.fallback = [-1]
    crowd.submit([[np.nan]], ids=[9], skip_invalid=True)
    assert (answered(crowd), list(crowd.answer.skipped)) == ({9: -1}, [9])
    assert crowd.act(ones(3)).tolist() == [[2], [3], [1]]


def test_a_mask_that_allows_nothing_costs_one_agent_its_action(make):
    crowd = make("masked", 2, outputs="value")
    crowd.submit(np.eye(4)[2:], mask=[[0, 0, 0, 0], [1, 1, 1, 1]], skip_invalid=True)
    assert answered(crowd)[1] == 3
    assert "mask allows no action" in crowd.answer.skipped[0]
    assert (crowd.actions.tolist(), crowd.outputs["value"].tolist()) == ([None, 3], [0, 1])


def test_a_submission_of_the_wrong_size_is_raised_once_and_spoils_no_other(make):
    crowd = make("adder", 2)
    crowd.act(ones(2))
    crowd.submit([[1.0, 2.0]], ids=[0], reset=[True])
    crowd.submit(ones(1), ids=[1])
    with pytest.raises(InvalidInputError, match=r"shape \[1\]"):
        answered(crowd)
    assert answered(crowd) == {1: 2}
    assert crowd.act(ones(2)).tolist() == [[1], [3]]


@pytest.mark.parametrize("fallback", [[0, 0], 0, ["left"]])
def test_a_fallback_must_be_one_action(make, fallback):
    with pytest.raises(InvalidInputError, match=r"one action, float32\[1\]"):
        make("adder", 1).fallback = fallback


def test_the_page_moves_a_crowd_to_its_targets(server, capsys):
    server.upload("chase", (REPOSITORY / "service/rollcast/bundled/chase.onnx").read_bytes())
    page = (REPOSITORY / "docs/python.md").read_text().replace("127.0.0.1:50051", server.grpc)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(code, names)
    assert np.abs(names["targets"] - names["positions"]).mean() <= 0.05
    assert "late" in capsys.readouterr().out
