"""What a pipeline step may know besides its input."""

from typing import NamedTuple

from rollcast.columns import Array


class History(NamedTuple):
    steps: Array
    """How many decisions each agent has made since its reset."""
    frames: Array
    """The frames before this one, oldest first. `Stack` moves them on, in place."""
