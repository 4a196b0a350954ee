"""The graph inputs that an export is checked on."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from rollcast.envs.factory import EnvFactory
from rollcast.policy.policy import Policy
from rollcast.policy.spaces import Box, LeafSpace, Text, branches, leaves
from rollcast.policy.transforms import Tokenize
from rollcast.rollout.runner import VectorRollout
from rollcast.rollout.sources import PolicySource
from rollcast_client.types import Array
from rollcast_client.validation import as_ids

Rows = dict[str, Array]

_STEPS = 48
_EXTREME_SCALES = (0, 20, 1000)


def played(policy: Policy, environment: EnvFactory) -> Iterator[Rows]:
    with environment.make() as env:
        driver = PolicySource(policy, [0])
        lockstep = VectorRollout([driver], [env], [0], _STEPS)
        while not lockstep.has_ended(0):
            lockstep.step()
            yield driver.output.graph_inputs


def synthetic(policy: Policy) -> Iterator[Rows]:
    return _sequence(policy, [1] * (_STEPS // 4))


def extreme(policy: Policy) -> Iterator[Rows]:
    """Blank inputs, and inputs far past anything that clipping lets through."""
    return _sequence(policy, list(_EXTREME_SCALES))


def _sequence(policy: Policy, scales: list[int], agents: int = 4) -> Iterator[Rows]:
    random = np.random.default_rng(0)
    state = policy.state_layout.start(as_ids(agents, None), np.zeros(1, np.uint64))
    for scale in scales:
        observations = {
            key: _texts(policy, agents, random)
            if isinstance(space, Text)
            else _observations(space, scale, agents, random)
            for key, space in leaves(policy.manifest.observation_space).items()
        }
        mask = _masks(policy, agents, random) if policy.manifest.takes_mask else None
        decision = policy.infer(policy.prepare(observations, state, mask=mask))
        state = decision.state
        yield decision.graph_inputs


def _observations(space: LeafSpace, scale: int, agents: int, random: np.random.Generator) -> Array:
    spec = space.spec
    shape = (agents, *spec.shape)
    if not isinstance(space, Box):
        return np.asarray(random.integers(0, spec.choices or 1, shape), spec.dtype)
    low, high = space.bounds
    if spec.dtype.kind == "f":
        return np.asarray(random.normal(size=shape).clip(low, high) * scale, spec.dtype)
    low, high = low.clip(-1000, 1000), high.clip(-1000, 1000)
    return np.asarray((random.uniform(low, high + 1, shape) * scale).clip(low, high), spec.dtype)


def _texts(policy: Policy, agents: int, random: np.random.Generator) -> Array:
    steps = (step for declared in policy.manifest.pipeline for step in declared.steps)
    words = next(step.vocabulary for step in steps if isinstance(step, Tokenize)) or ("",)
    return np.array([" ".join(random.choice(words, random.integers(1, 12))) for _ in range(agents)])


def _masks(policy: Policy, agents: int, random: np.random.Generator) -> Array:
    sizes = branches(policy.manifest.action_space)
    masks = random.random((agents, sum(sizes))) < 0.5
    for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False):
        masks[np.arange(agents), start + random.integers(size, size=agents)] = True
    return masks
