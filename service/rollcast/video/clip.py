"""Choosing the parts of an episode that a clip or a strip shows."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from rollcast.rollout.episode import Episode
from rollcast.rollout.events import Event, find_events
from rollcast.video.options import VideoSpec
from rollcast.video.timing import EPSILON, Window

DEFAULT_STILLS = 6
MAX_SAMPLES = 64
_DEFAULT_SECONDS_AROUND = 2.5
# Some simulators animate as they render: LunarLander's exhaust fades over 7 frames.
_WARM_UP_STEPS = 8


class Outline(NamedTuple):
    """A whole episode, known before any of it is drawn.

    Each list has the time at which each step begins, and then the time at which the last ends.
    """

    episode: Episode
    simulated_seconds: Sequence[float]
    video_seconds: Sequence[float]
    obs_checksums: Mapping[int, float] = {}
    """Those of a few steps, at which a replay can stop and still be checked."""
    observations: Sequence[Any] = ()
    """A sample, evenly spread over the episode."""

    @property
    def last_step(self) -> int:
        return len(self.video_seconds) - 2

    @property
    def events(self) -> list[Event]:
        """A recording has no frame after its last decision, so its last events move up by one."""
        return [Event(kind, min(step, self.last_step)) for kind, step in find_events(self.episode)]


class Clip(NamedTuple):
    """The steps that are shown, and their times in the whole episode's video."""

    steps: range
    windows: list[Window]
    captions: Sequence[str] = ()
    """In a strip, one for each window."""

    def steps_to_render(self, outline: Outline) -> set[int]:
        """The steps of one policy's episode whose frames are needed."""
        needed: set[int] = set()
        for start, stop in self.windows:
            first, last = (
                min(bisect_right(outline.video_seconds, time) - 1, outline.last_step)
                for time in (start, stop)
            )
            needed.update(range(max(0, first - _WARM_UP_STEPS), last + 1))
        return needed

    def episode_to_replay(self, outline: Outline) -> Episode:
        """As little of one policy's episode as holds the clip."""
        last = max(self.steps_to_render(outline))
        stop = next((step for step in outline.obs_checksums if step > last), outline.last_step)
        is_cut = stop < outline.last_step
        return (
            outline.episode.first(stop, outline.obs_checksums[stop]) if is_cut else outline.episode
        )


def choose_clip(video: VideoSpec, outlines: Sequence[Outline]) -> Clip | None:
    """Choose by the first policy's events and steps. None means that there is nothing to show."""
    lead, event = outlines[0], None
    end_step = inf if video.end_step is None else video.end_step
    if not video.around and lead.last_step < end_step:
        lead = max(outlines, key=lambda outline: outline.video_seconds[-1])
    steps = range(video.start_step or 0, int(min(end_step, lead.last_step)) + 1)
    if video.around:
        event = next((e for e in lead.events if e.kind == video.around and e.step in steps), None)
        if event is None:
            return None
        steps = _steps_around(event.step, lead, video.around_seconds or _DEFAULT_SECONDS_AROUND)
    if not steps:
        return None
    times = lead.video_seconds
    if video.format != "png":
        return Clip(steps, [Window(times[steps.start], times[steps.stop])])
    count = min(video.stills or DEFAULT_STILLS, len(steps))
    shown = np.linspace(steps[0], steps[-1], count).round().astype(int)
    captions = {}
    if event:
        shown[np.abs(shown - event.step).argmin()] = event.step
        captions[event.step] = f": {event.kind.replace('_', ' ')}"
    return Clip(
        range(shown[0], shown[-1] + 1),
        [Window(times[step], times[step] + 4 * EPSILON) for step in shown],
        [f"step {step:,}{captions.get(step, '')}" for step in shown.tolist()],
    )


def _steps_around(step: int, outline: Outline, seconds: float) -> range:
    starts = outline.simulated_seconds[:-1]
    before, after = starts[step] - seconds - EPSILON, starts[step] + seconds + EPSILON
    return range(bisect_left(starts, before), bisect_right(starts, after))


def describe_clip(video: VideoSpec) -> str:
    """What an episode must have to be shown."""
    if not video.around:
        return f"step {video.start_step}"
    limits = {"from": video.start_step, "up to": video.end_step}
    where = "".join(f" {word} step {step}" for word, step in limits.items() if step is not None)
    return f"{video.around} event{where}"
