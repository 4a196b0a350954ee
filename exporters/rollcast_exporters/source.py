"""What a framework's module hands to the shared way to ONNX."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from rollcast.agents import Array, Mode
from rollcast.policy.choice import Choice
from rollcast.policy.pipeline import Input
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import ActionSpace, Space
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import Context

Tensors = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Source:
    algorithm: str
    network: nn.Module
    """Called with the pipeline's outputs by name and the recurrent state, or None.

    It returns by name the parameters of `choice` (a deterministic policy's `action` or `scores`),
    and `value` and `next_state` if it has them.
    """
    observation_space: Space
    action_space: ActionSpace
    action_names: tuple[str, ...] | None = None
    recipe: Recipe
    pipeline: tuple[Input, ...]
    choice: Choice
    default_mode: Mode
    state_size: int = 0
    takes_mask: bool = False
    predict: Callable[[dict[str, Array], Array | None, Array | None], Array] | None = None
    """The framework's own greedy actions for inputs, state and mask, where it is installed."""


@dataclass(frozen=True)
class Framework:
    name: str
    """What --framework calls it."""
    recognises: Callable[[Checkpoint], bool]
    read: Callable[[Context], Source]
