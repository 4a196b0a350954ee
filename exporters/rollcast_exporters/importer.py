"""The interface of an importer, and the functions that build what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import torch
from torch import nn

from rollcast.errors import InvalidInputError, format_error
from rollcast.policy.distributions import (
    ActionDistribution,
    Categorical,
    Deterministic,
    EpsilonGreedy,
    Gaussian,
    parameter_width,
)
from rollcast.policy.manifest import Kind, Reference
from rollcast.policy.spaces import ActionSpace, Box, Discrete, MultiBinary, MultiDiscrete
from rollcast_client.types import Array, Mode
from rollcast_exporters.actions import parse_sizes
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import FRAMEWORK_DEFAULT, EnvNeededError, ExportContext
from rollcast_exporters.nn.layers import ACTIVATIONS, Activation, Tensors, activation_named
from rollcast_exporters.nn.networks import ActorCritic
from rollcast_exporters.preprocessing.spec import ObservationSetup

ACTION_OUTPUTS = ("logits", "q_values", "mean", "action")
"""The outputs that a network can choose its action by. The first that it has counts."""


@dataclass(frozen=True, kw_only=True)
class ImportedPolicy:
    """What an importer returns: a torch network, and all that the policy file says about it."""

    kind: Kind = "policy"
    algorithm: str
    network: nn.Module
    """The module, which takes the pipeline's outputs by name, and the recurrent state or None.

    It returns by name the parameters of `choice` (a deterministic policy's `action` or `scores`),
    and `value` and `next_state` if it has them. An optional mask is among its inputs.
    A recurrent network has a `state_size`.
    """
    observations: ObservationSetup
    action_space: ActionSpace
    choice: ActionDistribution
    default_mode: Mode

    takes_mask: bool = False
    mask_is_optional: bool = False
    masked_branches: MultiDiscrete | None = None
    predict: Callable[[dict[str, Array], Array | None, Array | None], Array] | None = None
    """The framework's own greedy actions for inputs, state and mask, where it is installed."""
    compared_with: Reference = "reconstruction"
    """What the export is checked against. A `predict` or a wrapped ONNX graph overrides it."""
    unchecked: tuple[str, ...] = ()
    """Outputs that no two runs can be expected to agree on."""
    finish: Callable[[onnx.ModelProto], onnx.ModelProto] = lambda model: model
    """A last change to the exported model."""

    @property
    def state_size(self) -> int:
        return _state_size(self.network)


@dataclass(frozen=True)
class Importer:
    """How one framework's checkpoints are found, recognised and read."""

    name: str
    """What --framework calls it."""
    detect: Callable[[Checkpoint], bool]
    read: Callable[[ExportContext], ImportedPolicy]
    claim_folder: Callable[[Path, list[Path]], Path | None] = lambda folder, checkpoints: None
    """For a folder of one of its runs, returns the final checkpoint or the subfolder that has it.

    It is also given the folder's files that are named like checkpoints.
    """
    checkpoint_files: tuple[str, ...] = ()
    """Regular expressions for its checkpoints' names, where they have no common suffix."""
    side_files: tuple[str, ...] = ()
    """Regular expressions for the names of its other files."""
    subfolders: tuple[str, ...] = ()
    """Where in a run's folder it saves checkpoints during training."""
    accepts: Callable[[Checkpoint], bool] = lambda checkpoint: False
    """Whether it reads, when --framework names it, a file that `detect` cannot be sure of."""
    runs_code: bool = False
    """Whether `read` runs the checkpoint's TorchScript, which the user must allow."""


def build_policy(
    algorithm: str,
    network: nn.Module,
    observations: ObservationSetup,
    *,
    mode: Mode,
    choice: ActionDistribution | None = None,
    action_space: ActionSpace | None = None,
) -> ImportedPolicy:
    """Put a policy together. An omitted `choice` or `action_space` is inferred from the outputs."""
    space = action_space or observations.env.action_space
    is_bernoulli = False
    if isinstance(network, ActorCritic):
        is_bernoulli = network.bernoulli = network.bernoulli or isinstance(space, MultiBinary)
    outputs = dry_run(network, observations)
    name = next((name for name in ACTION_OUTPUTS if name in outputs), None)
    if name is None:
        raise InvalidInputError(
            f"The network gives {list(outputs)}, and needs one of {list(ACTION_OUTPUTS)}."
        )
    width, continuous = outputs[name][0].numel(), name in ("mean", "action")
    if space is None and not outputs[name].is_floating_point():
        raise EnvNeededError("The network's action is an index. Give --env, or --set actions=N.")
    if space is None and is_bernoulli:
        space = MultiBinary(shape=(width // 2,))
    space = space or (Box(shape=(width,)) if continuous else Discrete(n=width))
    # Any other network's `action` is final, and may be an index.
    is_final = name == "action" and not isinstance(network, ActorCritic)
    if not is_final and (parameter_width(space) != width or isinstance(space, Box) != continuous):
        raise InvalidInputError(
            f"The network has {width} {'continuous' if continuous else 'discrete'} actions, but "
            f"{observations.env.recipe.id or 'the game'} takes {space}. Check --env."
        )
    usual: dict[str, ActionDistribution] = {
        "logits": Categorical(),
        "q_values": EpsilonGreedy(epsilon=0),
    }
    if "log_std" in outputs:
        usual["mean"] = Gaussian()
    return ImportedPolicy(
        algorithm=algorithm,
        network=network,
        observations=observations,
        action_space=space,
        choice=choice or usual.get(name, Deterministic()),
        default_mode=mode,
    )


def build_custom_policy(
    algorithm: str,
    network: nn.Module,
    observations: ObservationSetup,
    context: ExportContext,
    action_space: ActionSpace | None = None,
) -> ImportedPolicy:
    """`build_policy` for a network of no known framework, where settings replace its defaults."""
    if sizes := context.setting("actions", ""):
        action_space = parse_sizes(sizes)
    policy = build_policy(
        algorithm, network, observations, mode="greedy", action_space=action_space
    )
    match policy.choice:
        case EpsilonGreedy():
            return replace(policy, choice=epsilon_greedy(context))
        case Gaussian():
            squashed = context.assume("squashed", False, "nothing says that tanh follows")
            return replace(policy, choice=Gaussian(squashed=squashed))
    return policy


def epsilon_greedy(context: ExportContext) -> EpsilonGreedy:
    """The sampling rule of a Q-network that explores only if the user sets `epsilon`."""
    return EpsilonGreedy(epsilon=context.setting("epsilon", 0.0))


def assumed_activation(context: ExportContext, default: str) -> Activation:
    """The activation that the user set, or else `default`, which is recorded as assumed."""
    return activation_named(context.assume("activation", default, FRAMEWORK_DEFAULT), ACTIVATIONS)


def dry_run(network: nn.Module, observations: ObservationSetup) -> Tensors:
    """The network's outputs for inputs of zeros, or an error if it does not fit its pipeline."""
    specs = observations.input_specs()
    inputs = {name: torch.from_numpy(spec.example(2)) for name, spec in specs.items()}
    state = torch.zeros(2, size) if (size := _state_size(network)) else None
    try:
        with torch.no_grad():
            return dict(network.eval()(inputs, state))
    except (RuntimeError, ValueError, IndexError) as error:
        shapes = ", ".join(f"{name} {list(spec.shape)}" for name, spec in specs.items())
        raise InvalidInputError(
            f"The network does not fit its observation pipeline, which gives it {shapes}. "
            f"Check --env and --set. ({format_error(error)})"
        ) from error


def _state_size(network: nn.Module) -> int:
    return getattr(network, "state_size", 0)
