import asyncio
import logging
from collections import Counter

import pytest

from rollcast.errors import LimitError, NotFoundError, OverloadedError
from rollcast.serving import cache, eviction
from tests.support import policies
from tests.support.messages import ones
from tests.support.serving import Serving, actions, session

pytestmark = pytest.mark.anyio


async def version_of(serving, text):
    return (await serving.cache.get(text)).batcher.policy.version


def loaded_names(caplog):
    lines = (record.getMessage() for record in caplog.records)
    return [line.split()[1].partition("@")[0] for line in lines if line.startswith("Loaded")]


async def test_callers_share_one_load_even_if_the_first_gives_up(serving, caplog):
    caplog.set_level(logging.INFO)
    version = serving.store.latest().found["adder"]
    first = asyncio.create_task(serving.cache.get("adder"))
    others = asyncio.gather(*map(serving.cache.get, ["adder", "adder@latest", f"adder@{version}"]))
    await asyncio.sleep(0)
    first.cancel()
    assert len({loaded.batcher for loaded in await others}) == 1
    assert loaded_names(caplog) == ["adder"]


async def test_a_moved_alias_is_followed_at_the_next_refresh_and_a_version_stays(serving):
    old = await version_of(serving, "adder")
    new = serving.store_policy("adder", policies.adder(gain=2))
    assert await version_of(serving, "adder") == old
    await serving.cache.refresh()
    assert [await version_of(serving, text) for text in ("adder", f"adder@{old}")] == [new, old]


async def test_a_removed_name_is_unloaded_with_its_versions(serving):
    version = await version_of(serving, "adder")
    serving.store.remove("adder")
    await serving.cache.refresh()
    assert serving.metric("loaded_policies") == 0
    for text in ("adder", f"adder@{version}"):
        with pytest.raises(NotFoundError):
            await serving.cache.get(text)


async def test_a_damaged_alias_keeps_the_last_version_and_is_logged_once(serving, caplog):
    version = await version_of(serving, "adder")
    (serving.folder / "data/policies/adder/aliases/latest.json").write_text("{")
    for _ in range(3):
        await serving.cache.refresh()
    assert await version_of(serving, "adder") == version
    assert caplog.text.count("Still serving the last known versions") == 1


@pytest.mark.parametrize(
    "limit", [{"max_loaded_policies": 2}, {"max_loaded_bytes": 2 * len(policies.adder()) + 9}]
)
async def test_the_least_recently_used_policy_is_evicted_and_its_agents_go_on(
    tmp_path, caplog, limit
):
    caplog.set_level(logging.INFO)
    serving, held = Serving(tmp_path, **limit), session()
    for gain in (1, 2, 3):
        serving.store_policy(f"p{gain}", policies.adder(gain=gain))
    steps = [
        actions(await serving.act(held, f"p{n}", ones()))[0] / n for n in (1, 2, 3, 2, 1, 2, 3)
    ]
    assert steps == [1, 1, 1, 2, 2, 3, 2]
    assert loaded_names(caplog) == ["p1", "p2", "p3", "p1", "p3"]
    assert serving.metric("loaded_policies") == 2


async def test_the_poll_logs_an_unexpected_error_once_and_goes_on(serving, caplog, monkeypatch):
    monkeypatch.setattr(cache, "_POLL_INTERVAL", 0.001)
    await version_of(serving, "adder")
    new, resolve = serving.store_policy("adder", policies.adder(gain=2)), serving.store.target
    faults = [KeyError("a bug")] * 3

    def resolve_badly(ref):
        if faults:
            raise faults.pop()
        return resolve(ref)

    monkeypatch.setattr(serving.store, "target", resolve_badly)
    polling = asyncio.create_task(serving.cache.poll())
    while await version_of(serving, "adder") != new:
        assert not polling.done()
        await asyncio.sleep(0.001)
    polling.cancel()
    assert [record.exc_info[0] for record in caplog.records] == [KeyError]


async def test_a_name_has_series_only_while_it_is_loaded(tmp_path):
    def names():
        samples = (each for family in serving.registry.collect() for each in family.samples)
        return {each.labels["policy"] for each in samples if "policy" in each.labels}

    serving = Serving(tmp_path, max_loaded_policies=2)
    for name in "abc":
        await serving.upload(name, policies.adder())
        await serving.act(None, name, ones())
    assert names() == {"b", "c"}
    serving.store.remove("b")
    await serving.upload("c", policies.adder(gain=2))
    await serving.act(None, "c", ones())
    assert (names(), serving.metric("seconds_count", policy="c")) == ({"c"}, 2)


@pytest.mark.parametrize(
    ("limit", "flag"),
    [
        ({"max_loaded_policies": 2}, "--max-loaded-policies"),
        ({"max_loaded_bytes": 3 * len(policies.adder()) - 1}, "--max-loaded-bytes"),
    ],
)
async def test_one_version_too_many_in_use_is_refused_until_another_is_idle(
    tmp_path, caplog, monkeypatch, limit, flag
):
    async def tick():
        refused = []
        for name in "abc":
            try:
                assert actions(await serving.act(held, name, ones())) == [steps[name] + 1]
                steps[name] += 1
            except OverloadedError as error:
                refused.append((name, flag in str(error)))
        return refused

    caplog.set_level(logging.INFO)
    serving, held, steps = Serving(tmp_path, **limit), session(), Counter()
    for name in "abc":
        serving.store_policy(name, policies.adder())
    assert [await tick() for _ in range(9)] == [[], [], *[[("a", True)]] * 7]
    assert loaded_names(caplog) == list("abcabc")
    monkeypatch.setattr(eviction, "IN_USE_SECONDS", 0)
    assert await tick() == []


async def test_an_alias_moves_however_often_its_versions_were_unloaded(tmp_path):
    serving = Serving(tmp_path, max_loaded_policies=1)
    for gain in (1, 2) * 4:
        await serving.upload("adder", policies.adder(gain=gain))
        assert actions(await serving.act(None, "adder", ones())) == [gain]


async def test_a_request_for_more_versions_than_can_be_loaded_is_refused(tmp_path):
    serving, held = Serving(tmp_path, max_loaded_policies=2), session()
    for gain in (1, 2, 3):
        await serving.upload("adder", policies.adder(gain=gain))
        await serving.act(held, "adder", ones(), agent_ids=[gain])
    with pytest.raises(LimitError, match="--max-loaded-policies"):
        await serving.act(held, "adder", ones(3), agent_ids=[1, 2, 3])
    moved = await serving.act(held, "adder", ones(3), agent_ids=[1, 2, 3], upgrade=True)
    assert actions(moved) == [3, 3, 6]
