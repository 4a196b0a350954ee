"""Recordings in the store. Each is a folder of chunks, which any replica may add to."""

import json
import re
import secrets
import time
import zlib
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollcast.errors import NotFoundError, UnavailableError, format_error
from rollcast.rollout.recording import Recording, RecordingInfo, is_observation
from rollcast.store.jobs import ID_PATTERN, id_timestamp
from rollcast.store.objects import LIVE, MAX_CONCURRENT_READS, Entry, ObjectStore
from rollcast.store.records import Record, UnreadableError
from rollcast.utils.model import FrozenModel
from rollcast_client.types import Array

_FOLDER = f"{LIVE}/recordings"
# By name, chunks sort by how far they reach, and the one that ends the episode comes last.
_CHUNK = re.compile(r".*/(?P<reach>\d{10})-[01]-(?P<first>\d+)-(?P<count>\d+)-[0-9a-f]+\.chunk")
_MAX_HEADER_BYTES = 4096
_MAX_SCANNED = 1000
_PRUNED_TO = 0.9

Columns = dict[str, Array]


class ChunkHeader(Record):
    """A chunk's first line. `info` is the recording as it stood after the chunk's last step."""

    info: RecordingInfo
    last_reward: float | None = None
    """What the game reported when the episode ended."""


class StoredRecording(RecordingInfo):
    """A recording as a list shows it."""

    size: int


class UnreadableRecording(FrozenModel):
    """A list's entry for a recording that is damaged or of a newer format."""

    id: str
    error: str


class Usage(NamedTuple):
    """How much room recordings take, or may take."""

    size: int
    recordings: int


class RecordingStore:
    """The recordings in a store."""

    def __init__(self, objects: ObjectStore) -> None:
        self._objects = objects

    def add_chunk(self, header: ChunkHeader, columns: Columns) -> int:
        """Store some steps, which the column `step` numbers, and return their size."""
        info, steps = header.info, columns["step"].tolist() if columns else []
        # Not as .npy, whose headers take longer to write than all the rest.
        layout = json.dumps([(name, each.dtype.str, each.shape) for name, each in columns.items()])
        body = b"".join([layout.encode(), b"\n", *(each.tobytes() for each in columns.values())])
        data = header.to_bytes() + b"\n" + zlib.compress(body, 1)
        span = f"{info.steps:010}-{bool(info.ended_by):d}-{min(steps, default=info.steps)}"
        name = f"{span}-{len(steps)}-{secrets.token_hex(4)}.chunk"
        self._objects.put(f"{_folder(info.id)}/{name}", data, durable=False)
        return len(data)

    def describe(self, recording_id: str) -> StoredRecording:
        """Return what a recording holds, from its last chunk alone, or raise `NotFoundError`."""
        chunks = self._chunks(recording_id)
        key, size, _ = last = max(chunks)
        start = b"".join(self._objects.stream(key, 0, min(size, _MAX_HEADER_BYTES)))
        info = ChunkHeader.parse(start.partition(b"\n")[0], last.key).info
        stored = sum(int(name["count"]) for name in chunks.values())
        cut = {"steps": stored, "ended_by": None} if stored < info.steps else {}
        return StoredRecording(**dict(info) | cut, size=sum(each.size for each in chunks))

    def page(
        self, limit: int, before: str | None, policies: Collection[str] | None
    ) -> tuple[list[StoredRecording | UnreadableRecording], str | None]:
        """List recordings, newest first. Also return the next page's `before`, if any.

        `policies` are names, or `name@version`.
        """
        ids = [each for each in self._ids()[::-1] if not before or each < before]
        found: list[StoredRecording | UnreadableRecording] = []
        with ThreadPoolExecutor(MAX_CONCURRENT_READS) as threads:
            for start in range(0, min(len(ids), _MAX_SCANNED), limit):
                batch = ids[start : start + limit]
                for last, each in zip(batch, threads.map(self._listed, batch), strict=True):
                    if each and _is_of(each, policies):
                        found.append(each)
                    if len(found) == limit:
                        return found, last if last != ids[-1] else None
        return found, last if ids and last != ids[-1] else None

    def read(self, recording_id: str) -> Recording:
        """Join a recording's chunks, up to the first step that is missing or in doubt."""
        chunks = [self._read_chunk(each.key, recording_id) for each in self._chunks(recording_id)]
        header = chunks[-1][0]
        first, like = next(each for each in chunks if 0 in each[1].get("step", ()))
        parts = [
            columns
            for own, columns in chunks
            if _layout(own, columns) == _layout(first, like)  # A game may change what it sends.
        ]
        del chunks
        joined = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(like)}
        rows = _unbroken_rows(joined)
        columns = {name: joined.pop(name)[rows] for name in list(joined) if name != "step"}
        ended_by = header.info.ended_by if len(rows) == header.info.steps else None
        last_reward = header.last_reward if ended_by else None
        # A game reports each reward with the step after the action that earned it.
        rewards = np.append(columns["rewards"][1:], np.array(last_reward, float))
        total = None if np.isnan(rewards).all() else float(np.nansum(rewards))
        columns |= {"rewards": rewards, "seconds": columns["seconds"] - columns["seconds"][0]}
        facts = {"steps": len(rows), "ended_by": ended_by, "episode_return": total}
        return Recording(first.info.model_copy(update=facts), columns)

    def remove(self, recording_id: str) -> None:
        if not self._objects.keys(folder := _folder(recording_id)):
            raise _not_found(recording_id)
        self._objects.delete_folder(folder)

    def prune(self, limits: Usage, max_seconds: float) -> Usage:
        """Remove what is too old and, past a limit, the oldest. Return what is left."""
        keys, sizes = dict[str, list[str]](), Counter[str]()
        for key, size, _ in self._objects.entries(_FOLDER):
            if ID_PATTERN.fullmatch(recording_id := key.split("/")[2]):
                keys.setdefault(recording_id, []).append(key)
                sizes[recording_id] += size
        size, count, cutoff = sizes.total(), len(sizes), time.time() - max_seconds
        # With room to spare, or a full store would be listed again after every write.
        scale = _PRUNED_TO if size > limits.size or count > limits.recordings else 1
        for oldest in sorted(sizes):
            fits = size <= scale * limits.size and count <= max(1, scale * limits.recordings)
            if fits and id_timestamp(oldest) >= cutoff:
                break
            self._objects.delete(*keys[oldest])
            size, count = size - sizes[oldest], count - 1
        return Usage(size, count)

    def _ids(self) -> list[str]:
        return [name for name in self._objects.folders(_FOLDER) if ID_PATTERN.fullmatch(name)]

    def _chunks(self, recording_id: str) -> dict[Entry, re.Match[str]]:
        """List a recording's chunks. Raise `NotFoundError` until its first step is stored."""
        entries = self._objects.entries(_folder(recording_id))
        chunks = {each: name for each in entries if (name := _CHUNK.fullmatch(each.key))}
        if not any(name["first"] == "0" and name["count"] != "0" for name in chunks.values()):
            raise _not_found(recording_id)
        return chunks

    def _listed(self, recording_id: str) -> StoredRecording | UnreadableRecording | None:
        try:
            with suppress(NotFoundError):
                return self.describe(recording_id)
        except UnreadableError as error:
            return UnreadableRecording(id=recording_id, error=str(error))
        except UnavailableError:
            if self._objects.keys(_folder(recording_id)):  # Or else it has just been removed.
                raise
        return None

    def _read_chunk(self, key: str, recording_id: str) -> tuple[ChunkHeader, Columns]:
        if (data := self._objects.get(key)) is None:
            raise _not_found(recording_id)
        line, _, compressed = data.partition(b"\n")
        header = ChunkHeader.parse(line, key)
        try:
            body, columns = zlib.decompress(compressed), {}
            start = body.index(b"\n") + 1
            for name, dtype, shape in json.loads(body[:start]):
                columns[name] = np.frombuffer(body, dtype, prod(shape), start).reshape(shape)
                start += columns[name].nbytes
            return header, columns
        except (zlib.error, ValueError, TypeError) as error:
            raise UnreadableError(f"{key} in the store is damaged: {format_error(error)}") from None


