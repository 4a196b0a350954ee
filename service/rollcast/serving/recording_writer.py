"""The thread that sorts recorded steps into episodes, and writes them to the store."""

import logging
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from rollcast.errors import RollcastError, format_error
from rollcast.policy.rng import seeds_of
from rollcast.policy.state import (
    KEY,
    decisions_in,
    header,
    recording_tags,
    returns_in,
    steps_in,
    versions_in,
)
from rollcast.rollout.recording import EndedBy, RecordingInfo
from rollcast.serving.episodes import Endings, has_return
from rollcast.serving.metrics import ActMetrics
from rollcast.settings import MIB, RecordingSettings
from rollcast.store.recordings import ChunkHeader, Columns, RecordingStore, Usage
from rollcast_client.types import Array

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 64 * MIB

_ENTRY_OVERHEAD_BYTES = 1024
_INTERVAL = 1
_MAX_IDLE_SECONDS, _MAX_HELD_SECONDS = 1.5, 10
_PRUNE_INTERVAL = 60
_RETRY_SECONDS = 5
# The thread shares the interpreter's lock with the games' requests.
_MAX_CPU_SHARE, _CPU_BURST_SECONDS = 0.2, 0.5


class Steps(NamedTuple):
    """One step of each recorded agent of a request."""

    name: str
    headers: Array
    ids: Array
    columns: Columns
    rewards: Array | None
    is_sampled: bool
    preprocessed: bool
    at: float


class Ended(NamedTuple):
    """Recorded episodes that have ended."""

    name: str
    endings: Endings
    cause: EndedBy


@dataclass
class _Unwritten:
    """The steps of one episode that wait to become a chunk."""

    name: str
    agent_id: int
    header: Array
    """The agent's newest, as one row."""
    layout: object = None
    preprocessed: bool = False
    parts: list[Columns] = field(default_factory=list)
    ended_by: EndedBy | None = None
    last_reward: float | None = None
    first_at: float = field(default_factory=time.monotonic)
    last_at: float = 0


