"""Stored policies under restarts, damage and races."""

import pytest

from rollcast.errors import ConflictError, NotFoundError, UnavailableError
from rollcast.store.objects import ObjectStore
from rollcast.store.policies import PolicyRef, PolicyStore
from rollcast.store.records import UnreadableError
from tests.support import policies


@pytest.fixture
def objects(tmp_path):
    return ObjectStore.open(tmp_path / "data")


@pytest.fixture
def store(objects):
    return PolicyStore(objects)


@pytest.fixture
def file_of(tmp_path):
    """The arguments that store one of several policies as `npc`."""

    def arguments(gain):
        (file,) = policies.saved(tmp_path, npc=policies.adder(gain))
        return "npc", file, policies.load(file.read_bytes()).manifest

    return arguments


def latest(store):
    return store.resolve(PolicyRef.parse("npc"))


def test_the_command_line_moves_latest_only_when_its_file_has_changed(store, file_of):
    first = store.add_from_command_line(*file_of(1))
    pushed, _ = store.add(*file_of(2))
    assert (store.add_from_command_line(*file_of(1)), latest(store)) == (first, pushed)
    assert store.add_from_command_line(*file_of(3)) == latest(store) != pushed
    store.set_alias("npc", "latest", first)
    store.add_from_command_line(*file_of(3))
    assert latest(store) == first
    store.remove("npc")
    assert store.add_from_command_line(*file_of(3)) == latest(store)


@pytest.mark.parametrize("stored_by", ["add", "add_from_command_line"])
def test_a_file_that_is_already_live_needs_no_room(store, objects, file_of, monkeypatch, stored_by):
    def full(*_):
        raise UnavailableError("No space left on device")

    getattr(store, stored_by)(*file_of(1))
    monkeypatch.setattr(objects, "put", full)
    assert store.add_from_command_line(*file_of(1)) == latest(store)
    with pytest.raises(UnavailableError, match="No space left"):
        store.add_from_command_line(*file_of(2))


@pytest.mark.parametrize("repair", ["add", "add_from_command_line"])
def test_a_flipped_bit_is_refused_until_the_file_is_stored_again(store, objects, file_of, repair):
    version = store.add_from_command_line(*file_of(1))
    content = bytearray(objects.get(key := f"policies/npc/versions/{version}.onnx"))
    content[len(content) // 2] ^= 1
    objects.put(key, bytes(content))
    with pytest.raises(UnreadableError, match="is damaged: its hash is"):
        store.load("npc", version)
    getattr(store, repair)(*file_of(1))
    assert store.load("npc", version).version == version


@pytest.mark.parametrize("write", range(3))
def test_a_removal_during_an_upload_leaves_nothing(store, objects, file_of, monkeypatch, write):
    store.add(*file_of(1))
    writes = []

    def after_removal(method):
        def wrapped(*arguments):
            result = method(*arguments)
            if len(writes) == write:
                store.remove("npc")
            writes.append(arguments)
            return result

        return wrapped

    for name in ("put", "create"):
        monkeypatch.setattr(objects, name, after_removal(getattr(objects, name)))
    with pytest.raises((ConflictError, NotFoundError)):
        store.add(*file_of(2))
    assert (store.latest(), objects.keys("policies")) == (({}, {}), [])
