"""The thread that sorts recorded steps into episodes, and writes them to the store."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from rollcast.errors import RollcastError, format_error
from rollcast.policy.rng import seed_of
from rollcast.policy.state import KEY, Header, header, recording_tags, steps_in
from rollcast.rollout.recording import EndedBy, RecordingInfo, observation_column
from rollcast.serving.episodes import Ending
from rollcast.serving.metrics import ActMetrics
from rollcast.settings import MIB, RecordingSettings
from rollcast.store.recordings import ChunkHeader, Columns, RecordingStore, Usage
from rollcast_client.types import Array

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 64 * MIB
ROW_OVERHEAD_BYTES = 80

_ENTRY_OVERHEAD_BYTES = 1024
_WRITE_INTERVAL = 1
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
    observations: Columns
    columns: Columns
    rewards: Array | None
    is_sampled: bool
    preprocessed: bool
    at: float


class Ended(NamedTuple):
    """A recorded episode that has ended."""

    name: str
    ending: Ending
    cause: EndedBy


@dataclass
class _Unwritten:
    """The steps of one episode that wait to become a chunk."""

    name: str
    agent_id: int
    header: Header
    """From the agent's latest step."""
    layout: object = None
    preprocessed: bool = False
    parts: list[Columns] = field(default_factory=list)
    size: int = 0
    ended_by: EndedBy | None = None
    last_reward: float | None = None
    first_at: float = field(default_factory=time.monotonic)
    last_at: float = 0