class RecordingWriter:
    """Takes steps without ever blocking. Its attributes tell the recorder when to hold back."""

    def __init__(
        self, store: RecordingStore, settings: RecordingSettings, metrics: ActMetrics
    ) -> None:
        self._store, self._metrics = store, metrics
        self._limits = Usage(settings.keep_recordings_bytes, settings.keep_recordings)
        self._max_age = settings.keep_recordings_days * 24 * 3600
        self._queue: deque[tuple[Steps | Ended, int]] = deque()
        self._unwritten: dict[tuple[object, ...], _Unwritten] = {}
        # Each counter has one thread that writes it, so none needs a lock.
        self._added = self._taken = self._held = 0
        self._usage, self._prune_at = Usage(0, 0), 0.0
        self._retry_at = self._cpu_due = 0.0
        self._is_logged = False
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="recordings", daemon=True)
        self._thread.start()

    @property
    def room(self) -> int:
        """How many more bytes may wait."""
        return MAX_BACKLOG_BYTES - (self._added - self._taken + self._held)

    @property
    def is_behind(self) -> bool:
        return self.room < MAX_BACKLOG_BYTES // 2

    @property
    def is_failing(self) -> bool:
        return bool(self._retry_at) and time.monotonic() < self._retry_at

    def add(self, entry: Steps | Ended, size: int) -> None:
        self._added += (size := size + _ENTRY_OVERHEAD_BYTES)
        self._queue.append((entry, size))
        if self._is_filling and not self._wake.is_set():
            self._wake.set()

    def close(self, seconds: float) -> None:
        """Write what is left, for up to `seconds`."""
        self._stopping.set()
        self._wake.set()
        self._thread.join(seconds)
        if self._thread.is_alive():
            log.warning("The store is too slow, so the last steps of some recordings are lost.")

    @property
    def _is_filling(self) -> bool:
        return self.room < MAX_BACKLOG_BYTES * 3 // 4

    def _run(self) -> None:
        is_last = False
        while not is_last:
            self._wake.wait(_INTERVAL)
            self._wake.clear()
            is_last = self._stopping.is_set()
            try:
                self._sort_queue()
                self._write_due(everything=is_last or self._is_filling)
                self._prune()
            except Exception as error:
                self._fail(error)

    def _sort_queue(self) -> None:
        entries = [self._queue.popleft() for _ in range(len(self._queue))]
        try:
            alike = defaultdict[object, list[Steps]](list)
            for entry, _ in entries:
                if isinstance(entry, Steps):
                    shapes = ((name, array.shape[1:]) for name, array in entry.columns.items())
                    kinds = entry.columns["actions"].dtype, entry.headers[0, :8].tobytes()
                    alike[entry.name, entry.preprocessed, kinds, *shapes].append(entry)
            for layout, steps in alike.items():
                self._add_steps(layout, steps)
            for entry, _ in entries:
                if isinstance(entry, Ended):
                    self._add_endings(entry)
        finally:
            self._taken += sum(size for _, size in entries)

    def _add_steps(self, layout: object, entries: list[Steps]) -> None:
        names, header_parts, id_parts, parts, rewards, sampled, _, times = zip(
            *entries, strict=True
        )
        headers, ids = np.concatenate(header_parts), np.concatenate(id_parts)
        counts = list(map(len, id_parts))
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        columns["step"] = steps_in(headers) - 1
        columns["sampled"], columns["seconds"] = (
            np.repeat(sampled, counts),
            np.repeat(times, counts),
        )
        columns["rewards"] = np.full(len(ids), np.nan)
        if reported := [each for each in rewards if each is not None]:
            is_reported = np.repeat([each is not None for each in rewards], counts)
            columns["rewards"][is_reported] = np.concatenate(reported)
        episodes = header(headers)[:, KEY] ^ recording_tags(headers)
        order = episodes.argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(episodes[order])) + 1):
            episode = self._episode(names[0], headers[rows[-1:]], int(ids[rows[0]]), layout)
            episode.preprocessed, episode.last_at = entries[0].preprocessed, time.monotonic()
            episode.parts.append(part := {name: each[rows] for name, each in columns.items()})
            self._held += _size(part)

    def _add_endings(self, ended: Ended) -> None:
        ids, headers, rewards = ended.endings
        for row, agent_id in enumerate(ids.tolist()):
            episode = self._episode(ended.name, headers[[row]], agent_id)
            episode.ended_by = ended.cause
            episode.last_reward = None if rewards is None else float(rewards[row])

    def _episode(self, name: str, row: Array, agent_id: int, layout: object = None) -> _Unwritten:
        key = name, int(header(row)[0, KEY]), int(recording_tags(row)[0])
        episode = self._unwritten.get(key)
        if episode and layout and episode.layout != layout:
            self._write(self._unwritten.pop(key))
        episode = self._unwritten.setdefault(key, _Unwritten(name, agent_id, row, layout))
        if steps_in(row)[0] >= steps_in(episode.header)[0]:
            episode.header = row
        return episode

    def _write_due(self, everything: bool) -> None:
        now = time.monotonic()
        for key, episode in list(self._unwritten.items()):
            is_old = now - episode.first_at > _MAX_HELD_SECONDS
            if (
                everything
                or episode.ended_by
                or is_old
                or now - episode.last_at > _MAX_IDLE_SECONDS
            ):
                self._write(self._unwritten.pop(key))

    def _write(self, episode: _Unwritten) -> None:
        began, parts, dropped = time.thread_time(), episode.parts, True
        try:
            if not self.is_failing:
                names = parts[0] if parts else ()
                columns = {name: np.concatenate([part[name] for part in parts]) for name in names}
                size = self._store.add_chunk(_chunk_header(episode), columns)
                steps = columns.get("step", ())
                self._usage = Usage(self._usage.size + size, self._usage.recordings + (0 in steps))
                self._metrics.recorded_steps.inc(len(steps))
                dropped = self._is_logged = False
        except Exception as error:
            self._fail(error)
        self._held -= sum(map(_size, parts))
        if dropped:
            self._metrics.dropped_recordings.labels("store").inc()
        self._rest(time.thread_time() - began)

    def _rest(self, cpu_seconds: float) -> None:
        """Sleep if the thread has used more than its share of a core."""
        now = time.monotonic()
        earliest = now - _CPU_BURST_SECONDS / _MAX_CPU_SHARE
        self._cpu_due = max(self._cpu_due, earliest) + cpu_seconds / _MAX_CPU_SHARE
        if self._cpu_due > now:
            self._stopping.wait(self._cpu_due - now)

    def _prune(self) -> None:
        is_full = any(used > limit for used, limit in zip(self._usage, self._limits, strict=True))
        if (is_full and not self.is_failing) or time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + min(_PRUNE_INTERVAL, self._max_age)
            began = time.thread_time()
            self._usage = self._store.prune(self._limits, self._max_age)
            self._rest(time.thread_time() - began)

    def _fail(self, error: Exception) -> None:
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        if not self._is_logged:
            trace = None if isinstance(error, RollcastError) else error
            log.warning("Recordings are being dropped. %s", format_error(error), exc_info=trace)
        self._is_logged = True


def _size(part: Columns) -> int:
    return _ENTRY_OVERHEAD_BYTES + sum(column.nbytes for column in part.values())


def _chunk_header(episode: _Unwritten) -> ChunkHeader:
    """All that identifies the recording is in the agent's state, so replicas agree on it."""
    row, now = episode.header, time.time_ns() // 1_000_000
    version, key, steps = int(versions_in(row)[0]), header(row)[:, KEY], int(steps_in(row)[0])
    # The tag is the low bits of a time that is near this one.
    started = now + (int(recording_tags(row)[0]) - now + 2**31) % 2**32 - 2**31
    first_decision = (int(decisions_in(row)[0]) - steps) % 2**32
    digest = sha256(f"{episode.name}@{version} {key[0]} {first_decision}".encode()).hexdigest()
    total = float(returns_in(row)[0]) + 0.0
    info = RecordingInfo(
        id=f"{started:011x}{digest[:13]}",
        policy=episode.name,
        version=f"{version:016x}",
        agent_id=episode.agent_id,
        seed=int(seeds_of(key, np.array([episode.agent_id], np.uint64))[0]),
        first_decision=first_decision,
        started_at=datetime.fromtimestamp(started / 1000, UTC),
        preprocessed=episode.preprocessed,
        steps=steps,
        ended_by=episode.ended_by,
        episode_return=total if has_return(row)[0] and np.isfinite(total) else None,
    )
    return ChunkHeader(info=info, last_reward=episode.last_reward)
