"""Converting an imported policy to the ONNX graph of a policy file."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import onnx
import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from rollcast.errors import InvalidInputError, format_error
from rollcast.policy.arrays import ANY_LENGTH
from rollcast.policy.distributions import Gaussian, parameter_width
from rollcast.policy.pipeline import InputPipeline, Pipeline
from rollcast.policy.session import MASK, NEXT_STATE, STATE
from rollcast.policy.spaces import Box, branches
from rollcast.policy.transforms import Normalize
from rollcast_client.types import Array
from rollcast_exporters.importer import ImportedPolicy
from rollcast_exporters.nn.layers import Tensors, constant
from rollcast_exporters.onnx.node import TRANSLATIONS

OPSET = 18
SCORE_OUTPUTS = ("logits", "q_values", "scores")
"""The outputs whose largest entry is the greedy action."""

_OUTPUTS = (
    "action",
    *SCORE_OUTPUTS,
    "mean",
    "log_std",
    "value",
    NEXT_STATE,
    "sampled_action",
    "reward_raw",
)
_MASKED_LOGIT = -1e8


class PolicyGraph(nn.Module):
    """The network, with normalisation folded in before it and the greedy action after it.

    Attribute names, here and in every network, become tensor names in the policy file, so
    renaming one changes the version of every policy that is exported again.
    """

    def __init__(self, imported: ImportedPolicy) -> None:
        super().__init__()
        self.network = imported.network.eval()
        self.head = GreedyHead(imported)
        taken = {*_OUTPUTS, *[STATE] * bool(imported.state_size), *[MASK] * imported.takes_mask}
        self.pipeline: list[InputPipeline] = []
        """The steps that are not folded in, which the server runs."""
        self.folded: list[Normalize | None] = []
        for declared in imported.observations.pipeline:
            last = declared.steps[-1] if declared.steps else None
            self.folded.append(last if isinstance(last, Normalize) else None)
            name = f"obs_{declared.name}" if declared.name in taken else declared.name
            steps = declared.steps[:-1] if self.folded[-1] else declared.steps
            self.pipeline.append(InputPipeline(name=name, keys=declared.keys, steps=steps))
        # One normaliser for each input. The name stays for the reason in the docstring.
        self.preludes = nn.ModuleList(Standardize(s) if s else nn.Identity() for s in self.folded)
        self.imported = imported
        self._specs = Pipeline(imported.observations.observation_space, self.pipeline).outputs
        self.texts = [name for name, spec in self._specs.items() if ANY_LENGTH in spec.shape]

    def example_inputs(self) -> dict[str, Array]:
        imported, count = self.imported, 3  # Torch would take a batch of 1 for a fixed size.
        inputs = {name: spec.example(count) for name, spec in self._specs.items()}
        if imported.state_size:
            inputs[STATE] = np.zeros((count, imported.state_size), np.float32)
        if imported.takes_mask:
            width = parameter_width(imported.masked_branches or imported.action_space)
            inputs[MASK] = np.ones((count, width), bool)
        return inputs

    def forward(self, inputs: Sequence[Tensor]) -> Tensors:
        imported, count = self.imported, len(self.pipeline)
        rows = zip(imported.observations.pipeline, self.preludes, inputs[:count], strict=True)
        observations = {declared.name: normalizer(x) for declared, normalizer, x in rows}
        state = inputs[count] if imported.state_size else None
        return self.decide(observations, state, inputs[-1] if imported.takes_mask else None)

    def decide(self, observations: Tensors, state: Tensor | None, mask: Tensor | None) -> Tensors:
        """Run the network and the greedy head on observations that are normalised already."""
        masks = {MASK: mask} if mask is not None and self.imported.mask_is_optional else {}
        return dict(self.head(self.network(observations | masks, state), mask))


class Standardize(nn.Module):
    """A layer that normalises in float64, as the frameworks do, to give the same numbers."""

    def __init__(self, step: Normalize) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(step.mean, dtype=torch.float64))
        self.deviation = nn.Buffer(torch.tensor(step.deviation, dtype=torch.float64))
        self.clip = step.clip

    def forward(self, x: Tensor) -> Tensor:
        shape = x.shape[1:]
        standard = ((x.double() - self.mean.view(shape)) / self.deviation.view(shape)).float()
        return standard if self.clip is None else standard.clamp(-self.clip, self.clip)


class GreedyHead(nn.Module):
    """A layer that applies the mask, and adds the greedy action in the environment's units."""

    def __init__(self, imported: ImportedPolicy) -> None:
        super().__init__()
        self._space = imported.action_space
        self._squashed = isinstance(imported.choice, Gaussian) and imported.choice.squashed
        if isinstance(self._space, Box):
            self.low, self.high = (constant(bound.ravel()) for bound in self._space.bounds)
            self._bounded = np.isfinite(self._space.bounds).any()

    def forward(self, outputs: Tensors, mask: Tensor | None) -> Tensors:
        outputs = dict(outputs)
        if mask is not None and "logits" in outputs:
            outputs["logits"] = torch.where(mask, outputs["logits"], _MASKED_LOGIT)
        if isinstance(self._space, Box):
            action = self._continuous(outputs)
        else:
            action = self._discrete(outputs).to(getattr(torch, self._space.spec.dtype.name))
        outputs["action"] = action.reshape(-1, *self._space.spec.shape)
        if "value" in outputs:
            outputs["value"] = outputs["value"].reshape(-1)
        return {name: outputs[name] for name in _OUTPUTS if name in outputs}

    def _continuous(self, outputs: Tensors) -> Tensor:
        action = outputs["action"] if "action" in outputs else outputs["mean"]
        if self._squashed:
            action = self.low + (torch.tanh(action) + 1) * ((self.high - self.low) / 2)
        return action.flatten(1).maximum(self.low).minimum(self.high) if self._bounded else action

    def _discrete(self, outputs: Tensors) -> Tensor:
        if "action" in outputs:
            return outputs["action"]
        scores = next(outputs[name] for name in SCORE_OUTPUTS if name in outputs)
        sizes = list(branches(self._space))
        if len(sizes) == 1:
            return scores.argmax(1)
        return torch.stack([branch.argmax(1) for branch in scores.split(sizes, 1)], 1)


