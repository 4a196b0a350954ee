"""What a video's episodes did, and when the video shows it. A player draws its graphs from this."""

from collections.abc import Sequence
from pathlib import Path

from pydantic_core import to_json

from rollcast.rollout.episode import Episode
from rollcast.rollout.trace import episode_document

FORMAT_VERSION = 1


class Timeline:
    """Each episode goes to disk at once. The file is whole after `close`."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._file.write(b'{"format_version":%d,"episodes":[' % FORMAT_VERSION)
        self._separator = b"\n"

    def append(
        self, policy: str, episode: Episode, seconds: Sequence[float], names: Sequence[str]
    ) -> None:
        shown = {"seconds": [round(each, 3) for each in seconds], "action_names": names}
        document = to_json(episode_document(policy, episode) | shown, inf_nan_mode="null")
        self._file.write(self._separator + document)
        self._separator = b",\n"

    def close(self) -> None:
        with self._file:
            self._file.write(b"\n]}\n")
