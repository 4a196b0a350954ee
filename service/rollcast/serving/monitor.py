"""Counting and recording what a request did, once all of it has succeeded."""

from time import perf_counter

import numpy as np

from rollcast.policy.state import returns_in, versions_in
from rollcast.rollout.recording import EndedBy
from rollcast.serving.batcher import Batcher, BatchItem, BatchSlice
from rollcast.serving.episodes import Endings, has_return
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
        """`cut_short` has the ids whose episode was ended by a change of version."""
        output, rows, endings, recorded = answer
        batcher.version_metrics.add_request(perf_counter() - began)
        batcher.version_metrics.actions += rows.stop - rows.start
        if endings and cut_short is not None:
            is_cut = np.isin(endings.ids, cut_short)
            self.add_endings(batcher.name, endings.select(is_cut), "moved")
            endings = endings.select(~is_cut)
        if endings:
            self.add_endings(batcher.name, endings, "reset")
        if recorded and self._recorder:
            self._recorder.add_steps(
                batcher.name, item.input, item.ids, item.rewards, output, rows.start, recorded
            )

    def add_endings(self, name: str, endings: Endings, cause: EndedBy) -> None:
        """A return counts for the version that played the episode, and only if it is whole."""
        if self._recorder:
            self._recorder.add_endings(name, endings, cause)
        if cause == "moved" or not len(headers := endings.headers[has_return(endings.headers)]):
            return
        returns, versions = returns_in(headers).astype(float), versions_in(headers)
        for version in set(versions.tolist()):
            if metrics := self._metrics.versions.get(f"{name}@{version:016x}"):
                metrics.add_returns(returns[(versions == version) & np.isfinite(returns)])
