"""A job's first stage: play a range of its episodes, without rendering."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from math import ceil, inf

from rollcast.errors import format_error
from rollcast.rendering.context import ProgressReporter, RunContext
from rollcast.rendering.ranges import Part, PartWriter, PlayedEpisode, gaps, seeds_reached
from rollcast.rendering.spec import JobSpec
from rollcast.rollout.runner import EpisodeRunner
from rollcast.settings import Limits

Share = Callable[[list[range]], bool]
"""Offers ranges to other processes, and returns whether they were taken."""

# A search that ran into the job's own limit would lose its best episode, with no time to record it.
_MAX_SEARCH_SHARE = 0.8
_MEASURE_SECONDS = 1
_MIN_SHARED_SECONDS = 3
_RANGE_SECONDS = 2.5
_MAX_RANGES = 256
_SHARE_RETRY_SECONDS = 30


class _OutOfTimeError(Exception):
    pass


def seconds_spent(spec: JobSpec, parts: Sequence[Part], limits: Limits) -> float:
    """How much of its time limit a job has used. A search is charged at most its share."""
    total = sum(part.milliseconds for part in parts) / 1000
    searched = sum(part.milliseconds for part in parts if spec.is_searched(part.start)) / 1000
    return total - max(0, searched - _MAX_SEARCH_SHARE * limits.max_job_seconds)


def evaluate(
    spec: JobSpec,
    runners: Mapping[str, EpisodeRunner],
    span: range,
    done: Sequence[Part],
    context: RunContext,
    share: Share | None = None,
) -> Part:
    """Play a range into a part's file in the context's folder. `done` are the job's parts so far.

    If that would take long, the rest of the range is offered to `share`, and the part is shorter.
    """
    schedule = _Schedule(_batches(spec, runners, span, seeds_reached(spec, done)), span, share)
    progress = ProgressReporter(context, "playing", spec.total_episodes)
    names = [variant.name for variant in spec.variants]
    until = spec.until if spec.is_searched(span.start) else None
    deadline = _search_deadline(spec, done, context) if until else inf

    def on_steps(count: int) -> None:
        progress.add_steps(count)
        schedule.share_if_long()
        if (span.start or progress.episodes) and time.time() > deadline:
            raise _OutOfTimeError  # The first episode is always played, to have one to record.

    def play() -> bool:
        """Return whether an episode reached the search's return."""
        while batch := schedule.next_batch():
            index, offset = divmod(batch.start, len(spec.seeds))
            name, seeds = names[index], spec.seeds[offset : offset + len(batch)]
            for number, episode in zip(batch, runners[name].run(seeds, on_steps), strict=True):
                writer.add(number, PlayedEpisode.of(name, episode))
                progress.episodes += 1
                if until and until.is_reached(episode.episode_return):
                    return True
        return False

    path, failed = context.folder / f"playing-{span.start}", 0
    with path.open("wb") as file:
        writer = PartWriter(file)
        try:
            ends_search = play()
        except _OutOfTimeError:
            ends_search = True
        except Exception as error:
            if not (until and gaps(range(span.start), (part.span for part in done))):
                raise
            # A lower seed may yet end the search, and one process would then never get here.
            writer.add_error(span.start + progress.episodes, format_error(error))
            ends_search, failed = True, 1
    stop = span.start + progress.episodes + failed if ends_search else schedule.stop
    milliseconds = round(1000 * schedule.seconds)
    part = Part(span.start, stop, progress.episodes, progress.steps, milliseconds, int(ends_search))
    path.rename(context.folder / part.name)
    return part


class _Schedule:
    """The batches that this process has yet to play, up to `stop`."""

    def __init__(self, batches: list[range], span: range, share: Share | None) -> None:
        self.stop = span.stop
        self._waiting, self._share = deque(batches), share
        self._finished, self._began, self._next_look = -1, time.monotonic(), float(_MEASURE_SECONDS)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def next_batch(self) -> range | None:
        self._finished += 1
        return self._waiting.popleft() if self._waiting else None

    def share_if_long(self) -> None:
        """Cut the waiting batches into ranges of a few seconds each, by the pace so far."""
        if not (self._share and self._waiting) or self.seconds < self._next_look:
            return
        batch_seconds = self.seconds / max(self._finished, 1)
        if batch_seconds * len(self._waiting) < _MIN_SHARED_SECONDS:
            return
        size = max(int(_RANGE_SECONDS / batch_seconds), ceil(len(self._waiting) / _MAX_RANGES))
        starts = [batch.start for batch in self._waiting][::size]
        if self._share(list(map(range, starts, [*starts[1:], self.stop]))):
            self.stop = starts[0]
            self._waiting.clear()
        self._next_look = self.seconds + _SHARE_RETRY_SECONDS


def _batches(
    spec: JobSpec, runners: Mapping[str, EpisodeRunner], span: range, reached: int
) -> list[range]:
    """The episodes that step together. However a job is cut they are the same, as is rounding."""
    batches = []
    for index, variant in enumerate(spec.variants):
        first = index * len(spec.seeds)
        if numbers := range(max(span.start, first), min(span.stop, first + reached)):
            size = runners[variant.name].env_factory.backend.max_envs
            batches += [numbers[at : at + size] for at in range(0, len(numbers), size)]
    return batches


def _search_deadline(spec: JobSpec, done: Sequence[Part], context: RunContext) -> float:
    allowed = _MAX_SEARCH_SHARE * context.limits.max_job_seconds
    left = allowed - seconds_spent(spec, done, context.limits)
    asked = spec.until.max_seconds if spec.until else None
    return min(time.time() + left, context.started_at + (asked or inf))
