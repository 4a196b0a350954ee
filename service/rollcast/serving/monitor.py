"""Counting and recording what a request did, once all of it has succeeded."""

from collections.abc import Sequence
from time import perf_counter

from rollcast.rollout.recording import EndedBy
from rollcast.serving.batcher import Batcher, BatchItem, BatchSlice
from rollcast.serving.episodes import Ending
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.recorder import Recorder
from rollcast_client.types import Array


class PlayMonitor:
    """Passes actions and the ends of episodes on to the metrics and the recorder."""

    def __init__(self, metrics: ActMetrics, recorder: Recorder | None) -> None:
        self._metrics, self._recorder = metrics, recorder

    def add_answer(
        self,
        batcher: Batcher,
        item: BatchItem,
        answer: BatchSlice,
        began: float,
        cut_short: Array | None = None,
    ) -> None:
        """Count and record an answer. `cut_short` has the ids that changed version."""
        output, rows, endings, recorded = answer
        batcher.version_metrics.add_request(perf_counter() - began)
        batcher.version_metrics.actions += rows.stop - rows.start
        if endings and cut_short is not None:
            cut = set(cut_short.tolist())
            self.add_endings(batcher.name, [e for e in endings if e.agent_id in cut], "moved")
            endings = [each for each in endings if each.agent_id not in cut]
        if endings:
            self.add_endings(batcher.name, endings, "reset")
        if recorded is not None and self._recorder:
            self._recorder.add_steps(
                batcher.name, item.input, item.ids, item.rewards, output, rows.start, recorded
            )

    def add_endings(self, name: str, endings: Sequence[Ending], cause: EndedBy) -> None:
        """Record these endings, and count each whole episode's return for its version."""
        for ending in endings:
            header = ending.header
            if header.recording_tag and self._recorder:
                self._recorder.add_ending(name, ending, cause)
            if cause == "moved" or (total := header.episode_return) is None:
                continue
            if metrics := self._metrics.versions.get(f"{name}@{header.stamp.hex()}"):
                metrics.add_return(total)
