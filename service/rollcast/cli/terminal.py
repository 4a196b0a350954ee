"""Tables, and progress, which goes to standard error so that results can be piped."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollcast.rendering.result import Progress


@contextmanager
def progress_bar() -> Iterator[Callable[..., None]]:
    """Yield `show(description, completed=, total=)`. Whatever a simulator prints goes aside too."""
    import rich.progress
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    bar = rich.progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    )
    with redirect_stdout(sys.stderr), bar:
        task = bar.add_task("", total=None)
        yield lambda description, **counts: bar.update(task, description=description, **counts)


def show_progress(show: Callable[..., None], done: "Progress") -> None:
    text = f"{done.stage}: {done.episodes}/{done.of_episodes} episodes, {done.steps:,} steps"
    show(text, completed=done.episodes, total=done.of_episodes or None)


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    print(*table_lines(rows), sep="\n")
