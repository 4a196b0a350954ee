import json
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest

from rollcast.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    OverloadedError,
    RollcastError,
    UnavailableError,
)
from rollcast.jobs.manager import JobManager
from rollcast.rendering.result import Progress
from rollcast.rendering.spec import JobSpec
from rollcast.settings import Limits
from rollcast.store.jobs import JobOutcome, JobRecord, id_prefix_at, new_job_id
from tests.support import policies
from tests.support.jobs import OWN

SPEC = JobSpec(policy="cartpole")


@pytest.fixture
def history(store):
    """The ids of 5 jobs that were submitted an hour apart, newest first."""
    ids = [id_prefix_at(1.7e9 - hours * 3600).ljust(24, "0") for hours in range(5)]
    for job_id in ids:
        store.jobs.create(JobRecord(id=job_id, spec={"policy": "cartpole"}, versions={}))
    return ids


def page_of_ids(manager, limit, before=None):
    jobs, last = manager.page(limit, before)
    return [job.id for job in jobs], last


def test_a_submitted_job_is_stored_and_queued_with_its_time_limit(queue, store, worker):
    manager = JobManager(store, queue, OWN, Limits(max_job_seconds=77))
    job = manager.submit(SPEC)
    assert (job.status, job.runs, job.spec) == ("queued", 0, SPEC)
    assert manager.get(job.id) == job
    assert store.jobs.open_ids() == worker.waiting() == [job.id]
    worker.take()
    assert worker.timeout == 77


def test_a_job_is_tied_to_the_version_of_each_stored_policy(manager, store, submit, upload):
    old, new = upload("npc", policies.flicker()), upload("npc", policies.flicker("none"))
    store.policies.set_alias("npc", "stable", old)
    job_id = submit(policy="npc", compare=["npc@stable", "random"])
    upload("npc", policies.flicker("raise"))
    assert manager.get(job_id).versions == {"npc": new, "npc@stable": old}


def test_a_running_job_shows_its_progress_and_has_no_files(manager, queue, submit, worker):
    job_id, progress = submit(episodes=2), Progress(episodes=1, of_episodes=2, steps=30)
    queue.record_progress(worker.start(), progress)
    job = manager.get(job_id)
    assert (job.status, job.progress) == ("running", progress)
    with pytest.raises(ConflictError, match="its status is running"):
        manager.file(job_id, "video-0.mp4")


def test_one_idempotency_key_is_one_job_however_many_send_it_at_once(manager, store, worker):
    with ThreadPoolExecutor(8) as threads:
        (job_id,) = {job.id for job in threads.map(manager.submit, [SPEC] * 8, ["../é"] * 8)}
    assert list(store.jobs.ids()) == worker.waiting() == [job_id]
    assert manager.submit(SPEC, "another key").id != job_id


def test_an_idempotency_key_is_refused_for_another_spec_until_its_job_is_removed(manager):
    first, other = manager.submit(SPEC, "key"), JobSpec(policy="cartpole", seed=1)
    with pytest.raises(InvalidInputError, match=first.id) as caught:
        manager.submit(other, "key")
    assert caught.value.field == "Idempotency-Key"
    manager.remove(first.id)
    assert manager.submit(other, "key").id != first.id


def test_a_repeated_request_is_answered_even_if_a_new_one_would_be_refused(manager, store):
    first = manager.submit(SPEC, "key")
    store.policies.remove("cartpole")
    assert manager.submit(SPEC, "key") == first


def test_a_repeated_request_completes_one_that_only_claimed_its_key(manager, store, worker):
    job_id = store.jobs.claim(sha256(b"key").hexdigest(), new_job_id())
    assert manager.submit(SPEC, "key").id == job_id
    assert worker.waiting() == [job_id]


@pytest.mark.parametrize(
    ("spec", "kind", "field"),
    [
        ({"policy": "nobody"}, NotFoundError, "policy"),
        ({"policy": "cartpole@nowhere"}, NotFoundError, "policy"),
        ({"policy": "../cartpole"}, InvalidInputError, "policy"),
        ({"compare": ["nobody"]}, NotFoundError, "compare"),
        ({"reward_model": "random"}, NotFoundError, "reward_model"),
        ({"reward_model": "cartpole"}, InvalidInputError, "reward_model"),
        ({"policy": "random"}, InvalidInputError, "env"),
        ({"env": "Nowhere-v0"}, InvalidInputError, "env"),
        ({"env": "Pendulum-v1"}, InvalidInputError, "env"),
        ({"video": {"height": 4000}}, RollcastError, "video.height"),
        ({"episodes": 10_001}, RollcastError, "episodes"),
    ],
)
def test_a_refused_job_names_its_field_and_leaves_nothing(store, submit, worker, spec, kind, field):
    with pytest.raises(kind) as caught:
        submit(**spec)
    assert caught.value.field == field
    assert list(store.jobs.ids()) == worker.waiting() == []


def test_a_full_queue_refuses_jobs_until_one_is_taken(queue, store, worker):
    manager = JobManager(store, queue, OWN, Limits(max_queued_jobs=1))
    manager.submit(SPEC)
    with pytest.raises(OverloadedError, match="--max-queued-jobs"):
        manager.submit(SPEC)
    worker.take()
    assert manager.submit(SPEC).status == "queued"


def test_with_redis_down_jobs_are_refused_but_can_be_read_and_cancelled(
    manager, redis, store, submit, worker
):
    job_id = submit()
    worker.start()
    redis.stop()
    with pytest.raises(UnavailableError, match="queue is unreachable"):
        submit()
    assert list(store.jobs.ids()) == [job_id]
    assert manager.get(job_id).status == "running"
    assert manager.cancel(job_id).status == "cancelled"


