"""Moving aliases: splits, guards, the history and the way back."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from rollcast.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    PreconditionFailedError,
    UnavailableError,
)
from rollcast.store import aliases
from rollcast.store.aliases import Cause
from rollcast.store.objects import ObjectStore
from rollcast.store.policies import PolicyRef, PolicyStore
from rollcast.store.rollouts import Rollout
from tests.support import policies


@pytest.fixture
def objects(request, tmp_path, monkeypatch):
    if getattr(request, "param", "folder") == "folder":
        return ObjectStore.open(tmp_path / "data")
    for name, value in request.getfixturevalue("s3").variables.items():
        monkeypatch.setenv(name, value)
    return ObjectStore.open(f"s3://rollcast/{tmp_path.name}")


@pytest.fixture
def store(objects):
    return PolicyStore(objects)


@pytest.fixture
def upload(store, tmp_path):
    def uploaded(data, alias="latest"):
        (file,) = policies.saved(tmp_path, npc=data)
        version, _ = store.add_version("npc", file, policies.load(data).manifest)
        return rollout(store, "upload", alias).point_at_upload(version)

    return uploaded


@pytest.fixture
def versions(upload):
    return [upload(policies.adder(gain)).target.version for gain in (1, 2, 3)]


def rollout(store, action="move", alias="latest", forced=False, **options):
    return Rollout(store, "npc", alias, Cause(action=action, forced=forced), **options)


def latest(store):
    return store.target(PolicyRef.parse("npc"))


def history(store):
    return list(store.aliases.history("npc").found.values())


def test_a_staged_name_exists_without_being_live(store, upload):
    version = upload(policies.adder(), "canary").target.version
    assert list(store.versions("npc").found) == [version]
    assert "promote npc@canary" in store.latest().unreadable["npc"]
    with pytest.raises(NotFoundError, match="only staged"):
        latest(store)
    assert rollout(store).point("canary").target.version == latest(store).version == version


def test_the_live_version_stands_for_a_split_until_another_is_promoted(store, versions):
    old, new, live = versions
    rollout(store, alias="canary").point(new)
    for share in (5, 90):
        rollout(store, "split").split({"latest": 100 - share, "canary": share, old: 0})
        assert (latest(store).version, latest(store).weights) == (
            live,
            {live: 100 - share, new: share},
        )
    rollout(store, "split").split({"latest": 0, "canary": 1})
    assert (latest(store).version, latest(store).weights) == (new, {})


def test_bad_weights_are_refused(store, versions):
    with pytest.raises(InvalidInputError, match=f"latest and {versions[2]} are both"):
        rollout(store).split({"latest": 1, versions[2]: 1})
    with pytest.raises(InvalidInputError, match="above 0"):
        rollout(store).split({"latest": 0})
    with pytest.raises(NotFoundError, match="no alias 'canray'"):
        rollout(store).split({"latest": 1, "canray": 1})
    assert len(history(store)) == 3


def test_an_upload_says_that_it_ends_a_split(store, versions, upload):
    rollout(store, "split").split(dict.fromkeys(versions, 1))
    assert "ended the split" in upload(policies.adder(4)).warnings[0]


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        (policies.echo(5), r"observes Box\(\[5\], float32\), not Box\(\[4\].*Discrete\(5\)"),
        (policies.echo(masked=True), "needs an action mask"),
        (policies.reward_model(), "is a reward model"),
    ],
    ids=["shapes", "mask", "kind"],
)
def test_other_spaces_are_warned_of_or_refused_unless_forced(store, upload, other, complaint):
    live = upload(policies.echo()).target.version
    assert len(upload(other, "canary").warnings) == 1
    for move in (lambda r: r.point("canary"), lambda r: r.split({"latest": 1, "canary": 1})):
        with pytest.raises(ConflictError, match=complaint):
            move(rollout(store, check_spaces=True))
    assert latest(store).versions == [live]
    assert rollout(store, check_spaces=True, forced=True).point("canary").warnings
    assert latest(store).version != live


def test_other_bounds_of_an_observation_are_no_difference(upload):
    upload(policies.echo())
    bounded = {"type": "box", "shape": [4], "low": -1, "dtype": "float64"}
    assert upload(policies.echo(observation_space=bounded)).warnings == []


def test_each_rollback_goes_one_further_back(store, versions):
    first, second, third = versions

    def back():
        return rollout(store, "rollback").roll_back().target.versions

    rollout(store, "split").split({first: 1, second: 9})
    assert [back(), back()] == [[third], [second]]
    rollout(store, "split").split({second: 1, third: 9})
    rollout(store).point(third)
    assert [back(), back()] == [[second], [first]]
    with pytest.raises(ConflictError, match="no earlier version"):
        back()


def test_forcing_a_rollback_that_was_just_made_goes_no_further_back(store, versions):
    first, second, _ = versions
    rollout(store, "rollback").roll_back()
    forced = replace(rollout(store, "rollback"), cause=Cause(action="rollback", forced=True))
    target, (warning,) = forced.roll_back()
    assert (target.version, "forced the last rollback" in warning) == (second, True)
    assert forced.roll_back().target.version == first


def test_repairing_a_damaged_alias_keeps_the_change_that_made_it(store, versions, upload, tmp_path):
    upload(policies.adder(4), "canary")
    (tmp_path / "data/policies/npc/aliases/canary.json").write_text("{")
    replace(rollout(store, "move"), alias="canary").point(versions[0])
    changes = store.aliases.history("npc").found.values()
    assert [each.action for each in changes if each.alias == "canary"] == ["move", "upload"]


def test_a_store_from_before_the_history_rolls_back_by_its_uploads(
    store, versions, upload, tmp_path
):
    shutil.rmtree(tmp_path / "data/policies/npc/history")
    upload(policies.adder(4), "canary")
    steps = [rollout(store, "rollback").roll_back().target.version for _ in range(2)]
    assert steps == versions[1::-1]


def test_a_version_stays_withdrawn_until_the_alias_means_it_again(store, versions, upload):
    first, second, third = versions
    rollout(store, forced=True).point(second)
    upload(policies.adder(4))
    assert set(latest(store).withdrawn) == {first, third}
    rollout(store).split({"latest": 1, third: 1})
    assert latest(store).withdrawn == (first,)


def test_a_plain_alias_is_stored_as_the_first_release_wrote_it(objects, versions):
    stored = json.loads(objects.get("policies/npc/aliases/latest.json"))
    assert stored == {"format_version": 1, "version": versions[2]}


def test_if_match_tells_versions_and_weights_apart(store, versions):
    first, _, live = versions
    split = rollout(store, if_match=f'"{first}", W/"{live}"').split({first: 1, live: 9}).target
    rollout(store, if_match=split.etag).split({first: 2, live: 8})
    for stale in (live, split.etag, ""):
        with pytest.raises(PreconditionFailedError, match=latest(store).etag):
            rollout(store, if_match=stale).point(first)
    with pytest.raises(PreconditionFailedError, match="does not exist"):
        rollout(store, alias="canary", if_match="*").point(first)


@pytest.mark.parametrize("objects", ["folder", "bucket"], indirect=True)
def test_of_several_operators_who_saw_the_same_alias_one_succeeds(store, versions):
    def attempt(weight, etag):
        with suppress(PreconditionFailedError):
            return rollout(store, if_match=etag).split({versions[0]: weight, versions[2]: 1}).target

    with ThreadPoolExecutor(8) as threads:
        for turn in range(5):
            weights, etag = range(10 * turn + 1, 10 * turn + 9), latest(store).etag
            (winner,) = filter(None, threads.map(attempt, weights, [etag] * 8))
            assert latest(store).weights == winner.weights
    changes = history(store)
    assert [each.number for each in changes] == list(range(8, 0, -1))
    assert [each.before for each in changes] == [*(each.after for each in changes[1:]), None]


@pytest.mark.parametrize("fault", [UnavailableError("The store failed"), KeyboardInterrupt()])
def test_a_move_that_was_never_written_is_not_history(store, objects, versions, monkeypatch, fault):
    def put(key, content):
        if "aliases" in key:
            raise fault
        real(key, content)

    real = objects.put
    monkeypatch.setattr(aliases, "_MAX_WAIT_SECONDS", 0.1)
    monkeypatch.setattr(objects, "put", put)
    with pytest.raises(type(fault)):
        rollout(store).point(versions[0])
    monkeypatch.setattr(objects, "put", real)
    rollout(store, alias="canary").point(versions[1])
    assert latest(store).version == versions[2]
    assert [each.number for each in history(store)] == [5, 3, 2, 1]


def test_a_damaged_entry_spoils_neither_the_history_nor_the_next_move(store, objects, versions):
    objects.put("policies/npc/history/0000000003.json", b"{")
    rollout(store).point(versions[0])
    found, unreadable = store.aliases.history("npc")
    assert (len(found), list(unreadable)) == (3, ["0000000003"])
