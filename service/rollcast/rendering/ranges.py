"""Ranges of a job's episodes, which cores and workers share, and the parts that they produce.

Episodes are numbered from 0, variant by variant and in seed order. What is left to do follows from
the parts alone, so no plan is kept and a range may be played twice.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from rollcast.errors import InvalidInputError
from rollcast.rendering.result import EpisodeResult, Progress
from rollcast.rendering.spec import JobSpec, Variant
from rollcast.rollout.episode import Episode
from rollcast.rollout.trace import episode_to_json

_HEADER = b'{"format_version":1}\n'


class Part(NamedTuple):
    """A range that has been played. Its file's name holds all of this, so a listing tells it."""

    start: int
    stop: int
    episodes: int
    steps: int
    milliseconds: int
    ends_search: int
    """1 if a search need not go past it: it reached the return, ran out of time, or failed."""

    @property
    def name(self) -> str:
        return "-".join(map(str, self)) + ".tsv"

    @property
    def span(self) -> range:
        return range(self.start, self.stop)


class PlayedEpisode(NamedTuple):
    """An episode's totals, and its JSON as the trace has it."""

    result: EpisodeResult
    trace: bytes

    @classmethod
    def of(cls, policy: str, episode: Episode) -> Self:
        return cls(EpisodeResult.of(policy, episode), episode_to_json(policy, episode))


class PartWriter:
    """Writes a part's file: a line for each episode, with its number, its totals and its trace."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.write(_HEADER)

    def add(self, number: int, episode: PlayedEpisode) -> None:
        totals = episode.result.model_dump_json().encode()
        self._file.write(b"%d\t%b\t%b\n" % (number, totals, episode.trace))

    def add_error(self, number: int, message: str) -> None:
        self._file.write(b"%d\t\t%b\n" % (number, json.dumps(message).encode()))


def parts_named(names: Iterable[str]) -> list[Part]:
    """The parts that these file names stand for. Any other file is not a part."""
    parts = []
    for name in names:
        with suppress(TypeError, ValueError):
            parts.append(Part(*map(int, name.removesuffix(".tsv").split("-"))))
    return parts


def seeds_reached(spec: JobSpec, parts: Iterable[Part]) -> int:
    """How many seeds the result covers, unless a search turns out to end earlier."""
    return min((part.stop for part in parts if part.ends_search), default=len(spec.seeds))


def missing(spec: JobSpec, parts: Sequence[Part]) -> list[range]:
    """The ranges to play next. With none, the job can be finished.

    A search comes first, because the other policies play only the seeds that it reaches.
    """
    done = [part.span for part in parts]
    if spec.until is None:
        return gaps(range(spec.total_episodes), done)
    others = range(len(spec.seeds), spec.total_episodes)
    return gaps(range(seeds_reached(spec, parts)), done) or gaps(others, done)


def gaps(whole: range, covered: Iterable[range]) -> list[range]:
    """The stretches of `whole` that lie in none of the covered ranges."""
    found, start = [], whole.start
    for each in sorted(filter(None, covered), key=lambda each: each.start):
        found.append(range(start, min(each.start, whole.stop)))
        start = max(start, each.stop)
    return [gap for gap in (*found, range(start, whole.stop)) if gap]


def overlaps(span: range, others: Iterable[range]) -> bool:
    return any(max(span.start, each.start) < min(span.stop, each.stop) for each in others)


def variants_in(spec: JobSpec, span: range) -> Sequence[Variant]:
    """The variants that have episodes in a range."""
    seeds = len(spec.seeds)
    return spec.variants[span.start // seeds : (span.stop - 1) // seeds + 1]


def total_progress(
    spec: JobSpec, parts: Sequence[Part], running: Mapping[int, Progress]
) -> Progress:
    """A whole job's progress. `running` has that of each range that is being played, by start."""
    if filming := [each for each in running.values() if each.stage == "filming"]:
        return filming[0]
    by_start: dict[int, Progress | Part] = {**running, **{part.start: part for part in parts}}
    counts = by_start.values()
    return Progress(
        episodes=min(sum(each.episodes for each in counts), spec.total_episodes),
        of_episodes=spec.total_episodes,
        steps=sum(each.steps for each in counts),
    )


def read_parts(
    spec: JobSpec, parts: Sequence[Part], fetch: Callable[[str], Path]
) -> Iterator[PlayedEpisode]:
    """Yield each of the result's episodes once, in order.

    `fetch` gives a part's file by name, which is deleted once it has been read.
    """
    seeds, reached, last = len(spec.seeds), seeds_reached(spec, parts), -1
    for part in sorted(parts):
        if reached <= part.start < seeds:
            continue
        for number, totals, trace in _read_lines(part, fetch(part.name)):
            if number > last and number % seeds < reached:
                last = number
                if not totals:
                    raise InvalidInputError(json.loads(trace))
                yield PlayedEpisode(EpisodeResult.model_validate_json(totals), trace)


def _read_lines(part: Part, path: Path) -> Iterator[tuple[int, bytes, bytes]]:
    """A part that has lost lines would otherwise pass for a smaller evaluation."""
    damaged = InvalidInputError(f"The part {part.name} is damaged, or of a newer format.")
    with path.open("rb") as file:
        path.unlink()
        if file.readline() != _HEADER:
            raise damaged
        episodes = 0
        for line in file:
            if not line.endswith(b"\n") or len(cells := line[:-1].split(b"\t")) != 3:
                raise damaged
            episodes += bool(cells[1])
            yield int(cells[0]), cells[1], cells[2]
    if episodes != part.episodes:
        raise damaged
