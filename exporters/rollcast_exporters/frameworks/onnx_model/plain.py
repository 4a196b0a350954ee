"""A graph whose inputs and outputs are matched to their roles by name."""

from collections.abc import Mapping
from dataclasses import replace

import onnx
import torch
from torch import Tensor, nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import GraphSampled
from rollcast.policy.file import METADATA_KEY
from rollcast.policy.pipeline import InputPipeline
from rollcast.policy.recipe import Recipe
from rollcast.policy.session import NEXT_STATE
from rollcast.policy.spaces import Box, Dict, Space
from rollcast_client.types import OBSERVATION
from rollcast_exporters.context import Context
from rollcast_exporters.frameworks.named_outputs import DECIDING_OUTPUTS, source_by_outputs
from rollcast_exporters.frameworks.onnx_model.foreign import (
    ForeignGraph,
    Port,
    input_ports,
    is_random,
)
from rollcast_exporters.scene import guess_env_id, is_atari, set_scene
from rollcast_exporters.source import Source, Tensors
from rollcast_exporters.surroundings import Surroundings, image_surroundings, vector_surroundings

SEEDS_DO_NOT_CONTROL = "The graph samples inside itself, so seeds do not control its samples."

_ROLES = (*DECIDING_OUTPUTS, "log_std", "value")


class Network(nn.Module):
    def __init__(
        self,
        model: onnx.ModelProto,
        inputs: Mapping[str, str],
        roles: Mapping[str, str],
        states: Mapping[str, str],
    ) -> None:
        """`inputs` and `roles` map our names to its own; `states`, its inputs to its outputs."""
        super().__init__()
        self.graph = ForeignGraph(model, [*roles.values(), *states.values()])
        self.inputs, self.roles, self.states = inputs, roles, states
        self.state_sizes = [self.graph.ports[name].size for name in states]

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        given = {self.inputs[name]: tensor for name, tensor in inputs.items()}
        if state is not None:
            given |= zip(self.states, state.split(self.state_sizes, 1), strict=True)
        results = self.graph(given)
        outputs = {role: results[name] for role, name in self.roles.items()}
        if self.states:
            outputs[NEXT_STATE] = torch.cat([results[name] for name in self.states.values()], 1)
        return {k: v.float() if v.is_floating_point() else v for k, v in outputs.items()}


def read_godot(context: Context) -> Source:
    """Its state input is only ever passed through."""
    return read(context, unused=("state_ins", "state_outs"))


def read(context: Context, unused: tuple[str, ...] = ()) -> Source:
    model: onnx.ModelProto = context.checkpoint.content
    if any(entry.key == METADATA_KEY for entry in model.metadata_props):
        raise InvalidInputError(f"{context.checkpoint} is a Rollcast policy file already.")
    pairs = (pair.partition(":") for pair in context.setting("state", "").split(",") if pair)
    states = {given: returned for given, _, returned in pairs}
    ports = input_ports(model)
    if unknown := states.keys() - ports.keys():
        raise InvalidInputError(f"The graph has no input {min(unknown)!r}. It has: {list(ports)}.")
    observed = {name: port for name, port in ports.items() if name not in (*states, *unused)}
    surroundings = _surroundings(observed, context)
    spare = [
        each.name for each in model.graph.output if each.name not in (*states.values(), *unused)
    ]
    roles = _roles(spare, surroundings, context)
    inputs = dict(zip((declared.name for declared in surroundings.pipeline), observed, strict=True))
    network = Network(model, inputs, roles, states)
    source = source_by_outputs(
        model.producer_name or "unknown",
        network,
        surroundings,
        surroundings.scene.action_space,
        sum(network.state_sizes),
        context,
    )
    if random := [role for role, name in roles.items() if is_random(model, name)]:
        context.note(SEEDS_DO_NOT_CONTROL)
        source = replace(source, choice=GraphSampled(), unchecked=(*random, "action"))
    return replace(source, finish=network.graph.splice)


def _roles(outputs: list[str], surroundings: Surroundings, context: Context) -> dict[str, str]:
    roles = {role: context.setting(role, role if role in outputs else "") for role in _ROLES}
    if not any(roles[role] for role in DECIDING_OUTPUTS):
        unnamed = [name for name in outputs if name not in roles.values()]
        if len(unnamed) != 1:
            raise InvalidInputError(
                f"Say which of the graph's outputs {outputs} decides: --set action=NAME, or "
                "logits, q_values or mean."
            )
        declared = next(
            each for each in context.checkpoint.content.graph.output if each.name == unnamed[0]
        )
        is_float = (
            onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type).kind == "f"
        )
        discrete = (
            not isinstance(surroundings.scene.action_space, Box | None)
            or "actions" in context.overrides
        )
        usual = "logits" if is_float and discrete else "action"
        reason = f"the graph does not say what {unnamed[0]!r} is"
        roles[context.assume("output", usual, reason, choices=DECIDING_OUTPUTS)] = unnamed[0]
    return {role: name for role, name in roles.items() if name}


def _surroundings(observed: Mapping[str, Port], context: Context) -> Surroundings:
    trained_on = guess_env_id(context)
    if len(observed) > 1:
        space: Space = Dict(spaces={name: port.space for name, port in observed.items()})
        pipeline = tuple(InputPipeline(name=name, keys=(name,)) for name in observed)
        return Surroundings(set_scene(context, Recipe(id=trained_on)), space, pipeline)
    (port,) = observed.values()
    shape = port.space.shape
    if len(shape) == 1 and port.space.dtype.startswith("float"):
        return vector_surroundings(context, width=shape[0])
    if shape[1:2] == (84,) and is_atari(context, trained_on):
        first = shape[0] != 84
        return image_surroundings(
            context, channels=shape[0 if first else 2], layout="first" if first else "last"
        )
    return Surroundings(
        set_scene(context, Recipe(id=trained_on)), port.space, (InputPipeline(name=OBSERVATION),)
    )
