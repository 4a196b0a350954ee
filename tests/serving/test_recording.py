"""Recording live play, and replaying it through its own version."""

import asyncio
import threading
import time

import numpy as np
import pytest

from rollcast.errors import NotFoundError, UnavailableError
from rollcast.rendering.agreement import replay_recording
from rollcast.rendering.context import RunContext
from rollcast.rendering.spec import JobSpec
from rollcast.serving import recording_writer
from rollcast.store.recordings import UnreadableRecording, Usage
from rollcast.store.records import UnreadableError
from tests.support import policies
from tests.support.messages import ones
from tests.support.serving import Serving, actions, session

pytestmark = pytest.mark.anyio

TIMED = [{"steps": [{"step": "time_feature", "horizon": 20}]}]
NAMED = {"type": "dict", "spaces": {key: {"type": "box", "shape": [2]} for key in "ab"}}
KINDS = {
    "sampled": (policies.echo(), {"observation": (4,)}),
    "recurrent": (policies.adder(memory=3), {"observation": (1,)}),
    "masked": (policies.echo(masked=True), {"observation": (4,)}),
    "counts steps": (
        policies.echo(observation_space={"type": "box", "shape": [3]}, pipeline=TIMED),
        {"observation": (3,)},
    ),
    "dict": (
        policies.echo(observation_space=NAMED, pipeline=[{"keys": ["a", "b"]}]),
        {"a": (2,), "b": (2,)},
    ),
    "stacked frames": (policies.atari(), {"observation": (210, 160, 3)}),
    "samples in its graph": (policies.self_sampling(), {"observation": (2,)}),
}


@pytest.fixture
def start(tmp_path):
    """Starts another replica that records, by default everything."""
    replicas = []

    def replica(**settings):
        replicas.append(made := Serving(tmp_path, {"record": 1} | settings))
        if len(replicas) == 1:
            made.store_policy("adder", policies.adder())
        return made

    yield replica
    for each in replicas:
        each.recorder.writer.close(60)


def written(*replicas):
    """Stop the replicas' writers, and read their recordings, oldest first."""
    for each in replicas:
        each.recorder.writer.close(60)
    store = replicas[0].recordings
    return [store.read(each.id) for each in store.page(1000, None, None)[0][::-1]]


def dropped(serving, reason):
    name = "rollcast_recordings_dropped_total"
    return serving.registry.get_sample_value(name, {"reason": reason})


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("path", ["hand-over", "unary"])
async def test_a_recording_agrees_with_its_own_version_on_every_step(start, tmp_path, kind, path):
    (data, shapes), replicas, random = KINDS[kind], [start(), start()], np.random.default_rng(0)
    replicas[0].store_policy("npc", data)
    held, state, ids, given = [session(), session()], None, [7, 3], []
    for step in range(12):
        observations = {
            key: random.integers(256, size=(2, *shape), dtype=np.uint8)
            if len(shape) == 3
            else random.normal(size=(2, *shape)).astype(np.float32)
            for key, shape in shapes.items()
        }
        mask = {"mask": random.random((2, 4)) < [1, 0.5, 0.5, 0.5]} if kind == "masked" else {}
        turn = step % 2 if path == "unary" else step // 6
        if path == "hand-over":
            state = held[0]["npc"].read(np.uint64(ids)) if step == 6 else None
        response = await replicas[turn].act(
            held[turn] if path == "hand-over" else None,
            "npc",
            observations,
            agent_ids=ids,
            state=state,
            mode="greedy" if step == 2 else "sample",
            reset=[step == 4, False],
            **mask,
        )
        state = response.state
        given.append(response.actions)
    recordings, given = written(*replicas), np.array(given)
    expected = [given[:4, 0], given[:, 1], given[4:, 0]]
    assert [each.columns["actions"].tolist() for each in recordings] == [
        each.tolist() for each in expected
    ]
    spec, loaded = JobSpec(policy="npc", recording="any", video=None), {"npc": policies.load(data)}
    for recording in recordings:
        result = replay_recording(spec, recording, loaded, RunContext(tmp_path))
        assert (result.agreement, result.replay.first_difference) == (1, None)
        assert len(result.warnings) == (kind == "samples in its graph")


async def test_a_recording_holds_what_was_sent_with_each_reward_beside_its_action(start):
    serving, held, fields = start(), session(), {"agent_ids": [2**63 + 5]}
    await serving.act(held, "adder", [[1]], seed=[11], **fields)
    await serving.act(held, "adder", [[2]], rewards=[0.5], **fields)
    await serving.act(held, "adder", [[3]], rewards=[0.25], reset=[True], **fields)
    await serving.act(held, "adder", [[4]], **fields)
    await serving.act(held, "adder", {}, leave=fields["agent_ids"], leave_rewards=[-1])
    first, second = written(serving)
    facts = {"agent_id": 2**63 + 5, "seed": 11, "steps": 2, "policy": "adder"}
    assert (facts | {"first_decision": 0, "ended_by": "reset"}).items() <= dict(first.info).items()
    assert (facts | {"first_decision": 2, "ended_by": "leave"}).items() <= dict(second.info).items()
    assert first.columns["observations"].tolist() == [[1], [2]]
    assert second.columns["actions"].tolist() == [[3], [7]]
    assert (first.columns["rewards"].tolist(), first.info.episode_return) == ([0.5, 0.25], 0.75)
    np.testing.assert_equal(second.columns["rewards"], [np.nan, -1])
    listed = serving.recordings.describe(first.info.id)
    assert listed.model_dump(exclude={"size"}) == first.info.model_dump()