def save_recording(location: str, recording_id: str, path: Path) -> None:
    """Write a stored recording as .npz. It opens the store itself, to suit a helper process."""
    RecordingStore(ObjectStore.open(location)).read(recording_id).save(path)


def _layout(header: ChunkHeader, columns: Columns) -> object:
    return header.info.preprocessed, {name: array.shape[1:] for name, array in columns.items()}


def _unbroken_rows(columns: Columns) -> Array:
    """The rows of steps 0, 1, 2 and so on. A step that was sent again unchanged counts once."""
    order = columns["step"].argsort(kind="stable")
    steps, starts = np.unique(ordered := columns["step"][order], return_index=True)
    count = int(np.count_nonzero(steps == np.arange(len(steps))))
    inputs = [column for name, column in columns.items() if is_observation(name) or name == "masks"]
    for place in np.flatnonzero(ordered[1:] == ordered[:-1]):
        first, again = order[place : place + 2]
        if not all(np.array_equal(column[first], column[again]) for column in inputs):
            count = min(count, max(1, int(ordered[place])))
    return np.asarray(order[starts[:count]])


def _is_of(
    recording: StoredRecording | UnreadableRecording, policies: Collection[str] | None
) -> bool:
    if policies is None or isinstance(recording, UnreadableRecording):
        return policies is None
    return recording.policy in policies or recording.reference in policies


def _folder(recording_id: str) -> str:
    if not ID_PATTERN.fullmatch(recording_id):
        raise _not_found(recording_id)
    return f"{_FOLDER}/{recording_id}"


def _not_found(recording_id: str) -> NotFoundError:
    return NotFoundError(
        f"There is no recording {recording_id[:80]!r}. See `rollcast recordings list`.",
        field="recording",
    )
