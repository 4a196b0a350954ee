"""Choosing the version that answers each agent."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from rollcast.policy.rng import CounterRng, make_keys
from rollcast.policy.state import KEY, header, versions_in
from rollcast.serving.batcher import BatchItem
from rollcast_client.types import Array


class Split:
    """Weighted rendezvous hashing of agents' random keys.

    An agent's draw for a version depends on nothing else, so raising one weight only moves agents
    to that version, and every replica agrees.
    """

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._versions = as_numbers(sorted(weights))
        self._weights = np.array([weights[version] for version in sorted(weights)])
        self._weights /= self._weights.max()

    def choose(self, keys: Array) -> Array:
        """The version of the agent with each key."""
        count = len(self._versions)
        draws = CounterRng(keys.repeat(count), np.tile(self._versions, len(keys))).uniform(1)
        scores = self._weights / -np.log(draws.reshape(-1, count))
        return np.asarray(self._versions.take(scores.argmax(1)))

    def assign(self, item: BatchItem, state: Array, rows: Array) -> Array:
        """The versions of these rows after a reset. New agents get their keys in `state`."""
        if not len(rows):
            return self._versions[:0]
        seeds, is_new = item.seeds, versions_in(state)[rows] == 0
        keys = header(state)[rows, KEY]
        if seeds is not None:
            keys = make_keys(seeds if len(seeds) == 1 else seeds[rows], item.ids[rows])
        elif is_new.any():
            keys[is_new] = make_keys(None, item.ids[rows[is_new]])
        chosen = self.choose(keys)
        if is_new.any():  # Or their reset would draw other keys than those that chose.
            header(state)[rows[is_new], KEY] = keys[is_new]
            versions_in(state)[rows[is_new]] = chosen[is_new]
        return chosen


class Route(NamedTuple):
    """Where a request's agents go."""

    versions: Array
    reset: Array
    moved: Array | None
    """The ids of those whose version was withdrawn in the middle of an episode."""
    cut_short: Array | None
    """The ids of those that change version in the middle of an episode, for any reason."""


def route(
    item: BatchItem,
    state: Array,
    version: str,
    split: Split | None,
    withdrawn: Array | None,
    upgrade: bool,
) -> Route:
    """Agents that reset, upgrade or are on a withdrawn version get `version`, or the split's."""
    current = versions_in(state).astype(np.uint64)
    reset = np.zeros(len(state), bool) if item.reset is None else item.reset
    is_moved = np.zeros_like(reset) if withdrawn is None else np.isin(current, withdrawn) & ~reset
    rows, versions = np.flatnonzero(reset | is_moved | upgrade), current.copy()
    versions[rows] = split.assign(item, state, rows) if split else int(version, 16)
    is_cut = (versions != current) & ~reset
    moved, cut_short = (item.ids[flags] if flags.any() else None for flags in (is_moved, is_cut))
    return Route(versions, reset | is_cut, moved, cut_short)


def as_numbers(versions: Iterable[str]) -> Array:
    """Versions as agent state has them."""
    return np.array([int(version, 16) for version in versions], np.uint64)