def to_onnx(graph: PolicyGraph) -> onnx.ModelProto:
    """Convert a graph with torch's exporter, for any batch size and any length of text."""
    examples = graph.example_inputs()
    tensors = [torch.from_numpy(example) for example in examples.values()]
    with torch.no_grad():
        output_names = list(graph(tensors))
    dimension = partial(torch.export.Dim, max=2**31)  # Older torch proves nothing without a bound.
    batch = dimension("batch")
    shapes = [
        {0: batch} | ({1: dimension(f"words{index}")} if name in graph.texts else {})
        for index, name in enumerate(examples)
    ]
    try:
        with _quiet():
            program = torch.onnx.export(
                graph.eval(),
                (tensors,),
                dynamo=True,
                optimize=True,
                custom_translation_table=TRANSLATIONS,
                dynamic_shapes=(shapes,),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = format_error(error.__cause__ or error)
        raise InvalidInputError(f"Torch cannot turn this network into ONNX: {cause}") from error
    assert program is not None
    _name_values(program.model.graph, list(examples), output_names)
    ClearMetadataAndDocStringPass()(program.model)  # It holds stack traces, with absolute paths.
    model: onnx.ModelProto = program.model_proto
    for value in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        value.ClearField("metadata_props")
    del model.graph.value_info[:]
    return model


def _name_values(graph: onnx_ir.Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Name the inputs and outputs, and number the rest, since torch's "mean" could clash."""
    for index, value in enumerate(value for node in graph for value in node.outputs):
        value.name = f"/{index}"
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter's warnings about its own internals, which a user cannot act on."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
