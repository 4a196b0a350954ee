"""What a job's stages get from their caller: a folder, limits, and where to report progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rollcast.envs.factory import EnvFunction
from rollcast.rendering.result import Progress, Stage
from rollcast.settings import AllowList, Limits
from rollcast.video.recorder import FrameCallback

_REPORT_INTERVAL = 0.25


def ignore(progress: Progress) -> None:
    """The callback of a job that nobody follows."""


@dataclass(frozen=True)
class RunContext:
    """The folder for a job's files, what the job may do, and the callbacks that follow it."""

    folder: Path
    allow_list: AllowList = AllowList()
    limits: Limits = Limits()
    on_progress: Callable[[Progress], None] = ignore
    on_frame: FrameCallback | None = None
    env_function: EnvFunction | None = None
    """Makes the environment in place of every recipe. Only a caller in Python can give one."""
    started_at: float = field(default_factory=time.time)
    """When the whole job began, in seconds since 1970."""


class ProgressReporter:
    """Counts one stage's episodes and steps, and reports them a few times per second."""

    def __init__(self, context: RunContext, stage: Stage, total_episodes: int) -> None:
        self._report, self._stage, self._total = context.on_progress, stage, total_episodes
        self.episodes = self.steps = 0
        self._due = 0.0

    def add_steps(self, count: int) -> None:
        self.steps += count
        if (now := time.monotonic()) >= self._due:
            self._due = now + _REPORT_INTERVAL
            counts = {"episodes": self.episodes, "of_episodes": self._total, "steps": self.steps}
            self._report(Progress(stage=self._stage, **counts))
