"""Unity ML-Agents, as its releases since 2021 export."""

import onnx
import torch
from torch import Tensor, nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import ActionDistribution, Categorical, GraphSampled
from rollcast.policy.session import MASK, NEXT_STATE
from rollcast.policy.spaces import Box, Dict, MultiDiscrete
from rollcast_exporters.actions import discrete_space
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic_onnx import UNSEEDED_NOTE, tensor_names
from rollcast_exporters.importer import ImportedPolicy, Importer
from rollcast_exporters.nn.layers import Tensors
from rollcast_exporters.onnx.wrap import WrappedOnnx, input_specs, is_random
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import TrainingSetup

_MASKS, _MEMORY_IN, _MEMORY_OUT = "action_masks", "recurrent_in", "recurrent_out"
_SAMPLED = ("continuous_actions", "discrete_actions")


class Network(nn.Module):
    """An ML-Agents graph behind Rollcast's names for outputs, mask and state."""

    def __init__(self, model: onnx.ModelProto, roles: dict[str, list[str]]) -> None:
        """Each of our outputs is the graph's values that `roles` lists, side by side."""
        super().__init__()
        self.graph = WrappedOnnx(model, [name for names in roles.values() for name in names])
        self.roles = roles
        self.state_size = self.graph.inputs[_MEMORY_IN].size if NEXT_STATE in roles else 0

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        given = inputs | ({} if state is None else {_MEMORY_IN: state})
        if masks := self.graph.inputs.get(_MASKS):
            count = next(iter(inputs.values())).shape[0]
            given[_MASKS] = inputs[MASK] if MASK in inputs else torch.ones(count, masks.size)
        results = self.graph(given)
        outputs = {
            role: torch.cat([results[name].float() for name in names], 1)
            for role, names in self.roles.items()
        }
        if "logits" in outputs:  # They are logarithms, of probabilities that may be zero.
            outputs["logits"] = outputs["logits"].clamp(min=-80)
        return outputs


def _read(context: ExportContext) -> ImportedPolicy:
    model: onnx.ModelProto = context.checkpoint.content
    declared, specs = {each.name for each in model.graph.output}, input_specs(model)
    sampled = [name for name in _SAMPLED if name in declared]
    if not sampled:
        raise InvalidInputError(
            f"{context.checkpoint} is from a release of ML-Agents before 12. Export it again."
        )
    branches = [node.input[0] for node in model.graph.node if node.op_type == "Multinomial"]
    only_discrete = sampled == ["discrete_actions"] and bool(branches)
    greedy = [f"deterministic_{name}" for name in sampled]
    if only_discrete:
        roles = {"logits": branches}
    elif declared >= set(greedy):
        roles = {"action": greedy, "sampled_action": sampled}
    else:
        roles = {"action": sampled}
    has_memory = _MEMORY_IN in specs and specs[_MEMORY_IN].size > 0
    network = Network(model, roles | ({NEXT_STATE: [_MEMORY_OUT]} if has_memory else {}))

    names = [name for name in specs if name not in (_MASKS, _MEMORY_IN)]
    observed = Dict(spaces={name: specs[name].space for name in names})
    setup = TrainingSetup(observed, observation_space=observed, guess_env=False)
    observations = infer_preprocessing(context, setup)

    sizes = tuple(map(WrappedOnnx(model, branches).width, branches)) if branches else ()
    choice: ActionDistribution
    if only_discrete:
        context.note(
            "The graph's own sampling, which seeds do not control, is replaced by Rollcast's."
        )
        space, choice = discrete_space(sizes), Categorical()
    else:
        context.note(UNSEEDED_NOTE)
        space, choice = Box(shape=(sum(map(network.graph.width, roles["action"])),)), GraphSampled()
    return ImportedPolicy(
        algorithm="ML-Agents",
        network=network,
        observations=observations,
        action_space=space,
        choice=choice,
        default_mode="sample",
        takes_mask=bool(branches),
        mask_is_optional=bool(branches),
        masked_branches=MultiDiscrete(nvec=sizes) if branches and not only_discrete else None,
        unchecked=tuple(role for role, names in roles.items() if is_random(model, names[0])),
        finish=network.graph.splice,
    )


IMPORTER = Importer(
    "unity", lambda each: {"version_number", "memory_size"} <= tensor_names(each), _read
)
