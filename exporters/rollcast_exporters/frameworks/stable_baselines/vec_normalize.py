"""Finding a model's saved VecNormalize where it has none of the usual names."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rollcast.errors import RollcastError
from rollcast.policy.spaces import Space, leaves
from rollcast.policy.transforms import TransformContext
from rollcast_client.types import OBSERVATION
from rollcast_exporters.formats.errors import parsing
from rollcast_exporters.formats.placeholder import attributes
from rollcast_exporters.formats.unpickle import unpickle
from rollcast_exporters.preprocessing.statistics import Statistics, statistics_in

_NAMES = re.compile(r"\.(p|pkl|pickle)$|norm|stat|env", re.I)
_MAX_FILES = 20_000
_MAX_BYTES = 1 << 24
_HEAD_BYTES = 128


class StatisticsFile(NamedTuple):
    """A file whose statistics have the size of a model's observations."""

    path: Path
    is_proven: bool
    """Whether it reproduces the model's last observation, as only its own statistics do."""


def is_vec_normalize(path: Path) -> bool:
    """Whether a file starts as a pickled VecNormalize does."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MAX_BYTES:
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            return head.startswith(b"\x80") and b"VecNormalize" in head
    return False


def find_statistics_files(folder: Path, space: Space, last_seen: Any) -> Iterator[StatisticsFile]:
    """Yield the files that fit `space`, nearest first, from `folder`, its parent and subfolders."""
    for path in filter(is_vec_normalize, _nearby_files(folder.absolute())):
        # A damaged file may be any run's, and must not stop this one's export.
        with suppress(RollcastError), parsing(str(path), "VecNormalize"):
            content = unpickle(path.read_bytes(), str(path))
            statistics = statistics_in(content, path)
            if statistics and all(_fits(each, space, key) for key, each in statistics.items()):
                raw = attributes(content).get("old_obs")
                yield StatisticsFile(path, _reproduces(statistics, raw, last_seen))


def _nearby_files(folder: Path) -> list[Path]:
    """The files that are named like a pickle or like statistics, outside hidden folders."""
    found = (each.glob(depth) for each in (folder, folder.parent) for depth in ("*", "[!.]*/*"))
    paths = dict.fromkeys(islice(chain.from_iterable(found), _MAX_FILES))
    return [path for path in paths if _NAMES.search(path.name)]


def _fits(statistics: Statistics, space: Space, key: str) -> bool:
    """Whether the statistics have the size of an input, or of one frame in its stack."""
    leaf = leaves(space).get(key)
    return leaf is not None and prod(leaf.spec.shape) % prod(statistics.shape) == 0


def _reproduces(statistics: Mapping[str, Statistics], raw: Any, seen: Any) -> bool:
    if raw is None or seen is None:
        return False
    raw, seen = (each if isinstance(each, dict) else {OBSERVATION: each} for each in (raw, seen))
    for key, each in statistics.items():
        if not np.size(raw[key]) or len(raw[key]) != len(seen[key]):
            return False
        count = len(raw[key])
        made = each.step(raw[key], TransformContext(np.zeros(count), np.empty(0)))
        newest = seen[key].reshape(count, -1)[:, -made[0].size :]
        if not (made.any() and np.allclose(made.reshape(count, -1), newest, rtol=0, atol=1e-5)):
            return False
    return True
