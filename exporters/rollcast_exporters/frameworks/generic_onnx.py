"""Godot's ONNX files, and any other whose inputs and outputs are matched to roles by name."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import prod

import onnx
import torch
from torch import Tensor, nn

from rollcast.envs.backends.atari import AtariBackend
from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import GraphSampled
from rollcast.policy.file import METADATA_KEY
from rollcast.policy.session import NEXT_STATE
from rollcast.policy.spaces import ActionSpace, Box, Dict
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.importer import (
    ACTION_OUTPUTS,
    ImportedPolicy,
    Importer,
    build_custom_policy,
)
from rollcast_exporters.nn.layers import Tensors
from rollcast_exporters.onnx.wrap import InputSpec, WrappedOnnx, input_specs, is_random
from rollcast_exporters.preprocessing.env import backend_of, guess_env_id
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ImageInput, TrainingSetup, VectorInput

UNSEEDED_NOTE = "The graph samples inside itself, so seeds do not control its samples."

_ROLES = (*ACTION_OUTPUTS, "log_std", "value")
_GODOT_STATE = {"state_ins", "state_outs"}
_DIRECTION = re.compile(
    r"^(in|out|input|output|prev|next|new)_|_(in|out|input|output|prev|next|new)(?=_|$)"
    r"|(?<=^[hc])_?[0n]$"
)
_MEMORY = re.compile(r"^[hc]x?$|hidden|cell|state|mem|rnn|lstm|gru|recurrent")


class Network(nn.Module):
    """An ONNX graph behind Rollcast's names for inputs, outputs and state."""

    def __init__(
        self,
        model: onnx.ModelProto,
        inputs: Mapping[str, str],
        roles: Mapping[str, str],
        states: Mapping[str, str],
    ) -> None:
        """`inputs` and `roles` map our names to its own; `states`, its inputs to its outputs."""
        super().__init__()
        self.graph = WrappedOnnx(model, [*roles.values(), *states.values()])
        self.inputs, self.roles, self.states = inputs, roles, states
        self.state_sizes = [self.graph.inputs[name].size for name in states]
        self.state_size = sum(self.state_sizes)

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        given = {self.inputs[name]: tensor for name, tensor in inputs.items()}
        if state is not None:
            given |= zip(self.states, state.split(self.state_sizes, 1), strict=True)
        results = self.graph(given)
        outputs = {role: results[name] for role, name in self.roles.items()}
        if self.states:
            outputs[NEXT_STATE] = torch.cat([results[name] for name in self.states.values()], 1)
        return {k: v.float() if v.is_floating_point() else v for k, v in outputs.items()}


def _read(context: ExportContext, unused: Collection[str] = ()) -> ImportedPolicy:
    model: onnx.ModelProto = context.checkpoint.content
    if any(entry.key == METADATA_KEY for entry in model.metadata_props):
        raise InvalidInputError(f"{context.checkpoint} is a Rollcast policy file already.")
    specs = input_specs(model)
    if named := _state_by_name(model, [name for name in specs if name not in unused]):
        context.assume("state", named, "these inputs and outputs are named like memory")
    pairs = (pair.partition(":") for pair in context.setting("state", named).split(",") if pair)
    states = {given: returned for given, _, returned in pairs}
    if unknown := states.keys() - specs.keys():
        raise InvalidInputError(f"The graph has no input {min(unknown)!r}. It has: {list(specs)}.")
    observed = {name: spec for name, spec in specs.items() if name not in (*states, *unused)}
    observations = infer_preprocessing(context, _training_setup(observed, context))
    taken = (*states.values(), *unused)
    spare = {each.name: each for each in model.graph.output if each.name not in taken}
    roles = _roles(spare, observations.env.action_space, context)
    left_over = [name for name in spare if name not in roles.values()]
    if len(observed) > 1 and left_over:
        context.note(
            f"The inputs {list(observed)} are taken for observations, and the outputs "
            f"{left_over} are left out. For memory, --set state=IN:OUT."
        )
    inputs = dict(zip((declared.name for declared in observations.pipeline), observed, strict=True))
    network = Network(model, inputs, roles, states)
    imported = build_custom_policy(model.producer_name or "unknown", network, observations, context)
    if random := [role for role, name in roles.items() if is_random(model, name)]:
        context.note(UNSEEDED_NOTE)
        imported = replace(imported, choice=GraphSampled(), unchecked=(*random, "action"))
    return replace(imported, finish=network.graph.splice)


