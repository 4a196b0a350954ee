import asyncio
import logging

import pytest

from rollcast.errors import NotFoundError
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
    version = serving.store.latest()["adder"]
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
