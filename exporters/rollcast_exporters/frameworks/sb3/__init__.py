"""Stable-Baselines3 and sb3-contrib, alone or as the RL Zoo lays a run out."""

from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.containers.archive import Archive
from rollcast_exporters.context import Context
from rollcast_exporters.source import Framework, Source


def _recognises(checkpoint: Checkpoint) -> bool:
    content = checkpoint.content
    return isinstance(content, Archive) and "data" in content and "policy.pth" in content


def _read(context: Context) -> Source:
    # Importing the library takes a second, which other frameworks' exports need not wait.
    from rollcast_exporters.frameworks.sb3.reader import read

    return read(context)


FRAMEWORK = Framework("stable-baselines3", _recognises, _read)