def test_a_job_is_accepted_once_it_is_stored_even_if_redis_then_refuses_it(
    connection, manager, store, worker
):
    connection.execute_command("ACL", "SETUSER", "default", "-hset")  # The probe needs only SET.
    job = manager.submit(SPEC)
    assert (store.jobs.open_ids(), worker.waiting()) == ([job.id], [])


def test_cancelling_a_waiting_job_takes_it_off_the_queue(manager, queue, store, submit, worker):
    cancelled, other = submit(), submit()
    job = manager.cancel(cancelled)
    assert (job.status, job.runs) == ("cancelled", 0)
    assert store.jobs.open_ids() == worker.waiting() == [other]
    assert manager.cancel(cancelled) == job
    assert queue.stats().counters == {"cancelled": 1}


def test_cancelling_a_running_job_tells_its_worker(manager, submit, worker):
    job_id = submit()
    worker.start()
    assert manager.cancel(job_id).status == "cancelled"
    assert worker.stop_requests() == [job_id]


def test_cancelling_an_ended_job_changes_nothing(manager, queue, store, submit):
    job_id = submit()
    store.jobs.finish(job_id, JobOutcome(status="failed", error="It broke."))
    job = manager.cancel(job_id)
    assert (job.status, job.error, queue.stats().counters) == ("failed", "It broke.", {})


def test_removing_a_running_job_stops_it_and_leaves_nothing(data, manager, submit, worker):
    job_id = submit()
    worker.start()
    manager.remove(job_id)
    assert worker.stop_requests() == [job_id]
    assert not list(data.rglob(job_id))


@pytest.mark.parametrize("job_id", ["1" * 24, "../rollcast.json"])
@pytest.mark.parametrize("method", ["get", "cancel", "remove", "result"])
def test_an_unknown_job_is_not_found_and_is_not_written(data, manager, method, job_id):
    with pytest.raises(NotFoundError, match="There is no job"):
        getattr(manager, method)(job_id)
    assert not (data / "jobs").exists()


def test_jobs_are_listed_newest_first_in_pages(manager, history):
    assert page_of_ids(manager, 3) == (history[:3], history[2])
    assert page_of_ids(manager, 3, before=history[2]) == (history[3:], None)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("job.json", "{", "is damaged"),
        ("job.json", '{"format_version": 2}', "Upgrade Rollcast"),
        ("runs.json", "[]", "is damaged"),
        ("outcome.json", "", "is damaged"),
        ("outcome.json", '{"format_version":1,"status":"succeeded","result":{"a":1}}', "newer"),
    ],
)
def test_an_unreadable_job_is_marked_in_the_list_and_can_be_removed(
    data, manager, history, name, content, reason
):
    (folder,) = data.glob(f"jobs/*/*/{history[1]}")
    (folder / name).write_text(content)
    jobs, last = manager.page(3, None)
    assert ([job.status for job in jobs], last) == (["queued", "unreadable", "queued"], history[2])
    assert reason in jobs[1].error
    manager.remove(history[1])
    assert not list(data.rglob(history[1]))


def test_fields_that_a_later_release_has_added_are_ignored(data, manager, submit, worker):
    job_id = submit()
    worker.run()
    before = manager.get(job_id)
    for name, inner in (("job", "spec"), ("outcome", "result")):
        (file,) = data.rglob(f"{job_id}/{name}.json")
        document = json.loads(file.read_text())
        file.write_text(json.dumps(document | {"new": 1, inner: document[inner] | {"new": 1}}))
    assert manager.get(job_id) == before


def test_a_job_with_an_unknown_field_fails_and_is_not_played_without_it(
    manager, queue, store, worker
):
    spec = {"policy": "random", "env": "CartPole-v1", "gravity": 2}
    store.jobs.create(JobRecord(id=(job_id := new_job_id()), spec=spec, versions={}))
    queue.enqueue(job_id, 60)
    worker.run()
    job = manager.get(job_id)
    assert (job.status, "gravity" in job.error) == ("failed", True)


def test_jobs_are_filtered_by_policy_and_status(manager, submit, upload):
    version = upload("npc", policies.CARTPOLE.read_bytes())
    alone, compared, _ = submit(policy="npc@latest"), submit(compare=["npc"]), submit()
    manager.cancel(alone)

    def found(**filters):
        return {job.id for job in manager.page(10, None, **filters)[0]}

    assert found(policy="npc") == found(policy=f"npc@{version}") == {alone, compared}
    assert found(policy="npc@latest") == found(status="cancelled") == {alone}
    assert found(policy="npc", status="queued") == {compared}


def test_a_job_that_is_removed_as_it_starts_stays_removed(data, manager, store, submit, worker):
    job_id = submit()
    record, _ = store.jobs.get(job_id), worker.take()
    manager.remove(job_id)
    store.jobs.count_run(record)
    assert manager.page(10, None) == ([], None)
    worker.executor.clean_up(job_id)
    assert not list(data.rglob(job_id))


@pytest.mark.parametrize("fault", ["demoted", "full"])
def test_a_redis_that_takes_no_writes_is_not_ready_and_takes_no_job(
    connection, queue, redis, store, submit, fault
):
    if fault == "demoted":
        connection.replicaof("127.0.0.1", redis.port)  # Of itself, so that it calls nobody else.
    else:
        connection.config_set("maxmemory", 1)
    for attempt in (queue.check, submit):
        with pytest.raises(UnavailableError, match=r"read-only replica|maxmemory"):
            attempt()
    assert list(store.jobs.ids()) == []