def _read_godot(context: ExportContext) -> ImportedPolicy:
    imported = _read(context, unused=_GODOT_STATE)  # Its state is only ever passed through.
    space = imported.action_space
    if not isinstance(space, Box) or (space.low, space.high) != (None, None):
        return imported
    reason = (
        "Godot RL's plugin clamps continuous actions to ±1; for discrete ones, set output=logits"
    )
    if not context.assume("clamp", True, reason):
        return imported
    return replace(imported, action_space=space.model_copy(update={"low": -1.0, "high": 1.0}))


def _state_by_name(model: onnx.ModelProto, inputs: Sequence[str]) -> str:
    """The `IN:OUT` pairs whose names differ only as h_in and h_out do, or h0 and hn."""
    pairs, specs = [], input_specs(model)
    for name in inputs:
        stem = _DIRECTION.sub("", name.lower())
        matching = [
            each.name
            for each in model.graph.output
            if _DIRECTION.sub("", each.name.lower()) == stem and _may_update(each, specs[name])
        ]
        if _MEMORY.search(stem) and len(matching) == 1:
            pairs.append(f"{name}:{matching[0]}")
    return ",".join(pairs) if len(pairs) < len(inputs) else ""


def _may_update(output: onnx.ValueInfoProto, given: InputSpec) -> bool:
    """Whether an output's fixed sizes allow it to be the next value of an input."""
    return given.size % prod(axis.dim_value or 1 for axis in output.type.tensor_type.shape.dim) == 0


def _roles(
    outputs: Mapping[str, onnx.ValueInfoProto], actions: ActionSpace | None, context: ExportContext
) -> dict[str, str]:
    roles = {role: context.setting(role, role if role in outputs else "") for role in _ROLES}
    if not any(roles[role] for role in ACTION_OUTPUTS):
        unnamed = [name for name in outputs if name not in roles.values()]
        if len(unnamed) != 1:
            raise InvalidInputError(
                f"Say which of the graph's outputs {list(outputs)} gives the action: "
                "--set action=NAME, or logits, q_values or mean."
            )
        element_type = outputs[unnamed[0]].type.tensor_type.elem_type
        is_float = onnx.helper.tensor_dtype_to_np_dtype(element_type).kind == "f"
        discrete = not isinstance(actions, Box | None) or "actions" in context.overrides
        usual = "logits" if is_float and discrete else "action"
        reason = f"the graph does not say what {unnamed[0]!r} is"
        roles[context.assume("output", usual, reason, choices=ACTION_OUTPUTS)] = unnamed[0]
    return {role: name for role, name in roles.items() if name}


def _training_setup(observed: Mapping[str, InputSpec], context: ExportContext) -> TrainingSetup:
    if len(observed) > 1:
        spaces = Dict(spaces={name: spec.space for name, spec in observed.items()})
        return TrainingSetup(spaces, observation_space=spaces)
    (space,) = (spec.space for spec in observed.values())
    shape = space.shape
    # Further axes of size 1, such as a sequence's, only wrap the environment's vector.
    if (
        shape
        and prod(shape) == shape[-1]
        and (len(shape) == 1 or context.has_env)
        and space.dtype.startswith("float")
    ):
        return TrainingSetup(VectorInput(shape[-1]))
    if shape[1:2] == (84,) and isinstance(backend_of(context, guess_env_id(context)), AtariBackend):
        image = ImageInput(shape[2], "last") if shape[0] == 84 else ImageInput(shape[0], "first")
        return TrainingSetup(image)
    return TrainingSetup(space, observation_space=space)


def tensor_names(checkpoint: Checkpoint) -> set[str]:
    """The names of an ONNX file's inputs and outputs; none for any other checkpoint."""
    model = checkpoint.content
    if not isinstance(model, onnx.ModelProto):
        return set()
    return {value.name for value in (*model.graph.input, *model.graph.output)}


GODOT = Importer("godot", lambda each: tensor_names(each) >= _GODOT_STATE, _read_godot)
IMPORTER = Importer("onnx", lambda each: bool(tensor_names(each)), _read)
