"""A trace: what happened at each step of some episodes, as one JSON document."""

import codecs
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple, Self

import numpy as np
import rapidjson
from pydantic import ValidationError
from pydantic_core import from_json, to_json, to_jsonable_python

from rollcast.errors import InvalidInputError, format_error, from_validation
from rollcast.policy.manifest import Manifest
from rollcast.policy.recipe import Recipe
from rollcast.rollout.episode import Episode
from rollcast.rollout.events import find_events
from rollcast.rollout.runner import EpisodeRunner
from rollcast.utils.model import FrozenModel
from rollcast_client.files import read_file

FORMAT_VERSION = 2

_DECIMALS = 5
_ROUNDED = ("values", "probabilities", "q_values", "predicted_rewards")


class TracedPolicy(FrozenModel):
    """What a trace keeps of a policy. The random policy has no version and no manifest."""

    version: str | None
    environment: Recipe
    """The recipe that was run, with any override."""
    manifest: Manifest | None

    @classmethod
    def of(cls, runner: EpisodeRunner) -> Self:
        version = runner.policy.version if runner.policy else None
        return cls(version=version, environment=runner.env_factory.recipe, manifest=runner.manifest)


class Trace(NamedTuple):
    """The contents of a trace file."""

    policies: dict[str, TracedPolicy]
    episodes: dict[int, dict[str, Episode]]
    """By seed, then by policy."""
    kept: int | None


class EpisodeWriter:
    """Writes a JSON document with a list of `episodes`: a trace, or a video's timeline.

    The episodes wait in a temporary file, so memory stays flat however many there are.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._spool = TemporaryFile(dir=path.parent)  # noqa: SIM115 (`close` closes it)

    def append(self, episode_json: bytes) -> None:
        self._spool.write(episode_json + b"\n")

    def finish(self, **fields: object) -> None:
        """Write the document, with `fields` beside the episodes."""
        self._spool.seek(0)
        episodes = (rapidjson.RawJSON(line.decode()) for line in self._spool)
        document = to_jsonable_python(fields) | {"episodes": episodes}
        with self._path.open("wb") as file:
            rapidjson.dump(document, file, ensure_ascii=False)  # Raw JSON is not escaped again.

    def close(self) -> None:
        self._spool.close()


def episode_to_json(policy: str, episode: Episode, **fields: object) -> bytes:
    """An episode as a trace has it, on one line, with any further `fields`."""
    return to_json(_to_document(policy, episode) | fields, inf_nan_mode="null")


def episode_from_json(text: bytes) -> Episode:
    return _episode(from_json(text))


def trace_format(policies: Iterable[TracedPolicy]) -> int:
    """The oldest format that can hold these policies' manifests, and the recipes that were run."""
    parts = (part for each in policies for part in (each.manifest, each.environment) if part)
    return max((part.format_version for part in parts), default=1)


def read_trace(path: Path) -> Trace:
    """Read a trace file, or raise an error that says what is wrong with it."""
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


def _to_document(policy: str, episode: Episode) -> dict[str, Any]:
    """Keep actions and rewards exact, so that they replay, and round the other columns."""
    document = {
        "policy": policy,
        "seed": episode.seed,
        "ended_by": episode.ended_by,
        "trajectory_sha256": episode.trajectory_sha256,
        "fingerprint": episode.final_obs_checksum,
        "action_dtype": episode.actions.dtype.name,
        "events": [event._asdict() for event in find_events(episode)],
    }
    for name, column in episode.columns.items():
        stored = column.astype(float).round(_DECIMALS) if name in _ROUNDED else column
        document[name] = stored.tolist()
    return document | ({"info": dict(episode.info)} if episode.info else {})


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
    columns = {name: np.array(each[name], float) for name in ("rewards", *_ROUNDED) if name in each}
    columns["actions"] = np.array(each["actions"], float).astype(each["action_dtype"])
    if len({len(column) for column in columns.values()}) > 1 or not len(each["rewards"]):
        raise ValueError(f"the columns of seed {each['seed']} are empty or differ in length")
    info = {key: float(number) for key, number in each.get("info", {}).items()}
    checksum = float(each["fingerprint"])
    events = each.get("events", ())
    lost = tuple(int(event["step"]) for event in events if event["kind"] == "life_lost")
    seed, ending = int(each["seed"]), each["ended_by"]
    return Episode(seed, ending, checksum, **columns, info=info, life_lost_steps=lost)
