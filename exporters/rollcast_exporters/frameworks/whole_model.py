"""A policy from a model that was saved whole, where only the meaning of its outputs is unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from torch import Tensor, nn

from rollcast.errors import InvalidInputError
from rollcast.policy.spaces import ActionSpace, Box, Discrete, MultiBinary
from rollcast_client.types import OBSERVATION
from rollcast_exporters.actions import action_range, is_bounded, is_unit, space_without_env
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic import pixel_scaling
from rollcast_exporters.importer import ImportedPolicy, build_policy, epsilon_greedy
from rollcast_exporters.nn.layers import Lambda, Tensors, bernoulli_as_pairs, stretch
from rollcast_exporters.preprocessing.spec import ObservationSetup

_MIN_PROBABILITY = 1e-30  # The least probability, so that every logit is finite.


@dataclass(frozen=True, kw_only=True)
class Head:
    """What is known about the output that the action is chosen from."""

    width: int
    activation: str = "linear"
    """Its last function, such as softmax or tanh."""
    is_index: bool = False
    is_scaled: bool = False
    """Whether the model multiplies it last, which gives the environment's units."""
    has_unknown_scale: bool = False
    """Whether code that was not run multiplies it last."""
    has_spread: bool = False
    """Whether the model also gives what may be a standard deviation."""
    has_value: bool = False


class Network(nn.Module):
    """A model whose action output and optional value are given Rollcast's names."""

    def __init__(self, model: nn.Module, role: str, last: nn.Module) -> None:
        super().__init__()
        self.model, self.role, self.last = model, role, last

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        head, *value = self.model(inputs[OBSERVATION].float())
        outputs = {self.role: self.last(head.reshape(head.shape[0], -1))}
        if value or self.role == "q_values":
            outputs["value"] = value[0] if value else outputs["q_values"].amax(1)
        return outputs


def whole_model_policy(
    context: ExportContext,
    algorithm: str,
    model: nn.Module,
    head: Head,
    observations: ObservationSetup,
) -> ImportedPolicy:
    """The policy of a model that returns a list: the deciding output, and its value if any."""
    space = observations.env.action_space or _space_without_env(context, head)
    role, choice = "action", None
    last: nn.Module
    if head.is_index:
        if isinstance(space, Box):
            raise InvalidInputError(f"The model gives an index, but the game takes {space}.")
        last = nn.Identity()
    elif isinstance(space, Box):
        last = _continuous(context, head, space)
    else:
        role, last = _discrete(context, head, space)
    if role == "q_values":
        choice = epsilon_greedy(context)
    network = Network(model, role, last)
    return build_policy(
        algorithm, network, observations, mode="greedy", choice=choice, action_space=space
    )


def output_number(context: ExportContext, key: str, names: Sequence[str], usual: str) -> int | None:
    """The position of the output that the setting `key` names, if it names one."""
    choices = [*names, "none"] if key == "value_output" else names
    reason = f"the model does not say what its outputs {', '.join(names)} are"
    name = context.assume(key, usual, reason, choices=choices) if len(names) > 1 else usual
    return names.index(name) if name in names else None


def with_pixel_scale(
    context: ExportContext, model: nn.Module, observations: ObservationSetup
) -> nn.Module:
    """The model, after a division if it takes bytes: pixels, or a console's memory."""
    if observations.input_specs()[OBSERVATION].dtype != np.uint8:
        return model
    return nn.Sequential(pixel_scaling(context), model)


def _space_without_env(context: ExportContext, head: Head) -> ActionSpace:
    default: ActionSpace | None = None
    if head.activation.endswith("softmax"):
        default = Discrete(n=head.width)
    elif head.activation == "tanh" or head.is_scaled or head.has_spread:
        default = Box(shape=(head.width,))
    return space_without_env(context, head.width, None if head.is_index else default)


def _discrete(context: ExportContext, head: Head, space: ActionSpace) -> tuple[str, nn.Module]:
    is_binary = isinstance(space, MultiBinary) or (space == Discrete(n=2) and head.width == 1)
    if is_binary and head.activation == "sigmoid":
        if isinstance(space, Discrete):
            context.note("The model's one output is taken to be the probability of action 1.")
        return "logits", Lambda(lambda p: bernoulli_as_pairs(_log(p) - _log(1 - p)))
    if head.activation.endswith("softmax"):
        return "logits", Lambda(_log) if head.activation == "softmax" else nn.Identity()
    usual = "q_values" if isinstance(space, Discrete) and not head.has_value else "logits"
    reason = "the model does not say; the greedy action is the same either way"
    return context.assume("output", usual, reason, choices=("logits", "q_values")), nn.Identity()


def _continuous(context: ExportContext, head: Head, space: Box) -> nn.Module:
    if head.width != prod(space.shape) or head.activation.endswith("softmax"):
        raise InvalidInputError(
            f"The model has {head.width} {head.activation} outputs, but the game takes {space}. "
            "Check --env."
        )
    squashes, reason = ("none", "tanh"), "the model does not record what follows it"
    squash = context.setting("squash", "none", choices=squashes)
    if head.activation == "linear" and head.has_spread and not head.is_scaled:
        squash = context.choose("squash", squashes, reason)
    is_squashed = squash == "tanh" or (head.activation == "tanh" and not head.is_scaled)
    scale = context.setting("action_scale", "" if head.has_unknown_scale else "1")
    if is_squashed and is_bounded(space):
        scale = context.choose("action_scale", ["1"] if is_unit(space) else ["bounds", "1"], reason)
    last = nn.Tanh() if squash == "tanh" else nn.Identity()
    return nn.Sequential(last, stretch(*action_range(scale, space)))


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=_MIN_PROBABILITY).log()
