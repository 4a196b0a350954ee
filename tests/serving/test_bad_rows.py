"""Requests in which some agents' values are bad, and some bring their state."""

import pickle
import random

import numpy as np
import pytest

from rollcast.errors import InvalidInputError
from tests.support import policies
from tests.support.serving import actions, session

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("seed", range(8))
async def test_skipped_agents_stay_as_they_were_and_the_others_act_as_local_ones(serving, seed):
    """Through uploads and new streams, on which each agent brings its state when it next acts."""
    draw, files = random.Random(seed), [policies.adder(gain=n, memory=n) for n in (2, 3, 4)]
    held, local, kept, on_stream, skips = session(), {}, {}, set(), 0
    for tick in range(90):
        if tick % 30 == 0:
            await serving.upload("adder", latest := files[tick // 30])
        if draw.random() < 0.15:
            held, on_stream = draw.choice([session(), session(), None]), set()
        ids, leave = draw.sample(range(8), draw.randint(1, 6)), draw.sample(range(8), 1)
        fields = {"leave": leave} if held is not None and draw.random() < 0.2 else {}
        for gone in fields.get("leave", []):
            local.pop(gone, None), kept.pop(gone, None), on_stream.discard(gone)
        values = [draw.choice([1, 2, 3, 4, np.nan, 3e38]) for _ in ids]
        reset, state = [draw.random() < 0.2 for _ in ids], np.zeros((len(ids), 48), np.uint8)
        for row, agent in enumerate(ids):
            if agent in kept and (held is None or agent not in on_stream):
                state[row, : len(kept[agent])] = kept[agent]
        fields |= {"agent_ids": ids, "reset": reset, "state": state if state.any() else None}
        response = await serving.act(
            held, "adder", [[n] for n in values], skip_invalid=True, return_state=True, **fields
        )
        bad = [(row, ids[row]) for row, value in enumerate(values) if not value < 9]
        assert [each[:2] for each in response.skipped] == bad
        assert all(f"row {s.row} (agent {s.agent_id})" in s.message for s in response.skipped)
        skips += len(bad)
        for row, agent in enumerate(ids):
            kept[agent] = response.state[row]
            if (row, agent) in bad:
                assert actions(response)[row] == 0
                continue
            if reset[row] or agent not in local:
                local[agent] = policies.load(latest).agent()
            assert actions(response)[row] == local[agent].act([values[row]])[0]
            on_stream.add(agent)
    assert skips > 20


async def test_without_skip_invalid_the_error_names_the_row_and_the_agent(serving):
    await serving.upload("masked", policies.echo(masked=True))
    fields = {"agent_ids": [70, 50], "mask": np.array([[1, 0, 0, 0], [0, 0, 0, 0]], bool)}
    with pytest.raises(InvalidInputError, match=r"no action in row 1 \(agent 50\)"):
        await serving.act(session(), "masked", np.zeros((2, 4), np.float32), **fields)


@pytest.mark.parametrize("bad", [1, 2])
async def test_every_output_keeps_a_row_for_each_agent(serving, bad):
    await serving.upload("echo", policies.echo())
    observations, names = np.ones((2, 4), np.float32), ["value", "probabilities", "log_probability"]
    observations[:bad, 3] = np.inf
    response = await serving.act(None, "echo", observations, outputs=names, skip_invalid=True)
    assert [response.outputs[name].shape for name in names] == [(2,), (2, 4), (2,)]
    assert response.outputs["value"].tolist() == [0, 4 * (bad == 1)]
    assert "row 0 (agent 0) at [3]" in response.skipped[0].message


@pytest.mark.parametrize("is_held", [False, True])
async def test_state_that_is_cut_short_is_refused_whatever_the_stream_holds(serving, is_held):
    await serving.upload("adder", policies.adder(memory=2))
    state = (await serving.act(held := session(), "adder", [[1]], return_state=True)).state
    fields = {"agent_ids": [0, 1], "state": np.concatenate([state, 0 * state])[:, :-4].copy()}
    with pytest.raises(InvalidInputError, match="36 bytes per agent, but this policy's has 40"):
        await serving.act(held if is_held else session(), "adder", [[1], [1]], **fields)
    assert actions(await serving.act(held, "adder", [[1], [1]], reset=[1, 0], **fields)) == [1, 1]


def test_the_error_can_leave_a_workers_process():
    with pytest.raises(InvalidInputError) as raised:
        policies.load(policies.echo()).agent().act([np.nan] * 4)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.field) == (str(raised.value), "observation")
