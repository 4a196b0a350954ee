"""Choosing the episodes to record, and copying their steps. `RecordingWriter` does the rest."""

import time

import numpy as np

from rollcast.policy.batch import PolicyInput, PolicyOutput
from rollcast.policy.state import header, recording_tags, steps_in
from rollcast.rollout.recording import EndedBy
from rollcast.serving.episodes import Ending
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.recording_writer import ROW_OVERHEAD_BYTES, Ended, RecordingWriter, Steps
from rollcast.settings import RecordingSettings
from rollcast.store.recordings import RecordingStore
from rollcast_client.types import Array

_MAX_TAGS_AHEAD = 10_000


class Recorder:
    """Chooses a share of episodes to record, and copies their steps.

    A chosen episode has a tag in its agent's state, so any replica goes on recording it. The tag
    is the millisecond at which it began, made unique in this process. Clearing it stops recording.
    """

    def __init__(
        self, store: RecordingStore, settings: RecordingSettings, metrics: ActMetrics
    ) -> None:
        self.writer = RecordingWriter(store, settings, metrics)
        self._share, self._dropped = settings.record, metrics.dropped_recordings
        self._random, self._last_tag = np.random.default_rng(), 0
        self._to_skip = self._gap() - 1
        """How many more episodes begin before the next one that is recorded."""

    def select(self, state: Array, starts: int, row_bytes: int) -> Array | None:
        """The rows to record, of a batch that has just acted and has begun `starts` episodes."""
        tags = recording_tags(state)
        if starts > self._to_skip:
            (starting,) = (steps_in(state) == 1).nonzero()
            while self._to_skip < len(starting):
                tags[starting[self._to_skip]] = self._next_tag()
                self._to_skip += self._gap()
            starts = len(starting)
        self._to_skip -= starts
        (rows,) = tags.nonzero()
        if not len(rows):
            return None
        room = 0 if self.writer.is_failing else self.writer.room // (row_bytes + ROW_OVERHEAD_BYTES)
        if len(rows) > room:
            rows, dropped = np.split(rows, [max(room, 0)])
            tags[dropped] = 0
            self._count_dropped(len(dropped))
        return rows if len(rows) else None

    def add_steps(
        self,
        name: str,
        given: PolicyInput,
        ids: Array,
        rewards: Array | None,
        output: PolicyOutput,
        start: int,
        rows: Array,
    ) -> None:
        """Copy these rows of a batch, in which one request's rows begin at `start`."""
        own = rows - start if start else rows
        observations = {key: each.take(own, axis=0) for key, each in given.observations.items()}
        decided = {"actions": output.actions.take(rows, axis=0)}
        if given.mask is not None:
            decided["masks"] = given.mask.take(own, axis=0)
        if output.manifest.choice.rule == "in_graph":  # No replay can repeat its samples.
            decided["greedy_actions"] = output.graph_outputs["action"].take(rows, axis=0)
        steps = Steps(
            name,
            header(output.state).take(rows, axis=0),
            ids.take(own),
            observations,
            decided,
            None if rewards is None else rewards.take(own),
            given.sample is True,
            given.preprocessed,
            time.time(),
        )
        size = len(rows) * ROW_OVERHEAD_BYTES
        for array in observations.values():
            size += array.nbytes
        self.writer.add(steps, size)

    def add_ending(self, name: str, ending: Ending, cause: EndedBy) -> None:
        if self.writer.room > 0:
            self.writer.add(Ended(name, ending, cause), 0)

    def _gap(self) -> int:
        """Draw the distance to the next chosen episode, which is cheaper than a draw for each."""
        return int(self._random.geometric(self._share))

    def _next_tag(self) -> int:
        """A new episode's tag, or 0 if there is room only for those that have begun."""
        now, writer = time.time_ns() // 1_000_000, self.writer
        if writer.is_behind or writer.is_failing or self._last_tag > now + _MAX_TAGS_AHEAD:
            self._count_dropped(1)
            return 0
        self._last_tag = max(now, self._last_tag + 1)
        return self._last_tag % 2**32 or 1

    def _count_dropped(self, episodes: int) -> None:
        self._dropped.labels("store" if self.writer.is_failing else "backlog").inc(episodes)
