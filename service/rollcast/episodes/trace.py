"""A trace: what happened at each step of some episodes, as one JSON document."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic_core import to_json

from rollcast.episodes.episode import Episode
from rollcast.policy.manifest import Manifest
from rollcast.policy.recipe import Recipe
from rollcast.settings import Model

FORMAT_VERSION = 1

_DECIMALS = 5


class TraceHeader(Model):
    format_version: int = FORMAT_VERSION
    environment: Recipe
    """As played, with any override."""
    policies: dict[str, Manifest]


@contextmanager
def writing_trace(path: Path, header: TraceHeader) -> Iterator[Callable[[str, Episode], None]]:
    """Yield a function that appends an episode. Each goes to disk at once, on its own line."""
    with path.open("wb") as file:
        file.write(to_json(header).removesuffix(b"}") + b',"episodes":[')
        separator = b"\n"

        def append(policy: str, episode: Episode) -> None:
            nonlocal separator
            file.write(separator + _to_json(policy, episode))
            separator = b",\n"

        yield append
        file.write(b"\n]}\n")


def _to_json(policy: str, episode: Episode) -> bytes:
    """Actions and rewards are exact, so that they replay. What is only shown is rounded."""
    shown = {
        "values": episode.values,
        "probabilities": episode.probabilities,
        "q_values": episode.q_values,
    }
    document = {
        "policy": policy,
        "seed": episode.seed,
        "ended_by": episode.ended_by,
        "trajectory_sha256": episode.trajectory_sha256,
        "actions": episode.actions.tolist(),
        "rewards": episode.rewards.tolist(),
    } | {k: v.astype(float).round(_DECIMALS).tolist() for k, v in shown.items() if v is not None}
    return to_json(document, inf_nan_mode="null")
