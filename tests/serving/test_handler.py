import asyncio
import random

import numpy as np
import pytest

from rollcast.errors import InvalidInputError, RollcastError, TooLargeError
from rollcast.serving.messages import Tensor
from tests.support import policies
from tests.support.messages import ones
from tests.support.serving import Serving, actions, session

pytestmark = pytest.mark.anyio

ADDER_BYTES = 36


@pytest.mark.parametrize("seed", range(5))
async def test_sessions_that_share_batches_act_as_lone_local_agents_do(serving, seed):
    """Agents join, leave, reset, decide in subsets and send NaN, while new versions arrive."""
    draw, files = random.Random(seed), [policies.adder(gain=n, memory=n) for n in (1, 2, 3)]
    sessions = [(session(), {}) for _ in range(4)]

    async def tick(held, local, latest):
        ids = draw.sample(range(6), draw.randint(1, 6))
        leave = draw.sample(range(6), 2) if draw.random() < 0.2 else []
        reset = [draw.random() < 0.1 for _ in ids]
        fields = {"agent_ids": ids, "reset": reset} | ({"leave": leave} if leave else {})
        observations = np.float32([[draw.randrange(9)] for _ in ids])
        if draw.random() < 0.15:
            observations[-1] = np.nan
            with pytest.raises(InvalidInputError, match="NaN"):
                await serving.act(held, "adder", observations, **fields)
            return
        for gone in leave:
            local.pop(gone, None)
        for agent_id, starts in zip(ids, reset, strict=True):
            if starts or agent_id not in local:
                local[agent_id] = latest.agent()
        expected = [local[i].act(row)[0] for i, row in zip(ids, observations, strict=True)]
        response = await serving.act(held, "adder", observations, **fields)
        assert actions(response) == expected
        assert list(response.versions or [response.version] * len(ids)) == [
            local[i].version for i in ids
        ]

    for file in (*files, files[0]):
        await serving.upload("adder", file)
        latest = policies.load(file)
        for _ in range(20):
            await asyncio.gather(*(tick(held, local, latest) for held, local in sessions))
    widths = {(p := policies.load(file)).version: p.state_layout.width for file in files}
    held_bytes = sum(widths[agent.version] for _, local in sessions for agent in local.values())
    assert serving.metric("state_bytes") == held_bytes


async def test_sampled_actions_are_the_same_with_and_without_a_session(serving):
    local = policies.load(policies.adder()).agents(3, seed=[4, 5, 6], mode="sample")
    held, state = session(), None
    for step in range(8):
        fields = {"seed": [4, 5, 6], "mode": "sample", "reset": [step == 3, step == 6, False]}
        alone = await serving.act(None, "adder", ones(3), state=state, **fields)
        kept = await serving.act(held, "adder", ones(3), **fields)
        expected = local.act(ones(3), reset=fields["reset"]).ravel().tolist()
        assert (actions(alone), actions(kept), kept.state) == (expected, expected, None)
        state = alone.state


async def test_frame_stacks_survive_requests_that_skip_the_pipeline(serving):
    await serving.upload("atari", policies.atari())
    local, held = policies.load(policies.atari()).agent(outputs=["value"]), session()
    pixels = np.random.default_rng(0)
    for preprocessed in (False, False, True, True, False):
        image = pixels.integers(
            256, size=(84, 84, 4) if preprocessed else (210, 160, 3), dtype="u1"
        )
        local.act(image, preprocessed=preprocessed)
        fields = {"preprocessed": preprocessed, "outputs": ["value"]}
        response = await serving.act(held, "atari", image[None], **fields)
        assert response.outputs["value"].tolist() == [local.outputs["value"]]


def with_keys(*keys):
    space = {"type": "dict", "spaces": {key: {"type": "box", "shape": [2]} for key in keys}}
    return policies.echo(observation_space=space, pipeline=[{"keys": keys}])


