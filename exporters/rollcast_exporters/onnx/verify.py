"""Checking an exported graph against the network that it was made from."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

import numpy as np
import torch

from rollcast.envs.factory import EnvFactory
from rollcast.errors import RollcastError
from rollcast.policy.batch import PolicyOutput
from rollcast.policy.distributions import split_branches
from rollcast.policy.manifest import GraphCheck
from rollcast.policy.policy import Policy
from rollcast.policy.session import MASK, STATE
from rollcast.policy.spaces import ActionSpace, Box, LeafSpace, Text, branches, leaves
from rollcast.policy.transforms import Tokenize, TransformContext
from rollcast.rollout.runner import VectorRollout
from rollcast.rollout.sources import PolicySource
from rollcast_client.types import Array
from rollcast_client.validation import as_ids
from rollcast_exporters.importer import ImportedPolicy
from rollcast_exporters.onnx.convert import SCORE_OUTPUTS, PolicyGraph

Rows = dict[str, Array]

_STEPS = 48
_USUAL_SCALES = (1,) * 12
_EXTREME_SCALES = (0, 20, 1000)  # Blank, and far past anything that clipping lets through.
TOLERANCE = 1e-4
_BATCH_SIZES = (1, 3, 8, 64)


class MismatchError(RollcastError):
    """The ONNX graph does not compute what the imported network does."""


def check_graph(
    policy: Policy, graph: PolicyGraph, imported: ImportedPolicy, factory: EnvFactory | None
) -> GraphCheck:
    """Compare the graph's outputs with the imported network's, on usual and on extreme inputs.

    Each row carries the state that the graph had reached, so a sequence is checked whole.
    """
    usual = _played_rows(policy, factory) if factory else _random_rows(policy, _USUAL_SCALES)
    rows = _join_rows([*usual, *_random_rows(policy, _EXTREME_SCALES)])
    count = len(next(iter(rows.values())))
    expected, input_sizes = _expected_outputs(rows, graph, imported)
    largest_error = 0.0
    for size in _BATCH_SIZES:
        batches = ({k: v[at : at + size] for k, v in rows.items()} for at in range(0, count, size))
        found = _join_rows(map(policy.session.run, batches))
        for name, errors in _errors(found, expected, input_sizes, imported.action_space).items():
            if not errors.max() <= TOLERANCE:
                row = errors.argmax()
                raise MismatchError(
                    f"The ONNX graph does not match the source network, so nothing was written: "
                    f"at batch size {size}, {name} is {found[name][row].ravel()[:4]} "
                    f"where the source gives {expected[name][row].ravel()[:4]}."
                )
            largest_error = max(largest_error, float(errors.max()))
    return GraphCheck(
        sequence="played" if factory else "synthetic",
        rows=count,
        batch_sizes=_BATCH_SIZES,
        largest_error=float(f"{largest_error:.1e}"),
    )


def _expected_outputs(
    rows: Rows, graph: PolicyGraph, imported: ImportedPolicy
) -> tuple[Rows, Array]:
    """What the imported network computes, and each row's largest input."""
    no_history = TransformContext(np.empty(0), np.empty(0))
    inputs = {
        declared.name: folded(rows[kept.name], no_history) if folded else rows[kept.name]
        for declared, kept, folded in zip(
            imported.observations.pipeline, graph.pipeline, graph.folded, strict=True
        )
    }
    state = rows[STATE] if imported.state_size else None
    mask = rows[MASK] if imported.takes_mask else None
    with torch.no_grad():
        outputs = graph.decide(
            {name: torch.from_numpy(batch) for name, batch in inputs.items()},
            *(None if column is None else torch.from_numpy(column) for column in (state, mask)),
        )
    expected = {
        name: output.detach().numpy()
        for name, output in outputs.items()
        if name not in imported.unchecked
    }
    if imported.predict:
        expected["action"] = imported.predict(inputs, state, mask)
    floats = [_row_sizes(batch) for batch in inputs.values() if batch.dtype.kind == "f"]
    return expected, np.max([np.zeros(len(outputs["action"])), *floats], axis=0)


def _errors(found: Rows, expected: Rows, input_sizes: Array, space: ActionSpace) -> Rows:
    """Each output's error per row: absolute, or relative where float32 rounds more coarsely."""
    errors = {}
    for name, wanted in expected.items():
        if found[name].shape != wanted.shape:
            raise MismatchError(
                f"The ONNX graph gives {name} the shape {list(found[name].shape)}, and the source "
                f"network {list(wanted.shape)}, so nothing was written."
            )
        scores = next((expected[key] for key in SCORE_OUTPUTS if key in expected), None)
        if name == "action" and not isinstance(space, Box) and scores is not None:
            gap, wanted = _score_gap(found[name], wanted, scores, space), scores
        else:
            unused = np.isnan(found[name]) & np.isnan(wanted)  # NaN marks an unused part.
            gap = _row_sizes(np.where(unused, 0, found[name].astype(float) - wanted))
        unmasked = np.where(wanted > -1e7, wanted, 0)
        errors[name] = gap / np.maximum(1, np.maximum(_row_sizes(unmasked), input_sizes / 10))
    return errors


def _score_gap(found: Array, wanted: Array, scores: Array, space: ActionSpace) -> Array:
    """How far apart the network rates two discrete actions. Only a near tie may go either way."""
    rows = np.arange(len(found))
    picks = (actions.reshape(len(rows), -1).astype(int).T for actions in (found, wanted))
    branches = zip(split_branches(scores, space), *picks, strict=True)
    gaps = [abs(branch[rows, ours] - branch[rows, theirs]) for branch, ours, theirs in branches]
    return np.asarray(np.max(gaps, 0))


def _row_sizes(batch: Array) -> Array:
    return np.asarray(np.abs(batch).reshape(len(batch), -1).max(1))


def _join_rows(parts: Iterable[Rows]) -> Rows:
    first, *_ = listed = list(parts)
    return {name: _concatenate([part[name] for part in listed]) for name in first}


def _concatenate(batches: list[Array]) -> Array:
    """Texts of different lengths are padded to the longest."""
    if batches[0].ndim == 2:
        longest = max(batch.shape[1] for batch in batches)
        batches = [np.pad(batch, ((0, 0), (0, longest - batch.shape[1]))) for batch in batches]
    return np.concatenate(batches)


def _played_rows(policy: Policy, factory: EnvFactory) -> Iterator[Rows]:
    with factory.make() as env:
        source = PolicySource(policy, [0])
        rollout = VectorRollout([source], [env], [0], _STEPS)
        while not rollout.has_ended(0):
            rollout.step()
            yield source.output.graph_inputs


def _random_rows(policy: Policy, scales: Iterable[float]) -> Iterator[Rows]:
    return (step.graph_inputs for step in synthetic_steps(policy, scales))


def synthetic_steps(
    policy: Policy, scales: Iterable[float], agents: int = 4
) -> Iterator[PolicyOutput]:
    """Run a few agents on seeded random observations, with one step at each scale."""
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
        output = policy.infer(policy.prepare(observations, mask=mask), state)
        state = output.state
        yield output


def _observations(
    space: LeafSpace, scale: float, agents: int, random: np.random.Generator
) -> Array:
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
