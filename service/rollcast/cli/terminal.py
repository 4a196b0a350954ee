"""What a user sees while a command works: a progress bar and, with --watch, a window."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.cli.environment import USER_ENVIRONMENT
from rollcast.errors import InvalidInputError
from rollcast.local.options import Callbacks

if TYPE_CHECKING:
    from rollcast.rendering.result import Progress
    from rollcast_client.types import Array


@contextmanager
def show_progress() -> Iterator[Callbacks]:
    """Yield callbacks that write to standard error, so that results can be piped.

    Whatever a simulator prints in the block goes there too.
    """
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as ProgressBar

    console = Console(stderr=True)
    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    bar = ProgressBar(*columns, console=console, transient=True)
    task = bar.add_task("", total=None)

    def on_stage(stage: str) -> None:
        bar.update(task, description=stage)

    def on_progress(done: "Progress") -> None:
        text = f"{done.stage}: {done.episodes}/{done.of_episodes} episodes, {done.steps:,} steps"
        bar.update(task, description=text, completed=done.episodes, total=done.of_episodes or None)

    with redirect_stdout(sys.stderr), bar if console.is_terminal else nullcontext():
        yield Callbacks(on_stage=on_stage, on_progress=on_progress, on_notice=print)


@contextmanager
def show_video_progress(output: Path | None, watch: bool) -> Iterator[Callbacks]:
    """Yield the callbacks of `show_progress`. With `watch`, they also show frames in a window."""
    from rollcast.video.window import Window

    def on_frame(frame: "Array", seconds: float) -> None:
        window.show(frame, seconds)
        if not (window.is_open or output):  # The video has nowhere left to go.
            sys.exit(0)

    if watch:
        with Window("Rollcast", USER_ENVIRONMENT) as window, show_progress() as callbacks:
            yield replace(callbacks, on_frame=on_frame)
    elif output:
        with show_progress() as callbacks:
            yield callbacks
    else:
        raise InvalidInputError("Name the video with --output, or --watch it.")
