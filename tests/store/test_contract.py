"""What every kind of store must do."""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import psutil
import pytest

from rollcast import RollcastError
from rollcast.store.jobs import JobOutcome, JobRecord, id_prefix_at, new_job_id
from rollcast.store.objects import ObjectStore
from rollcast.store.policies import PolicyRef
from rollcast.store.store import Store
from tests.support import policies


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return tmp_path / "données partagées"
    for name, value in request.getfixturevalue("s3").variables.items():
        monkeypatch.setenv(name, value)
    return f"s3://rollcast/{secrets.token_hex(4)}"


@pytest.fixture
def objects(location):
    return ObjectStore.open(location)


@pytest.fixture
def jobs(location):
    return Store(location).jobs


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "files").mkdir()
    (folder / "video-0.mp4").write_bytes(b"moving frames")
    return folder


def create_job(jobs, job_id=None, **fields):
    job = JobRecord(id=job_id or new_job_id(), spec={}, versions={}, **fields)
    assert jobs.create(job)
    return job.id


def test_what_is_not_there_is_none_or_empty(objects):
    objects.delete("a/b")
    objects.delete_folder("a")
    assert (objects.get("a/b"), objects.size("a/b"), objects.keys("a"), objects.folders("a")) == (
        None,
        None,
        [],
        [],
    )


def test_a_large_file_comes_back_whole_or_in_ranges(objects, tmp_path):
    (tmp_path / "large").write_bytes(content := os.urandom(12_000_000))
    objects.put("a/large", tmp_path / "large")
    assert (objects.get("a/large"), objects.size("a/large")) == (content, len(content))
    assert b"".join(objects.stream("a/large", 7, 6_000_000)) == content[7:6_000_000]


def test_a_download_keeps_nothing_open_between_its_chunks(objects):
    objects.put("video", content := os.urandom(3_000_000))
    downloads = [objects.stream("video", 0, len(content)) for _ in range(20)]
    first_chunks, process = [next(each) for each in downloads], psutil.Process()
    assert not [file for file in process.open_files() if file.path.endswith("/video")]
    assert len(process.net_connections()) < len(downloads)
    assert first_chunks[0] + b"".join(downloads[0]) == content


def test_a_store_with_conditional_writes_passes_their_check(location, objects):
    Store(location).check_writes()
    assert objects.keys("") == ["rollcast.json"]


def test_a_prefix_is_a_whole_folder_name(objects):
    for key in ("a/x/1", "a/x/2", "a/xy/1", "ab/1"):
        objects.put(key, b"1")
    assert (objects.keys("a/x"), objects.folders("a")) == (["a/x/1", "a/x/2"], ["x", "xy"])
    objects.delete_folder("a/x")
    assert objects.keys("") == ["a/xy/1", "ab/1"]


def test_of_many_who_create_one_key_exactly_one_does(objects):
    with ThreadPoolExecutor(3) as threads:
        won = list(threads.map(objects.create, ["key"] * 3, [b"0", b"1", b"2"]))
    assert (sum(won), int(objects.get("key"))) == (1, won.index(True))


def test_versions_stay_and_aliases_move(location, tmp_path):
    store, versions = Store(location).policies, []
    for file in policies.saved(tmp_path, a=policies.adder(1), b=policies.adder(2)):
        versions.append(store.add("npc", file, policies.load(file.read_bytes()).manifest)[0])
    store.set_alias("npc", "stable", versions[0])
    aliases = store.aliases.of_policy("npc").found
    assert {name: alias.version for name, alias in aliases.items()} == {
        "latest": versions[1],
        "stable": versions[0],
    }
    assert store.load("npc", store.resolve(PolicyRef("npc", "stable"))).version == versions[0]
    store.remove("npc")
    assert store.latest() == ({}, {})


def test_a_job_ends_once_and_only_that_runs_files_remain(jobs, objects, files):
    job_id = create_job(jobs)
    assert jobs.open_ids() == [job_id]
    with ThreadPoolExecutor(4) as threads:
        won = list(threads.map(lambda n: jobs.publish(job_id, {"run": n}, files), range(4)))
    assert not jobs.finish(job_id, JobOutcome(status="cancelled"))
    assert (sum(won), jobs.outcome(job_id).result, jobs.open_ids()) == (
        1,
        {"run": won.index(True)},
        [],
    )
    assert b"".join(jobs.file(job_id, "video-0.mp4").read(0, 6)) == b"moving"
    assert len(objects.keys("jobs")) == 3


def test_a_removed_job_leaves_nothing_even_if_its_run_then_finishes(jobs, objects, files):
    job_id = create_job(jobs, jobs.claim("ab12", new_job_id()), key="ab12")
    jobs.remove(job_id)
    jobs.publish(job_id, {}, files)
    assert objects.keys("") == ["rollcast.json"]


def test_a_page_of_jobs_reads_only_the_folders_that_it_reaches(jobs, monkeypatch):
    times = [1.7e9 + hours * 3600 + seconds for hours in range(0, 60, 6) for seconds in (0, 1, 300)]
    ids = [create_job(jobs, id_prefix_at(time).ljust(24, "0")) for time in times][::-1]
    assert list(jobs.ids()) == ids
    listed, folders = [], jobs._objects.folders
    monkeypatch.setattr(
        jobs._objects, "folders", lambda prefix: listed.append(prefix) or folders(prefix)
    )
    assert list(islice(jobs.ids(before=ids[13]), 3)) == ids[14:17]
    assert len(listed) <= 7


def test_a_newer_layout_is_refused_by_name(location, objects):
    objects.put("rollcast.json", b'{"format_version": 2}')
    with pytest.raises(RollcastError, match=r"has format 2.*Upgrade Rollcast"):
        Store(location)
