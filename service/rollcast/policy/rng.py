"""Random numbers as a pure function of an agent's key and how many decisions it has made.

With no generator to advance, an agent's samples cannot depend on who shares its batch.
"""

import os
from typing import NamedTuple

import numpy as np

from rollcast_client.types import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = (
    (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)),
    (np.uint64(27), np.uint64(0x94D049BB133111EB)),
)
_INVERSE_ROUNDS = [(int(shift), pow(int(times), -1, 2**64)) for shift, times in _ROUNDS[::-1]]


def make_keys(seeds: Array | None, ids: Array) -> Array:
    """Make one key per agent: from one seed for all, from one each, or from fresh entropy."""
    if seeds is None:
        return np.frombuffer(os.urandom(ids.nbytes), np.uint64)
    return _mix(_mix(seeds + _GOLDEN) + ids * _GOLDEN)


def seed_of(key: int, agent_id: int) -> int:
    """The seed from which `make_keys` makes this key. Every key has one, even a random key."""
    mixed = (_unmix(key) - agent_id * int(_GOLDEN)) % 2**64
    return (_unmix(mixed) - int(_GOLDEN)) % 2**64


class CounterRng(NamedTuple):
    """A counter-based generator for a batch, from each agent's key and number of decisions."""

    keys: Array
    decisions: Array

    def uniform(self, width: int) -> Array:
        """[agents, width] numbers strictly between 0 and 1."""
        streams = _mix(self.keys + self.decisions * _GOLDEN)
        bits = _mix(streams[:, None] + np.arange(1, width + 1, dtype=np.uint64) * _GOLDEN)
        return np.asarray(((bits >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52)

    def normal(self, width: int) -> Array:
        """[agents, width] standard normal numbers, by the Box-Muller transform."""
        radius, angle = np.hsplit(self.uniform(2 * width), 2)
        return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle))


def _mix(bits: Array) -> Array:
    """SplitMix64's finaliser."""
    for shift, multiplier in _ROUNDS:
        bits = (bits ^ (bits >> shift)) * multiplier
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def _unmix(bits: int) -> int:
    bits ^= bits >> 31 ^ bits >> 62
    for shift, inverse in _INVERSE_ROUNDS:
        bits = bits * inverse % 2**64
        bits ^= bits >> shift ^ bits >> 2 * shift
    return bits
