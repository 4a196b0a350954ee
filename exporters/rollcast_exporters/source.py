"""What a framework's module hands to the shared way to ONNX."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx
import torch
from torch import Tensor, nn

from rollcast.errors import InvalidInputError, format_error
from rollcast.policy.distributions import ActionDistribution
from rollcast.policy.manifest import Kind
from rollcast.policy.pipeline import Pipeline
from rollcast.policy.spaces import ActionSpace
from rollcast_client.types import Array, Mode
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import Context
from rollcast_exporters.surroundings import Surroundings

Tensors = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Source:
    kind: Kind = "policy"
    algorithm: str
    network: nn.Module
    """Called with the pipeline's outputs by name and the recurrent state, or None.

    It returns by name the parameters of `choice` (a deterministic policy's `action` or `scores`),
    and `value` and `next_state` if it has them. An optional mask is among its inputs.
    """
    surroundings: Surroundings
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


def rehearse(network: nn.Module, surroundings: Surroundings, state_size: int) -> Tensors:
    """The network's outputs for blank inputs, or an error if the two do not fit."""
    specs = Pipeline(surroundings.observation_space, surroundings.pipeline).outputs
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
class Framework:
    name: str
    """What --framework calls it."""
    recognises: Callable[[Checkpoint], bool]
    read: Callable[[Context], Source]
