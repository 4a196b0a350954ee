"""Checking an exported graph against the network that it was made from."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from rollcast.envs.factory import EnvFactory
from rollcast.errors import RollcastError
from rollcast.policy.batch import PolicyOutput
from rollcast.policy.distributions import split_branches
from rollcast.policy.manifest import GraphCheck, Reference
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
from rollcast_exporters.onnx.wrap import WrappedOnnx

Rows = dict[str, Array]

_STEPS = 48
_USUAL_SCALES = (1,) * 12
_EXTREME_SCALES = (0, 20, 1000)  # Blank, and far past anything that clipping lets through.
TOLERANCE = 1e-4
_BATCH_SIZES = (1, 3, 8, 64)
_ROUNDING_FACTOR = 8  # Two libraries sum in different orders, so one may round worse.
_MAX_ROUNDING = 0.01


class MismatchError(RollcastError):
    """The ONNX graph does not compute what the imported network does."""


class Float64Mode(TorchFunctionMode):
    """A torch mode in which a network's own conversions to float32 give float64."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def widened(value: Any) -> Any:
            return torch.float64 if value is torch.float32 else value

        func = torch.Tensor.double if func is torch.Tensor.float else func
        return func(*map(widened, args), **{k: widened(v) for k, v in (kwargs or {}).items()})


def check_graph(policy: Policy, graph: PolicyGraph, factory: EnvFactory | None) -> GraphCheck:
    """Compare the graph's outputs with the imported network's, on usual and on extreme inputs.

    Each row carries the state that the graph had reached, so a sequence is checked whole.
    """
    imported = graph.imported
    usual = _played_rows(policy, factory) if factory else _random_rows(policy, _USUAL_SCALES)
    rows = _join_rows([*usual, *_random_rows(policy, _EXTREME_SCALES)])
    count = len(next(iter(rows.values())))
    inputs = _network_inputs(rows, graph)
    expected = _expected_outputs(inputs, rows, graph)
    floats = [_row_sizes(batch) for batch in inputs.values() if batch.dtype.kind == "f"]
    input_sizes = np.max([np.zeros(count), *floats], axis=0)
    value_rounding = cache(lambda: _value_rounding(inputs, rows, graph, expected, input_sizes))
    largest_error = 0.0
    for size in _BATCH_SIZES:
        batches = ({k: v[at : at + size] for k, v in rows.items()} for at in range(0, count, size))
        found = _join_rows(map(policy.session.run, batches))
        for name, errors in _errors(found, expected, input_sizes, imported.action_space).items():
            wrong = ~(errors <= TOLERANCE)
            if name == "value" and wrong.any():  # It decides no action.
                is_rounding = abs(found[name] - expected[name]) <= value_rounding()
                wrong &= ~(is_rounding & (errors <= _MAX_ROUNDING))
            if wrong.any():
                row = np.where(wrong, errors, 0).argmax()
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
        compared_with=_reference(imported),
    )


def _reference(imported: ImportedPolicy) -> Reference:
    if imported.predict:
        return "framework"
    is_wrapped = any(isinstance(each, WrappedOnnx) for each in imported.network.modules())
    return "original_file" if is_wrapped else imported.compared_with


def _network_inputs(rows: Rows, graph: PolicyGraph) -> Rows:
    """The graph's inputs after the normalisation that it has folded in, done here without it."""
    no_history = TransformContext(np.empty(0), np.empty(0))
    return {
        declared.name: folded(rows[kept.name], no_history) if folded else rows[kept.name]
        for declared, kept, folded in zip(
            graph.imported.observations.pipeline, graph.pipeline, graph.folded, strict=True
        )
    }


def _expected_outputs(inputs: Rows, rows: Rows, graph: PolicyGraph) -> Rows:
    """What the imported network computes."""
    imported = graph.imported
    state, mask = _state_and_mask(rows, imported)
    outputs = _run_in_torch(graph, inputs, state, mask)
    expected = {name: output for name, output in outputs.items() if name not in imported.unchecked}
    if imported.predict:
        expected["action"] = imported.predict(inputs, state, mask)
    return expected


def _value_rounding(
    inputs: Rows, rows: Rows, graph: PolicyGraph, expected: Rows, input_sizes: Array
) -> Array:
    """How far rounding may move each row's value, judging by the same network in float64.

    A large critic's value is a small difference of large sums, which float32 holds poorly.
    """
    state, mask = _state_and_mask(rows, graph.imported)
    wide = {k: v.astype(float) if v.dtype.kind == "f" else v for k, v in inputs.items()}
    try:
        precise = deepcopy(graph).double()
        with Float64Mode():
            exact = _run_in_torch(
                precise, wide, state if state is None else state.astype(float), mask
            )
    except Exception:  # The network is anybody's code. One that needs float32 gets no allowance.
        return np.zeros(len(input_sizes))
    rounding = np.nan_to_num(abs(expected["value"] - exact["value"]), posinf=0)
    # One row may round well by luck, so take the worst of the rows whose inputs are about as small.
    comparable = input_sizes <= 2 * input_sizes[:, None]
    return np.asarray(_ROUNDING_FACTOR * (rounding * comparable).max(1))


def _state_and_mask(rows: Rows, imported: ImportedPolicy) -> tuple[Array | None, Array | None]:
    return rows[STATE] if imported.state_size else None, rows[MASK] if imported.takes_mask else None


def _run_in_torch(
    graph: PolicyGraph, inputs: Rows, state: Array | None, mask: Array | None
) -> Rows:
    with torch.no_grad():
        outputs = graph.decide(
            {name: torch.from_numpy(batch) for name, batch in inputs.items()},
            *(None if column is None else torch.from_numpy(column) for column in (state, mask)),
        )
    return {name: output.detach().numpy() for name, output in outputs.items()}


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
    """Concatenate batches, padding texts of different lengths to the longest."""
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
    sizes = branches(policy.manifest.masked_space)
    masks = random.random((agents, sum(sizes))) < 0.5
    for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False):
        masks[np.arange(agents), start + random.integers(size, size=agents)] = True
    return masks