async def test_games_with_the_same_seed_get_recordings_of_their_own(start):
    serving, games = start(), [session() for _ in range(5)]
    for _ in range(3):
        steps = (serving.act(held, "adder", [[n]], seed=[0]) for n, held in enumerate(games))
        await asyncio.gather(*steps)
    seen = sorted(each.columns["observations"].ravel().tolist() for each in written(serving))
    assert seen == [[n] * 3 for n in range(5)]


async def test_about_the_share_of_episodes_is_recorded_and_nothing_by_default(start, tmp_path):
    plain, serving = Serving(tmp_path), start(record=0.05)
    await plain.act(session(), "adder", ones(2000))
    for _ in range(2):
        await serving.act(held := session(), "adder", ones(1000), seed=[0])
        await serving.act(held, "adder", ones(1000))
    recordings = written(serving)
    assert 50 < len(recordings) < 150
    assert {each.info.steps for each in recordings} == {2}


async def test_a_forced_move_ends_a_recording_and_begins_another(start):
    serving, held = start(), session()
    old = (await serving.act(held, "adder", ones())).version
    await serving.force("adder", new := serving.store_policy("adder", policies.adder(gain=2)))
    await serving.act(held, "adder", ones())
    endings = [(each.info.version, each.info.ended_by) for each in written(serving)]
    assert endings == [(old, "moved"), (new, None)]
    assert [each.version for each in serving.recordings.page(9, None, [f"adder@{old}"])[0]] == [old]


async def test_a_step_that_is_sent_again_counts_once_and_another_in_its_place_ends_it(start):
    serving, states = start(), [None]
    for after, number in [(0, 1), (1, 2), (1, 2), (2, 3), (2, 9), (4, 4)]:
        states.append((await serving.act(None, "adder", [[number]], state=states[after])).state)
    (recording,) = written(serving)
    assert recording.columns["observations"].ravel().tolist() == [1, 2]


async def test_a_recording_stops_at_steps_that_a_killed_replica_took_with_it(start, tmp_path):
    serving, killed, state = start(), Serving(tmp_path), None
    for replica in (serving, serving, killed, serving):
        state = (await replica.act(None, "adder", ones(), state=state)).state
    await serving.act(None, "adder", ones(), state=state, reset=[True])
    recording, _ = written(serving)
    assert (recording.info.steps, recording.info.ended_by) == (2, None)
    assert serving.recordings.describe(recording.info.id).ended_by is None


async def test_a_long_episode_is_cut_at_the_limit_and_counted(start):
    serving, held = start(max_recording_bytes=500), session()
    for _ in range(9):
        await serving.act(held, "adder", ones())
    (recording,) = written(serving)
    assert (recording.info.steps, dropped(serving, "too_long")) == (5, 1)


async def test_a_frozen_store_costs_recordings_and_bounded_memory_but_no_action(start, monkeypatch):
    monkeypatch.setattr(recording_writer, "MAX_BACKLOG_BYTES", 100_000)
    serving, held, thawed = start(), session(), threading.Event()
    monkeypatch.setattr(serving.recordings, "add_chunk", lambda *_: thawed.wait() * 0)
    for step in range(300):
        response = await serving.act(held, "adder", ones(50), reset=[step % 100 == 0] * 50)
        assert actions(response) == [step % 100 + 1] * 50
        assert serving.recorder.writer.room > -100_000
    assert dropped(serving, "backlog") >= 100
    thawed.set()
    await until(lambda: serving.recorder.writer.room == 100_000)


async def test_a_full_store_is_logged_once_and_recording_resumes(start, monkeypatch, caplog):
    def refuse(*_):
        raise UnavailableError("No space left on device")

    monkeypatch.setattr(recording_writer, "_RETRY_SECONDS", 0.5)
    serving, held = start(), session()
    with monkeypatch.context() as patch:
        patch.setattr(serving.recordings, "add_chunk", refuse)
        await serving.act(held, "adder", ones(3))
        await until(lambda: dropped(serving, "store") == 3)
    await until(lambda: not serving.recorder.writer.is_failing)
    assert actions(await serving.act(held, "adder", ones(3), reset=[1, 0, 0])) == [1, 2, 2]
    assert [each.info.steps for each in written(serving)] == [1]
    assert caplog.text.count("No space left") == 1


async def test_the_oldest_recordings_go_past_each_limit(start):
    serving = start(keep_recordings=20)
    await serving.act(None, "adder", ones(30))
    store, kept = serving.recordings, written(serving)
    assert [each.info.agent_id for each in kept] == list(range(12, 30))
    size = sum(store.describe(each.info.id).size for each in kept)
    assert store.prune(Usage(size, 20), 60) == (size, 18)
    assert store.prune(Usage(size // 2, 20), 60).size <= size // 2
    assert store.page(1, None, None)[0][0].agent_id == 29
    time.sleep(0.05)
    assert store.prune(Usage(size, 20), 0.001) == (0, 0)
    with pytest.raises(NotFoundError, match="no recording"):
        store.read(kept[-1].info.id)


async def test_pages_cover_every_recording_and_mark_a_damaged_one(start, tmp_path):
    serving = start()
    await serving.act(None, "adder", ones(5))
    ids, store = [each.info.id for each in written(serving)][::-1], serving.recordings
    header, body = (next((tmp_path / "data/live/recordings" / i).iterdir()) for i in ids[1:3])
    header.write_bytes(b"{")
    body.write_bytes(body.read_bytes()[:-9])
    first, before = store.page(3, None, None)
    second, end = store.page(3, before, None)
    assert ([each.id for each in first + second], end) == (ids, None)
    assert [isinstance(each, UnreadableRecording) for each in first] == [False, True, False]
    with pytest.raises(UnreadableError, match="is damaged"):
        store.read(ids[2])
    store.remove(ids[1])
    assert len(store.page(9, None, None)[0]) == 4
