"""Holding an exported graph to its source network."""

from collections.abc import Iterable

import numpy as np
import torch

from rollcast.errors import RollcastError
from rollcast.policy.distributions import split_branches
from rollcast.policy.manifest import GraphCheck
from rollcast.policy.policy import Policy
from rollcast.policy.session import MASK, STATE
from rollcast.policy.spaces import ActionSpace, Box
from rollcast.policy.transforms import TransformContext
from rollcast.rollout.runner import EpisodeRunner
from rollcast_client.types import Array
from rollcast_exporters import samples
from rollcast_exporters.graph import PREFERENCES, PolicyGraph
from rollcast_exporters.samples import Rows
from rollcast_exporters.source import Source

TOLERANCE = 1e-4
_BATCH_SIZES = (1, 3, 8, 64)


class MismatchError(RollcastError):
    pass


def check_graph(
    policy: Policy, graph: PolicyGraph, source: Source, player: EpisodeRunner | None
) -> GraphCheck:
    """Each row carries the state that the graph had reached, so a sequence is checked whole."""
    sequence = samples.played(policy, player.env_factory) if player else samples.synthetic(policy)
    rows = _joined([*sequence, *samples.extreme(policy)])
    count = len(next(iter(rows.values())))
    expected, input_sizes = _source_outputs(rows, graph, source)
    largest_error = 0.0
    for size in _BATCH_SIZES:
        found = _joined(
            policy.session.run(
                {name: column[start : start + size] for name, column in rows.items()}
            )
            for start in range(0, count, size)
        )
        for name, errors in _errors(found, expected, input_sizes, source.action_space).items():
            if not errors.max() <= TOLERANCE:
                row = errors.argmax()
                raise MismatchError(
                    f"The ONNX graph does not match the source network, so nothing was written: "
                    f"at batch size {size}, {name} is {found[name][row].ravel()[:4]} "
                    f"where the source gives {expected[name][row].ravel()[:4]}."
                )
            largest_error = max(largest_error, float(errors.max()))
    return GraphCheck(
        sequence="played" if player else "synthetic",
        rows=count,
        batch_sizes=_BATCH_SIZES,
        largest_error=float(f"{largest_error:.1e}"),
    )


def _source_outputs(rows: Rows, graph: PolicyGraph, source: Source) -> tuple[Rows, Array]:
    """What the source computes, normalising in float64 as it did; and each row's largest input."""
    no_history = TransformContext(np.empty(0), np.empty(0))
    inputs = {
        declared.name: folded(rows[kept.name], no_history) if folded else rows[kept.name]
        for declared, kept, folded in zip(
            source.surroundings.pipeline, graph.pipeline, graph.folded, strict=True
        )
    }
    state = rows[STATE] if source.state_size else None
    mask = rows[MASK] if source.takes_mask else None
    with torch.no_grad():
        outputs = graph.decide(
            {name: torch.from_numpy(batch) for name, batch in inputs.items()},
            *(None if column is None else torch.from_numpy(column) for column in (state, mask)),
        )
    expected = {
        name: output.detach().numpy()
        for name, output in outputs.items()
        if name not in source.unchecked
    }
    if source.predict:
        expected["action"] = source.predict(inputs, state, mask)
    floats = [_row_sizes(batch) for batch in inputs.values() if batch.dtype.kind == "f"]
    return expected, np.max([np.zeros(len(outputs["action"])), *floats], axis=0)


def _errors(found: Rows, expected: Rows, input_sizes: Array, space: ActionSpace) -> Rows:
    """Each output's error a row: absolute, or relative where float32 rounds more coarsely."""
    errors = {}
    for name, wanted in expected.items():
        if found[name].shape != wanted.shape:
            raise MismatchError(
                f"The ONNX graph gives {name} the shape {list(found[name].shape)}, and the source "
                f"network {list(wanted.shape)}, so nothing was written."
            )
        preferences = next((expected[key] for key in PREFERENCES if key in expected), None)
        if name == "action" and not isinstance(space, Box) and preferences is not None:
            gap, wanted = _regret(found[name], wanted, preferences, space), preferences
        else:
            unused = np.isnan(found[name]) & np.isnan(wanted)  # As parts of SocialAI's actions are.
            gap = _row_sizes(np.where(unused, 0, found[name].astype(float) - wanted))
        unmasked = np.where(wanted > -1e7, wanted, 0)
        errors[name] = gap / np.maximum(1, np.maximum(_row_sizes(unmasked), input_sizes / 10))
    return errors


def _regret(found: Array, wanted: Array, preferences: Array, space: ActionSpace) -> Array:
    """How far apart the source rates two discrete actions. Only a near tie may go either way."""
    rows = np.arange(len(found))
    picks = (actions.reshape(len(rows), -1).astype(int).T for actions in (found, wanted))
    branches = zip(split_branches(preferences, space), *picks, strict=True)
    return np.asarray(
        np.max([abs(p[rows, ours] - p[rows, theirs]) for p, ours, theirs in branches], 0)
    )


def _row_sizes(batch: Array) -> Array:
    return np.asarray(np.abs(batch).reshape(len(batch), -1).max(1))


def _joined(parts: Iterable[Rows]) -> Rows:
    first, *_ = listed = list(parts)
    return {name: _concatenated([part[name] for part in listed]) for name in first}


def _concatenated(batches: list[Array]) -> Array:
    """Texts of different lengths are padded to the longest."""
    if batches[0].ndim == 2:
        longest = max(batch.shape[1] for batch in batches)
        batches = [np.pad(batch, ((0, 0), (0, longest - batch.shape[1]))) for batch in batches]
    return np.concatenate(batches)
