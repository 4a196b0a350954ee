"""Which version answers an agent, under a split and after a forced move."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast.errors import InvalidInputError, NotFoundError
from rollcast.policy.rng import make_keys, seed_of
from rollcast.serving.routing import Split
from rollcast.store.aliases import Cause
from rollcast.store.rollouts import Rollout
from tests.support import policies
from tests.support.messages import ones
from tests.support.serving import Serving, actions, session

pytestmark = pytest.mark.anyio

KEYS = make_keys(np.uint64([3]), np.arange(20_000, dtype=np.uint64))
VERSIONS = st.integers(1, 2**64 - 1).map("{:016x}".format)
WEIGHTS = st.dictionaries(VERSIONS, st.floats(0.01, 100), min_size=2, max_size=5)
CROWD = 400


@pytest.fixture
def old(serving):
    return serving.store.latest().found["adder"]


@pytest.fixture
def new(serving, old):
    """It answers 100 times as much, has a wider state, and is not live yet."""
    version = serving.store_policy("adder", policies.adder(gain=100, memory=3))
    serving.store.set_alias("adder", "latest", old)
    return version


def is_new(response):
    return response.actions.ravel() >= 100


@given(WEIGHTS, st.floats(1, 50))
def test_shares_follow_the_weights_and_raising_one_moves_agents_only_to_it(weights, factor):
    chosen, raised = Split(weights).choose(KEYS), next(iter(weights))
    for version, weight in weights.items():
        share = np.mean(chosen == np.uint64(int(version, 16)))
        assert share == pytest.approx(weight / sum(weights.values()), abs=0.015)
    after = Split(dict(reversed(weights.items())) | {raised: weights[raised] * factor}).choose(KEYS)
    assert set(after[after != chosen].tolist()) <= {int(raised, 16)}


@given(st.integers(0, 2**64 - 1), st.integers(0, 2**64 - 1))
def test_a_key_gives_its_seed_back(seed, agent_id):
    assert seed_of(make_keys(np.uint64([seed]), np.uint64([agent_id])).item(), agent_id) == seed


async def test_a_seeded_agent_gets_one_version_however_and_wherever_it_asks(serving, old, new):
    await serving.split("adder", {old: 1, new: 1})
    other, ids = Serving(serving.folder), list(range(50, 90))
    crowd = await serving.act(session(), "adder", ones(40), agent_ids=ids, seed=[7])
    assert crowd.versions == [new if flag else old for flag in is_new(crowd)]
    assert (crowd.version, set(crowd.versions)) == (old, {old, new})
    for held in (None, session()):
        alone = [await other.act(held, "adder", ones(), agent_ids=[i], seed=[7]) for i in ids]
        assert [each.version for each in alone] == crowd.versions
    reseeded = await other.act(None, "adder", ones(40), agent_ids=ids, seed=[8])
    assert reseeded.versions != crowd.versions


async def test_a_sample_under_a_split_is_that_of_the_version_alone(serving, old, new):
    await serving.split("adder", {old: 1, new: 1})
    fields, held = {"seed": [7], "mode": "sample"}, [session() for _ in range(3)]
    for _ in range(3):
        split, *alone = [
            await serving.act(own, text, ones(20), **fields)
            for own, text in zip(held, ["adder", f"adder@{old}", f"adder@{new}"], strict=True)
        ]
        expected = np.where(np.array(split.versions) == old, *map(actions, alone))
        assert actions(split) == expected.tolist()


@pytest.mark.parametrize("seed", [{}, {"seed": [1]}], ids=["unseeded", "seeded"])
@pytest.mark.parametrize("on_stream", [True, False], ids=["stream", "unary"])
async def test_an_agent_changes_version_only_at_a_reset_and_never_back(
    serving, old, new, seed, on_stream
):
    held, state = session() if on_stream else None, None

    async def step(**fields):
        nonlocal state
        response = await serving.act(held, "adder", ones(CROWD), state=state, **seed, **fields)
        state = response.state
        return response

    await serving.split("adder", {old: 80, new: 20})
    at_first = is_new(await step())
    assert (is_new(await step(reset=[True] * CROWD)) == at_first).all()
    await serving.split("adder", {old: 40, new: 60})
    assert actions(await step()) == np.where(at_first, 200, 2).tolist()
    raised = is_new(await step(reset=[True] * CROWD))
    assert raised[at_first].all()
    assert (at_first.mean(), raised.mean()) == pytest.approx((0.2, 0.6), abs=0.13)


async def test_a_lone_agent_on_a_stream_follows_the_split_at_its_reset(serving, old, new):
    await serving.split("adder", {old: 1e-9, new: 1})
    held = session()
    steps = [await serving.act(held, "adder", ones()) for _ in range(2)]
    await serving.split("adder", {old: 1, new: 1e-9})
    steps += [await serving.act(held, "adder", ones(), reset=[flag]) for flag in (False, True)]
    assert [actions(each)[0] for each in steps] == [100, 200, 300, 1]


async def test_upgrade_moves_only_those_whom_the_split_gives_another_version(serving, old, new):
    held = session()
    await serving.act(held, "adder", ones(CROWD), seed=[1])
    await serving.split("adder", {old: 1, new: 1})
    response = await serving.act(held, "adder", ones(CROWD), upgrade=True)
    fresh = await serving.act(None, "adder", ones(CROWD), seed=[1])
    assert (actions(response), response.moved) == (np.where(is_new(fresh), 100, 2).tolist(), None)


@pytest.mark.parametrize("on_stream", [True, False], ids=["stream", "unary"])
async def test_a_forced_move_resets_and_names_those_on_other_versions(serving, old, new, on_stream):
    await serving.split("adder", {old: 1, new: 1})
    held, ids = session() if on_stream else None, np.arange(CROWD) + 1000
    first = await serving.act(held, "adder", ones(CROWD), agent_ids=ids)
    await serving.force("adder", old)
    await serving.upload("other", policies.adder())
    reset = np.arange(CROWD) < 100
    replica = serving if on_stream else Serving(serving.folder)
    second = await replica.act(
        held, "adder", ones(CROWD), agent_ids=ids, state=first.state, reset=reset
    )
    assert second.moved.tolist() == ids[is_new(first) & ~reset].tolist()
    assert actions(second) == np.where(is_new(first) | reset, 1, 2).tolist()
    third = await replica.act(held, "adder", ones(CROWD), agent_ids=ids, state=second.state)
    assert (third.moved, third.versions, third.version) == (None, (), old)


async def test_a_forced_move_reaches_a_paused_agent_and_spares_a_pinned_one(serving, old, new):
    serving.store.set_alias("adder", "latest", new)
    paused, pinned, spared = session(), session(), session()
    await serving.act(paused, "adder", ones())
    await serving.act(pinned, f"adder@{new}", ones())
    await serving.force("adder", old)
    await serving.act(spared, "adder", ones())
    await serving.upload("adder", policies.adder(gain=7))
    assert actions(await serving.act(paused, "adder", ones())) == [7]
    assert actions(await serving.act(pinned, f"adder@{new}", ones())) == [200]
    assert actions(await serving.act(spared, "adder", ones())) == [2]


async def test_a_refused_request_leaves_its_agents_to_be_moved_by_the_next(serving, old, new):
    serving.store.set_alias("adder", "latest", new)
    await serving.act(held := session(), "adder", ones(2))
    await serving.force("adder", old)
    with pytest.raises(InvalidInputError, match="NaN"):
        await serving.act(held, "adder", [[1], [np.nan]])
    partly = await serving.act(held, "adder", [[1], [np.nan]], skip_invalid=True)
    rest = await serving.act(held, "adder", ones(2))
    assert (partly.moved.tolist(), rest.moved.tolist(), actions(rest)) == ([0], [1], [2, 1])


async def test_a_name_that_is_only_staged_stays_loaded_until_it_is_removed(serving, tmp_path):
    (file,) = policies.saved(tmp_path, fresh=policies.adder())
    version, _ = serving.store.add_version("fresh", file, policies.load(file.read_bytes()).manifest)
    Rollout(serving.store, "fresh", "canary", Cause()).point(version)
    loaded = await serving.cache.get("fresh@canary")
    await serving.cache.refresh()
    assert (await serving.cache.get("fresh@canary")).batcher is loaded.batcher
    serving.store.remove("fresh")
    await serving.cache.refresh()
    with pytest.raises(NotFoundError):
        await serving.cache.get(f"fresh@{version}")
