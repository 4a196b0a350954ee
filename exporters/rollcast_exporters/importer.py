"""What a framework's module hands to the shared way to ONNX."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx
import torch
from torch import nn

from rollcast.errors import InvalidInputError, format_error
from rollcast.policy.distributions import (
    ActionDistribution,
    Categorical,
    Deterministic,
    Gaussian,
    parameter_width,
)
from rollcast.policy.manifest import Kind
from rollcast.policy.pipeline import Pipeline
from rollcast.policy.spaces import ActionSpace, Box, Discrete, MultiBinary
from rollcast_client.types import Array, Mode
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.nn.layers import Tensors
from rollcast_exporters.nn.networks import ActorCritic, QNetwork
from rollcast_exporters.preprocessing.spec import ObservationSetup

_DEFAULT_DISTRIBUTIONS: dict[str, ActionDistribution] = {
    "logits": Categorical(),
    "mean": Gaussian(),
    "action": Deterministic(),
}


@dataclass(frozen=True, kw_only=True)
class ImportedPolicy:
    kind: Kind = "policy"
    algorithm: str
    network: nn.Module
    """Called with the pipeline's outputs by name and the recurrent state, or None.

    It returns by name the parameters of `choice` (a deterministic policy's `action` or `scores`),
    and `value` and `next_state` if it has them. An optional mask is among its inputs.
    """
    observations: ObservationSetup
    action_space: ActionSpace
    choice: ActionDistribution
    default_mode: Mode
    state_size: int = 0
    takes_mask: bool = False
    mask_is_optional: bool = False
    predict: Callable[[dict[str, Array], Array | None, Array | None], Array] | None = None
    """The framework's own greedy actions for inputs, state and mask, where it is installed."""
    unchecked: tuple[str, ...] = ()
    """Outputs that no two runs can be expected to agree on."""
    finish: Callable[[onnx.ModelProto], onnx.ModelProto] = lambda model: model
    """A last change to the exported model."""


def dry_run(network: nn.Module, observations: ObservationSetup, state_size: int) -> Tensors:
    """The network's outputs for blank inputs, or an error if the two do not fit."""
    specs = Pipeline(observations.observation_space, observations.pipeline).outputs
    inputs = {name: torch.from_numpy(spec.example(2)) for name, spec in specs.items()}
    try:
        with torch.no_grad():
            return dict(network.eval()(inputs, torch.zeros(2, state_size) if state_size else None))
    except (RuntimeError, ValueError, IndexError) as error:
        shapes = ", ".join(f"{name} {list(spec.shape)}" for name, spec in specs.items())
        raise InvalidInputError(
            f"The network does not fit its setting, which gives it {shapes}. "
            f"Check --env and --set. ({format_error(error)})"
        ) from error


@dataclass(frozen=True)
class Importer:
    name: str
    """What --framework calls it."""
    detect: Callable[[Checkpoint], bool]
    read: Callable[[ExportContext], ImportedPolicy]


def build_policy(
    algorithm: str,
    network: ActorCritic | QNetwork,
    observations: ObservationSetup,
    *,
    mode: Mode,
    choice: ActionDistribution | None = None,
    action_space: ActionSpace | None = None,
) -> ImportedPolicy:
    """The action space is the checkpoint's, or else the environment's, or else the head's."""
    space = action_space or observations.env.action_space
    state_size, continuous = 0, False
    if isinstance(network, ActorCritic):
        state_size = network.cell.state_size if network.cell else 0
        continuous = network.output != "logits"
        network.bernoulli |= isinstance(space, MultiBinary)
        choice = choice or _DEFAULT_DISTRIBUTIONS[network.output]
    outputs = dry_run(network, observations, state_size)
    width = next(
        outputs[name].shape[1]
        for name in ("logits", "q_values", "mean", "action")
        if name in outputs
    )
    if space is None:
        pairs = isinstance(network, ActorCritic) and network.bernoulli
        space = (
            Box(shape=(width,))
            if continuous
            else MultiBinary(shape=(width // 2,))
            if pairs
            else Discrete(n=width)
        )
    if parameter_width(space) != width or isinstance(space, Box) != continuous:
        raise InvalidInputError(
            f"The network has {width} {'continuous' if continuous else 'discrete'} actions, but "
            f"{observations.env.recipe.id} takes {space}. Check --env."
        )
    return ImportedPolicy(
        algorithm=algorithm,
        network=network,
        observations=observations,
        action_space=space,
        choice=choice or Deterministic(),
        default_mode=mode,
        state_size=state_size,
    )
