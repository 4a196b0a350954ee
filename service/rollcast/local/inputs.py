"""Naming the policies that a caller gives, and sorting them into training runs and groups."""

import glob
import json
import os
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

from rollcast.errors import InvalidInputError
from rollcast.local.policies import policies_in
from rollcast.policy.policy import Policy

_MAX_SB3_DATA_BYTES = 1 << 26
# Neither the version in CartPole-v1 nor the number in seed_3 is a step.
_STEP = re.compile(r"(?<![v\d])(?<!seed)(?<!seed[-_=])\d+", re.IGNORECASE)
_STEP_WORD = re.compile(r"step|iter|update|epoch|episode|checkpoint|ckpt", re.IGNORECASE)
_MAX_SEED = 99


@dataclass(eq=False)
class Entry:
    """One policy to play: a path, a `Policy`, or a model that has yet to be exported."""

    source: object
    step: int | None = None
    name: str = ""


Run = list[Entry]
"""The checkpoints of one training run, in the order of training."""


@dataclass(frozen=True)
class Inputs:
    """A job's policies, and its reward model."""

    policies: list[Entry]
    reward_model: Entry | None
    runs: dict[str, list[Run]]
    """By the label that a plot shows. Only a name that the caller gave can have several."""
    groups: dict[str, list[str]]
    """The last checkpoint of each run, if some name has several runs."""
    judged: list[str]
    """The policies that verdicts and gates are about: each run's last, or two that were given."""

    @classmethod
    def of(cls, given: object, reward_model: object = None, *, expand: bool = True) -> Self:
        """Sort what a caller gave into runs and groups, and name each policy.

        `given` is one policy, a list, or names with their policies, in any nesting. With `expand`,
        a folder stands for its checkpoints.
        """
        entries, loose, named = list[Entry](), list[Run](), defaultdict[str, list[Run]](list)
        for label, source in (sources := list(_flatten(given))):
            runs = _runs_in(source) if expand else [[Entry(source)]]
            entries += [entry for run in runs for entry in run]
            (loose if label is None else named[label]).extend(runs)
        if not entries:
            raise InvalidInputError("There is no policy to play.")
        extra = [Entry(source) for _, source in _flatten(reward_model or [])]
        _name([*(entry for run in loose for entry in run), *extra])
        for label, runs in named.items():
            _name([entry for run in runs for entry in run], label)
        if twice := [name for name, n in Counter(e.name for e in entries).items() if n > 1]:
            raise InvalidInputError(f"The policy {twice[0]} is given twice.")
        joined = {label: _join_checkpoints(runs, in_group=True) for label, runs in named.items()}
        groups = {label: [run[-1].name for run in runs] for label, runs in joined.items()}
        joined |= {label: [run] for label, run in _label(_join_checkpoints(loose)).items()}
        finals = {run[-1] for runs in joined.values() for run in runs}
        return cls(
            entries,
            extra[0] if extra else None,
            joined,
            groups if any(len(runs) > 1 for runs in groups.values()) else {},
            [each.name for each in entries if each in finals or len(sources) == len(entries) == 2],
        )

    @property
    def entries(self) -> list[Entry]:
        return [*self.policies, *filter(None, [self.reward_model])]

    @property
    def paths(self) -> list[Path]:
        return list(filter(None, map(_path_of, self.entries)))


def policy_names(files: Sequence[Path]) -> list[str]:
    """Name each file by its stem or, if stems clash, by the part of its path that differs."""
    if len({file.stem for file in files}) == len(set(files)):
        return [file.stem for file in files]
    shared = os.path.commonpath([file.absolute().parent for file in files])
    return [str(file.absolute().relative_to(shared)).removesuffix(".onnx") for file in files]


def training_step(path: Path) -> int | None:
    """Return the step that Stable-Baselines3 recorded, or else the last number in the name."""
    with (
        suppress(OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError),
        zipfile.ZipFile(path) as archive,
        archive.open("data") as data,
    ):
        return int(json.loads(data.read(_MAX_SB3_DATA_BYTES))["num_timesteps"])
    return _last_number(path.name)


