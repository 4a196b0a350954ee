"""Counting a job's work, and reporting it now and then."""

import time
from collections.abc import Callable
from typing import Literal

from rollcast.rendering.result import Progress

_SECONDS_BETWEEN_REPORTS = 0.25


class Tally:
    def __init__(self, report: Callable[[Progress], None]) -> None:
        self._report = report
        self._begun = Progress()
        self._episodes = self._steps = 0
        self._due = 0.0

    def begin(self, stage: Literal["playing", "filming"], episodes: int) -> None:
        self._begun = Progress(stage=stage, of_episodes=episodes)
        self._episodes = self._steps = 0

    def add_episode(self) -> None:
        self._episodes += 1

    def add_steps(self, count: int) -> None:
        self._steps += count
        if (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN_REPORTS
            counts = {"episodes": self._episodes, "steps": self._steps}
            self._report(self._begun.model_copy(update=counts))
