"""Choosing the episodes to record, and copying their steps. `RecordingWriter` does the rest."""

import time
from random import Random

import numpy as np

from rollcast.policy.batch import PolicyInput, PolicyOutput
from rollcast.policy.distributions import GraphSampled
from rollcast.policy.state import HEADER_BYTES, STEPS, header, recording_tags, steps_in
from rollcast.rollout.recording import EndedBy, observation_column
from rollcast.serving.episodes import Endings
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.recording_writer import Ended, RecordingWriter, Steps
from rollcast.settings import RecordingSettings
from rollcast.store.recordings import RecordingStore
from rollcast_client.types import Array

_MAX_TAGS_AHEAD = 10_000
_TWO, _LOWEST_TAGGED = np.uint64(2), np.uint64(2**32 - 2)
_ROW_OVERHEAD_BYTES = 80


class Recorder:
    """Tags a share of episodes in their agents' state, so that any replica goes on recording them.

    A tag is the millisecond at which the episode began, which no two in a process share. To give
    up on an episode is to clear its tag.
    """

    def __init__(
        self, store: RecordingStore, settings: RecordingSettings, metrics: ActMetrics
    ) -> None:
        self.writer = RecordingWriter(store, settings, metrics)
        self._share, self._max_bytes = settings.record, settings.max_recording_bytes
        self._dropped, self._random = metrics.dropped_recordings, Random()
        self._last_tag = 0

    def select(self, state: Array, row_bytes: int) -> list[int]:
        """Return the rows of a batch that has just acted whose steps are to be recorded."""
        words = header(state)[:, STEPS]
        # One pass finds those that are tagged and, by wrapping around, those at their first step.
        (rows,) = (words - _TWO >= _LOWEST_TAGGED).nonzero()
        chosen, row_bytes = list[int](), row_bytes + _ROW_OVERHEAD_BYTES
        room = self.writer.room // row_bytes
        for row, word in zip(rows.tolist(), words.take(rows).tolist(), strict=True):
            if word == 1 and self._random.random() >= self._share:
                continue
            if word % 2**32 * row_bytes > self._max_bytes:
                self._drop(state, row, "too_long")
            elif self.writer.is_failing:
                self._drop(state, row, "store")
            elif len(chosen) < room and (word > 1 or self._start(state, row)):
                chosen.append(row)
            else:
                self._drop(state, row, "backlog")
        return chosen

    def add_steps(
        self,
        name: str,
        given: PolicyInput,
        ids: Array,
        rewards: Array | None,
        output: PolicyOutput,
        start: int,
        selected: list[int],
    ) -> None:
        """Copy the `selected` rows of a batch, in which one request's rows begin at `start`."""
        rows = np.array(selected)
        own = rows - start if start else rows
        columns = {
            observation_column(key): array.take(own, axis=0)
            for key, array in given.observations.items()
        }
        columns["actions"] = output.actions.take(rows, axis=0)
        if given.mask is not None:
            columns["masks"] = given.mask.take(own, axis=0)
        if isinstance(output.manifest.choice, GraphSampled):  # No replay can repeat its samples.
            columns["greedy_actions"] = output.graph_outputs["action"].take(rows, axis=0)
        steps = Steps(
            name,
            output.state[rows, :HEADER_BYTES],
            ids.take(own),
            columns,
            None if rewards is None else rewards.take(own),
            bool(given.sample),
            given.preprocessed,
            time.time(),
        )
        self.writer.add(steps, sum(each.nbytes for each in columns.values()))

    def add_endings(self, name: str, endings: Endings, cause: EndedBy) -> None:
        (rows,) = (recording_tags(endings.headers) * (steps_in(endings.headers) > 0)).nonzero()
        if len(rows) and self.writer.room > 0:
            self.writer.add(Ended(name, endings.select(rows), cause), 0)

    def _start(self, state: Array, row: int) -> bool:
        """Tag an episode, unless there is room only for those that have begun."""
        now = time.time_ns() // 1_000_000
        if self.writer.is_behind or self._last_tag > now + _MAX_TAGS_AHEAD:
            return False
        self._last_tag = max(now, self._last_tag + 1)
        recording_tags(state)[row] = self._last_tag % 2**32 or 1
        return True

    def _drop(self, state: Array, row: int, reason: str) -> None:
        recording_tags(state)[row] = 0
        self._dropped.labels(reason).inc()
