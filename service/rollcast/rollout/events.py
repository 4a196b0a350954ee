"""The moments of an episode that are worth a look."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rollcast.rollout.episode import Episode
from rollcast_client.types import Array

EventKind = Literal["life_lost", "reward", "value_drop", "end"]

_OUTLIER_DEVIATIONS = 10
_DROP_STEPS, _SHARE_OF_SIZE, _SHARE_OF_RANGE = 5, 0.5, 0.2


class Event(NamedTuple):
    """Something that had happened once `step` decisions were made."""

    kind: EventKind
    step: int


def find_events(episode: Episode) -> list[Event]:
    """An episode's events, in the order of their steps."""
    is_marked = _notable_rewards(episode.rewards)
    events = [Event("life_lost", step) for step in episode.life_lost_steps]
    events += [Event("reward", step + 1) for step in np.flatnonzero(is_marked).tolist()]
    if episode.values is not None:
        drops = _value_drops(episode.values, is_marked & (episode.rewards > 0))
        events += [Event("value_drop", step) for step in drops]
    return sorted([*events, Event("end", episode.steps)], key=lambda event: event.step)


def _notable_rewards(rewards: Array) -> Array:
    """Every sparse reward. Where most steps have one, the peak of each unusual stretch."""
    if 2 * np.count_nonzero(rewards) <= len(rewards) + 1:
        return np.asarray(rewards != 0)
    deviations = np.abs(rewards - np.median(rewards))
    outliers = np.flatnonzero(deviations > _OUTLIER_DEVIATIONS * np.median(deviations))
    peaks = [run[deviations[run].argmax()] for run in _stretches(outliers, 1)]
    return np.isin(np.arange(len(rewards)), peaks)


def _value_drops(values: Array, is_paid: Array) -> list[int]:
    """The steepest step of each stretch in which the value fell far and fast.

    A value also falls when the reward that it expected is paid, which is no bad news.
    """
    if len(values) < 2 or not np.isfinite(values).all():
        return []
    falls = np.where(is_paid[:-1], 0, -np.diff(values))
    threshold = max(
        _SHARE_OF_SIZE * np.median(np.abs(values)),
        _SHARE_OF_RANGE * np.ptp(values),
        _OUTLIER_DEVIATIONS * np.median(np.abs(falls)),
    )
    windows = sliding_window_view(np.pad(falls, (_DROP_STEPS, 0)), _DROP_STEPS)
    ends = np.flatnonzero(windows.sum(1) > threshold)
    steps = []
    for stretch in _stretches(ends, _DROP_STEPS):
        first = max(0, stretch[0] - _DROP_STEPS)
        steps.append(int(first + falls[first : stretch[-1]].argmax()) + 1)
    return steps


def _stretches(steps: Array, max_gap: int) -> list[Array]:
    return np.split(steps, np.flatnonzero(np.diff(steps) > max_gap) + 1) if len(steps) else []