@pytest.mark.parametrize("has_session", [True, False])
@pytest.mark.parametrize(
    ("before", "after", "old", "new"),
    [
        (policies.echo(4), policies.echo(2), [[0, 0, 0, 9]], [[0, 9]]),
        (policies.echo(4), policies.echo(2), Tensor(values=[0, 0, 0, 9]), Tensor(values=[0, 9])),
        (
            with_keys("a", "b"),
            with_keys("c", "d"),
            {"a": [[0, 0]], "b": [[0, 9]]},
            {"c": [[0, 9]], "d": [[0, 0]]},
        ),
    ],
    ids=["shapes", "shapes left to the policy", "keys"],
)
async def test_agents_go_on_until_their_reset_when_an_upload_changes_the_spaces(
    serving, has_session, before, after, old, new
):
    held = session() if has_session else None
    first = await serving.upload("npc", before)
    state = (await serving.act(held, "npc", old)).state
    second = await serving.upload("npc", after)
    response = await serving.act(held, "npc", old, state=state)
    assert (actions(response), response.version) == ([3], first)
    response = await serving.act(held, "npc", new, state=response.state, reset=[True])
    assert (actions(response), response.version) == ([1], second)


async def test_agents_on_versions_with_different_actions_cannot_share_a_request(serving):
    held = session()
    await serving.act(held, "adder", ones(2))
    await serving.upload("adder", policies.echo(1))
    with pytest.raises(InvalidInputError, match="spaces of 'adder' changed"):
        await serving.act(held, "adder", ones(2), reset=[False, True])
    assert actions(await serving.act(held, "adder", ones(2))) == [2, 2]


async def test_a_failure_on_one_version_leaves_the_agents_on_another_as_they_were(serving):
    held = session()
    await serving.act(held, "adder", ones(2))
    await serving.upload("adder", policies.adder(gain=1e30))
    with pytest.raises(InvalidInputError, match="NaN or infinite"):
        await serving.act(held, "adder", [[1], [1e30]], reset=[False, True], leave=[7])
    assert actions(await serving.act(held, "adder", ones(2))) == [2, 2]


async def test_a_pinned_version_takes_no_state_from_another(serving):
    state = (await serving.act(None, "adder", ones())).state
    pinned = "adder@" + await serving.upload("adder", policies.adder(gain=2))
    with pytest.raises(InvalidInputError, match="does not fit"):
        await serving.act(None, pinned, ones(), state=state)
    assert actions(await serving.act(None, pinned, ones(), state=state, upgrade=True)) == [2]


async def test_sessions_that_grow_at_once_cannot_pass_the_state_budget_together(tmp_path):
    serving, sessions = Serving(tmp_path, max_state_bytes=10 * ADDER_BYTES), [session(), session()]
    await serving.upload("adder", policies.adder())
    await serving.cache.get("adder")
    calls = (serving.act(held, "adder", ones(6)) for held in sessions)
    accepted, refused = await asyncio.gather(*calls, return_exceptions=True)
    assert (actions(accepted), type(refused)) == ([1] * 6, TooLargeError)
    assert serving.metric("state_bytes") == 6 * ADDER_BYTES

    await serving.act(sessions[0], "adder", ones(10), agent_ids=range(6, 16), leave=range(6))
    await serving.act(sessions[0], "adder", {}, leave=range(6, 12))
    assert actions(await serving.act(sessions[1], "adder", ones(6))) == [1] * 6
    with pytest.raises(TooLargeError, match="--max-state-bytes"):
        await serving.act(None, "adder", ones(11))


async def test_an_unexpected_error_is_counted_and_its_details_stay_in_the_log(serving, caplog):
    error = serving.handler.record_error(KeyError("a secret"))
    assert (type(error), "secret" in str(error)) == (RollcastError, False)
    assert "a secret" in caplog.text
    assert serving.metric("errors_total", code="INTERNAL") == 1