def _last_number(text: str) -> int | None:
    numbers = _STEP.findall(text)
    return int(numbers[-1]) if numbers else None


def _flatten(given: object, label: str | None = None) -> Iterator[tuple[str | None, object]]:
    if isinstance(given, Mapping):
        for name, members in given.items():
            if not (found := list(_flatten(members, str(name)))):
                raise InvalidInputError(f"The group {name} has no policies.")
            yield from found
    elif isinstance(given, str | PathLike):
        matches = [] if Path(given).exists() else sorted(glob.glob(str(given)))  # noqa: PTH207
        yield from ((label, Path(each)) for each in matches or [str(given)])
    elif isinstance(given, Sequence | Iterator):
        for item in given:
            yield from _flatten(item, label)
    else:
        yield label, given


def _runs_in(source: object) -> list[Run]:
    """A folder is one run, unless it holds several series of numbered files."""
    if not isinstance(source, Path):
        return [[Entry(source)]]
    files = (policies_in(source) if source.is_dir() else []) or [source]
    run = _in_order([Entry(file, training_step(file)) for file in files])
    series = _series(run)
    return series if sum(len(each) > 1 for each in series) > 1 else [run]


def _join_checkpoints(runs: list[Run], *, in_group: bool = False) -> list[Run]:
    """Join single files into runs, as when a shell has expanded `logs/*.zip`."""
    singles = [run[0] for run in runs if len(run) == 1]
    joined = [run for run in runs if len(run) > 1]
    for series in map(_in_order, _series(singles)):
        joined += [series] if _is_run(series, in_group) else [[entry] for entry in series]
    return joined


def _is_run(series: Run, in_group: bool) -> bool:
    """Whether the numbers in these names count steps. In a group, small ones are seeds."""
    numbers = [_last_number(str(entry.source)) or 0 for entry in series]
    names_steps = _STEP_WORD.search(Path(str(series[0].source)).name)
    if in_group and max(numbers) <= _MAX_SEED and not names_steps:
        return False
    steps = {entry.step for entry in series} - {None}
    return len(steps) == len(series) and numbers == sorted(numbers)


def _series(entries: Sequence[Entry]) -> list[Run]:
    """Put files together whose paths differ only in their last number."""
    series = defaultdict[object, Run](list)
    for entry in entries:
        key: object = entry
        if isinstance(entry.source, Path) and (found := list(_STEP.finditer(str(entry.source)))):
            key = found[-1].string[: found[-1].start()], found[-1].string[found[-1].end() :]
        series[key].append(entry)
    return list(series.values())


def _in_order(run: Run) -> Run:
    return sorted(run, key=lambda entry: entry.step or 0)


def _label(runs: Sequence[Run]) -> dict[str, Run]:
    """Label each run by its folder or, where that does not tell them apart, by its last file."""
    labels = [_folder_of(run).name if len(run) > 1 else run[0].name for run in runs]
    if len(set(labels) - {""}) < len(runs):
        labels = [run[-1].name for run in runs]
    return dict(zip(labels, runs, strict=True))


def _folder_of(run: Run) -> Path:
    return Path(os.path.commonpath([Path(str(entry.source)).resolve() for entry in run]))


def _name(entries: Sequence[Entry], label: str | None = None) -> None:
    paths = [_path_of(entry) for entry in entries]
    file_names = iter(policy_names(list(filter(None, paths))))
    seen = Counter[str]()
    for entry, path in zip(entries, paths, strict=True):
        name = next(file_names) if path else type(entry.source).__name__.lower()
        seen[name] += 1
        if seen[name] > 1 and not isinstance(entry.source, Path):
            name += f"-{seen[name]}"
        entry.name = name if label is None else label if len(entries) == 1 else f"{label}/{name}"


def _path_of(entry: Entry) -> Path | None:
    source = entry.source.path if isinstance(entry.source, Policy) else entry.source
    return source if isinstance(source, Path) else None
