"""A network of no known framework, whose outputs' names say how it chooses."""

from torch import nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import (
    ActionDistribution,
    Categorical,
    Deterministic,
    EpsilonGreedy,
    Gaussian,
    parameter_width,
)
from rollcast.policy.spaces import ActionSpace, Box, Discrete, MultiDiscrete
from rollcast_exporters.context import ExportContext
from rollcast_exporters.importer import ImportedPolicy, dry_run
from rollcast_exporters.preprocessing.spec import ObservationSetup

ACTION_OUTPUTS = ("logits", "q_values", "mean", "action")


def build_from_outputs(
    algorithm: str,
    network: nn.Module,
    observations: ObservationSetup,
    actions: ActionSpace | None,
    state_size: int,
    context: ExportContext,
) -> ImportedPolicy:
    outputs = dry_run(network, observations, state_size)
    name = next((name for name in ACTION_OUTPUTS if name in outputs), None)
    if name is None:
        raise InvalidInputError(
            f"The network gives {list(outputs)}, and needs one of {list(ACTION_OUTPUTS)}."
        )
    width = outputs[name][0].numel()
    is_index = not outputs[name].is_floating_point()
    if sizes := context.setting("actions", ""):
        nvec = tuple(int(size) for size in sizes.split(","))
        actions = Discrete(n=nvec[0]) if len(nvec) == 1 else MultiDiscrete(nvec=nvec)
    if actions is None and is_index:
        raise InvalidInputError("The network's action is an index. Give --env, or --set actions=N.")
    if actions is None:
        actions = Box(shape=(width,)) if name in ("mean", "action") else Discrete(n=width)
    if name != "action" and parameter_width(actions) != width:
        raise InvalidInputError(f"The network gives {width} {name}, which do not fit {actions}.")
    choice: ActionDistribution = Categorical() if name == "logits" else Deterministic()
    if name == "q_values":
        choice = EpsilonGreedy(epsilon=context.setting("epsilon", 0.0))
    elif name == "mean" and "log_std" in outputs:
        choice = Gaussian(
            squashed=context.assume("squashed", False, "nothing says that tanh follows")
        )
    return ImportedPolicy(
        algorithm=algorithm,
        network=network,
        observations=observations,
        action_space=actions,
        choice=choice,
        default_mode="greedy",
        state_size=state_size,
    )