class RecordingWriter:
    """Writes recorded steps to the store from a thread. Adding one never blocks.

    Its properties tell the recorder when to record less.
    """

    def __init__(
        self, store: RecordingStore, settings: RecordingSettings, metrics: ActMetrics
    ) -> None:
        self._store, self._metrics = store, metrics
        self._limits = Usage(settings.keep_recordings_bytes, settings.keep_recordings)
        self._max_bytes = settings.max_recording_bytes
        self._max_age = settings.keep_recordings_days * 24 * 3600
        self._queue: deque[tuple[Steps | Ended, int]] = deque()
        self._unwritten: dict[tuple[object, ...], _Unwritten] = {}
        # Each counter has one thread that writes it, so none needs a lock.
        self._added = self._taken = self._held = 0
        self._usage, self._prune_at = Usage(0, 0), 0.0
        self._retry_at = self._throttled_until = 0.0
        self._has_logged_failure = False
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
            self._wake.wait(_WRITE_INTERVAL)
            self._wake.clear()
            is_last = self._stopping.is_set()
            try:
                self._group_by_episode()
                self._write_due(everything=is_last or self._is_filling)
                self._prune()
            except Exception as error:
                self._fail(error)

    def _group_by_episode(self) -> None:
        entries = [self._queue.popleft() for _ in range(len(self._queue))]
        try:
            alike = defaultdict[object, list[Steps]](list)
            for entry, _ in entries:
                if isinstance(entry, Steps):
                    version = entry.headers.item(0)
                    shapes = (array.shape[1:] for array in entry.observations.values())
                    alike[entry.name, version, entry.preprocessed, *shapes].append(entry)
            for layout, steps in alike.items():
                self._add_steps(layout, steps)
            for entry, _ in entries:
                if isinstance(entry, Ended):
                    agent_id, last, reward = entry.ending
                    episode = self._episode(entry.name, last, agent_id)
                    episode.ended_by, episode.last_reward = entry.cause, reward
        finally:
            self._taken += sum(size for _, size in entries)

    def _add_steps(self, layout: object, entries: list[Steps]) -> None:
        headers, ids, columns = _join(entries)
        observed = sum(array[:1].nbytes for array in entries[0].observations.values())
        max_steps = max(1, self._max_bytes // (row_bytes := observed + ROW_OVERHEAD_BYTES))
        if cut := np.count_nonzero(columns["step"] == max_steps):
            self._metrics.dropped_recordings.labels("too_long").inc(int(cut))
        episodes = header(headers)[:, KEY] ^ recording_tags(headers)
        order = episodes.argsort(kind="stable")
        order = order[columns["step"][order] < max_steps]
        groups = np.split(order, np.flatnonzero(np.diff(episodes[order])) + 1)
        for rows in filter(len, groups):
            (newest,) = Header.all_in(headers[rows[-1]].tobytes())
            episode = self._episode(entries[0].name, newest, int(ids[rows[0]]), layout)
            episode.preprocessed, episode.last_at = entries[0].preprocessed, time.monotonic()
            episode.parts.append({name: each.take(rows, axis=0) for name, each in columns.items()})
            episode.size += (size := _ENTRY_OVERHEAD_BYTES + len(rows) * row_bytes)
            self._held += size

    def _episode(
        self, name: str, newest: Header, agent_id: int, layout: object = None
    ) -> _Unwritten:
        key = name, newest.key, newest.recording_tag
        episode = self._unwritten.get(key)
        if episode and layout and episode.layout != layout:
            self._write(self._unwritten.pop(key))
        episode = self._unwritten.setdefault(key, _Unwritten(name, agent_id, newest, layout))
        if newest.steps >= episode.header.steps:
            episode.header = newest
        return episode

    def _write_due(self, everything: bool) -> None:
        now = time.monotonic()
        for key, episode in list(self._unwritten.items()):
            is_old = now - episode.first_at > _MAX_HELD_SECONDS
            is_idle = now - episode.last_at > _MAX_IDLE_SECONDS
            if everything or episode.ended_by or is_old or is_idle:
                self._write(self._unwritten.pop(key))

    def _write(self, episode: _Unwritten) -> None:
        began, parts, dropped = time.thread_time(), episode.parts, True
        try:
            if not self.is_failing:
                columns = _concatenate(parts) if parts else {}
                size = self._store.add_chunk(_chunk_header(episode), columns)
                steps = columns["step"].tolist() if parts else []
                self._usage = Usage(self._usage.size + size, self._usage.recordings + (0 in steps))
                self._metrics.recorded_steps.inc(len(steps))
                dropped = self._has_logged_failure = False
        except Exception as error:
            self._fail(error)
        self._held -= episode.size
        if dropped:
            self._metrics.dropped_recordings.labels("store").inc()
        self._throttle(time.thread_time() - began)

    def _throttle(self, cpu_seconds: float) -> None:
        """Sleep if the thread has used more than its share of a core."""
        now = time.monotonic()
        earliest = now - _CPU_BURST_SECONDS / _MAX_CPU_SHARE
        self._throttled_until = max(self._throttled_until, earliest) + cpu_seconds / _MAX_CPU_SHARE
        if self._throttled_until > now:
            self._stopping.wait(self._throttled_until - now)

    def _prune(self) -> None:
        is_full = any(used > limit for used, limit in zip(self._usage, self._limits, strict=True))
        if (is_full and not self.is_failing) or time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + min(_PRUNE_INTERVAL, self._max_age)
            began = time.thread_time()
            self._usage = self._store.prune(self._limits, self._max_age)
            self._throttle(time.thread_time() - began)

    def _fail(self, error: Exception) -> None:
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        if not self._has_logged_failure:
            trace = None if isinstance(error, RollcastError) else error
            log.warning("Recordings are being dropped. %s", format_error(error), exc_info=trace)
        self._has_logged_failure = True


def _join(entries: list[Steps]) -> tuple[Array, Array, Columns]:
    """The headers, the ids and a chunk's columns, for the steps of several requests."""
    _, headers, ids, observations, others, rewards, sampled, _, times = zip(*entries, strict=True)
    state, counts = np.concatenate(headers).view(np.uint8), list(map(len, ids))
    columns = {observation_column(key): each for key, each in _concatenate(observations).items()}
    columns |= _concatenate(others) | {"step": steps_in(state) - 1}
    columns["sampled"], columns["seconds"] = np.repeat(sampled, counts), np.repeat(times, counts)
    columns["rewards"] = np.full(len(state), np.nan)
    if reported := [each for each in rewards if each is not None]:
        is_reported = np.repeat([each is not None for each in rewards], counts)
        columns["rewards"][is_reported] = np.concatenate(reported)
    return state, np.concatenate(ids), columns


def _concatenate(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _chunk_header(episode: _Unwritten) -> ChunkHeader:
    """Describe a recording. Its id comes from the agent's state alone, so replicas agree on it."""
    last, now = episode.header, time.time_ns() // 1_000_000
    # The tag is the low bits of a time that is near this one.
    started = now + (last.recording_tag - now + 2**31) % 2**32 - 2**31
    version, first_decision = last.stamp.hex(), (last.decisions - last.steps) % 2**32
    digest = sha256(f"{episode.name}@{version} {last.key} {first_decision}".encode()).hexdigest()
    info = RecordingInfo(
        id=f"{started:011x}{digest[:13]}",
        policy=episode.name,
        version=version,
        agent_id=episode.agent_id,
        seed=seed_of(last.key, episode.agent_id),
        first_decision=first_decision,
        started_at=datetime.fromtimestamp(started / 1000, UTC),
        preprocessed=episode.preprocessed,
        steps=last.steps,
        ended_by=episode.ended_by,
        episode_return=last.episode_return,
    )
    return ChunkHeader(info=info, last_reward=episode.last_reward)
