"""A trace: what happened at each step of some episodes, as one JSON document."""

import codecs
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from rollcast.errors import InvalidInputError, format_error, from_validation
from rollcast.policy.manifest import Manifest
from rollcast.policy.recipe import Recipe
from rollcast.rollout.episode import Episode
from rollcast.utils.model import FrozenModel
from rollcast_client.files import read_file

FORMAT_VERSION = 1

_DECIMALS = 5
_SHOWN = ("values", "probabilities", "q_values", "predicted_rewards")


class TracedPolicy(FrozenModel):
    """The random policy has no version and no manifest."""

    version: str | None
    environment: Recipe
    """As played, with any override."""
    manifest: Manifest | None


class Trace(NamedTuple):
    policies: dict[str, TracedPolicy]
    episodes: dict[int, dict[str, Episode]]
    """By seed, then by policy."""
    kept: int | None


class TraceWriter:
    """Each episode goes to disk at once, on its own line."""

    def __init__(self, file: BinaryIO) -> None:
        self.kept: int | None = None
        self._file = file
        self._separator = b"\n"

    def append(self, policy: str, episode: Episode) -> None:
        document = to_json(episode_document(policy, episode), inf_nan_mode="null")
        self._file.write(self._separator + document)
        self._separator = b",\n"


@contextmanager
def writing_trace(path: Path, policies: Mapping[str, TracedPolicy]) -> Iterator[TraceWriter]:
    with path.open("wb") as file:
        header = to_json({"format_version": FORMAT_VERSION, "policies": policies})
        file.write(header.removesuffix(b"}") + b',"episodes":[')
        yield (writer := TraceWriter(file))
        file.write(b'\n],"kept":' + to_json(writer.kept) + b"}\n")


def read_trace(path: Path) -> Trace:
    try:
        document = from_json(read_file(path).removeprefix(codecs.BOM_UTF8))
        if (found := document["format_version"]) > FORMAT_VERSION:
            raise InvalidInputError(
                f"{path} has trace format {found}, and this Rollcast reads up to "
                f"{FORMAT_VERSION}. Upgrade Rollcast."
            )
        return _from_document(document)
    except InvalidInputError:
        raise
    except ValidationError as error:
        raise from_validation(error, f"{path} is a damaged trace") from None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InvalidInputError(
            f"{path} is not a trace, or is truncated ({format_error(error)}). "
            "A job keeps its trace at /render-jobs/ID/trace, and --trace writes one."
        ) from None


def episode_document(policy: str, episode: Episode) -> dict[str, Any]:
    """Actions and rewards are exact, so that they replay. What is only shown is rounded."""
    document = {
        "policy": policy,
        "seed": episode.seed,
        "ended_by": episode.ended_by,
        "trajectory_sha256": episode.trajectory_sha256,
        "fingerprint": episode.fingerprint,
        "action_dtype": episode.actions.dtype.name,
    }
    for name, column in episode.columns.items():
        shown = column.astype(float).round(_DECIMALS) if name in _SHOWN else column
        document[name] = shown.tolist()
    return document


def _from_document(document: dict[str, Any]) -> Trace:
    policies = {name: TracedPolicy.model_validate(p) for name, p in document["policies"].items()}
    episodes: dict[int, dict[str, Episode]] = {}
    for each in document["episodes"]:
        if each["policy"] not in policies:
            raise KeyError(each["policy"])
        episodes.setdefault(int(each["seed"]), {})[each["policy"]] = _episode(each)
    if not episodes:
        raise ValueError("it has no episodes")
    return Trace(policies, episodes, document["kept"])


def _episode(each: dict[str, Any]) -> Episode:
    columns = {name: np.array(each[name], float) for name in ("rewards", *_SHOWN) if name in each}
    columns["actions"] = np.array(each["actions"], float).astype(each["action_dtype"])
    if len({len(column) for column in columns.values()}) > 1 or not len(each["rewards"]):
        raise ValueError(f"the columns of seed {each['seed']} are empty or differ in length")
    return Episode(int(each["seed"]), each["ended_by"], float(each["fingerprint"]), **columns)
