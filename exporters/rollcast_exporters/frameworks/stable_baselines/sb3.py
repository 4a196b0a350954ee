"""Stable-Baselines3 and sb3-contrib, whose policies the library's own classes rebuild."""

import re
import warnings
from importlib import import_module
from typing import Any

import torch
from sb3_contrib.ars.policies import ARSPolicy
from stable_baselines3.common import torch_layers
from stable_baselines3.common.policies import BasePolicy

from rollcast.envs.spaces import to_gymnasium
from rollcast.errors import InvalidInputError
from rollcast_client.types import Array
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.placeholder import origin_of
from rollcast_exporters.frameworks.stable_baselines.saved import SavedModel
from rollcast_exporters.frameworks.stable_baselines.sb3_networks import SUPPORTED, network_for
from rollcast_exporters.frameworks.stable_baselines.zoo import read_zoo_setup
from rollcast_exporters.importer import ImportedPolicy
from rollcast_exporters.nn.layers import Weights, sequential_layers, state_dict
from rollcast_exporters.preprocessing.infer import infer_preprocessing

_POLICY_MODULES = re.compile(
    r"stable_baselines3\.(common|a2c|ppo|dqn|sac|td3)\.policies"
    r"|sb3_contrib\.(ars|qrdqn|tqc|common\.maskable|common\.recurrent)\.policies"
)
_TRAINING_ARGUMENTS = (
    "optimizer_class",
    "optimizer_kwargs",
    "device",
    "sde_net_arch",
    "ortho_init",
)


def read(context: ExportContext) -> ImportedPolicy:
    """Import a saved model, with its run's side files."""
    saved = SavedModel(context.checkpoint)
    algorithm, network = network_for(_rebuild_policy(saved, context), saved)
    setup = read_zoo_setup(
        context, saved.observation_space, used_vec_normalize=saved.used_vec_normalize()
    )
    observations = infer_preprocessing(context, setup)
    return ImportedPolicy(
        algorithm=algorithm,
        network=network,
        observations=observations,
        action_space=saved.action_space,
        choice=network.choice,
        # As the zoo plays: a greedy Atari agent can loop for ever.
        default_mode="sample" if observations.env.recipe.atari else "greedy",
        takes_mask=network.takes_mask,
        predict=network.predict,
    )


def _rebuild_policy(saved: SavedModel, context: ExportContext) -> BasePolicy:
    origin = origin_of(saved.get("policy_class"))
    policy_class = _policy_class(origin, context)
    weights = _modernised(saved.weights)
    arguments = {
        name: _with_classes(value, context)
        for name, value in saved.get("policy_kwargs", {}).items()
        if name not in _TRAINING_ARGUMENTS
    }
    if not issubclass(policy_class, ARSPolicy):
        arguments["lr_schedule"] = lambda progress: 0.0
        if _POLICY_MODULES.fullmatch(origin.rpartition(".")[0]):
            arguments["net_arch"] = _layer_sizes(weights)
        if saved.get("use_sde"):
            arguments["use_sde"] = True
    with warnings.catch_warnings(action="ignore"):
        spaces = to_gymnasium(saved.observation_space), to_gymnasium(saved.action_space)
        policy = policy_class(*spaces, **arguments)
    _load(policy, weights, context)
    policy.set_training_mode(False)
    return policy.requires_grad_(False)


def _policy_class(origin: str, context: ExportContext) -> type[BasePolicy]:
    module, _, name = origin.rpartition(".")
    if _POLICY_MODULES.fullmatch(module):
        found = getattr(import_module(module), name, None)
    elif module.partition(".")[0] in ("stable_baselines3", "sb3_contrib", "sbx"):
        found = None
    else:
        found = context.own_class(origin)
    if not (isinstance(found, type) and issubclass(found, BasePolicy)):
        raise InvalidInputError(f"The policy {origin} is not supported. These are: {SUPPORTED}.")
    return found


def _with_classes(value: Any, context: ExportContext) -> Any:
    """`value`, with real classes for the placeholders of layers and feature extractors."""
    if isinstance(value, dict):
        return {key: _with_classes(item, context) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_with_classes(item, context) for item in value)
    origin = origin_of(value)
    if not origin:
        return value
    module, _, name = origin.rpartition(".")
    library = torch.nn if module.startswith("torch.nn.modules") else torch_layers
    found = getattr(library, name, None) if module.startswith(library.__name__) else None
    if isinstance(found, type) and issubclass(found, torch.nn.Module):
        return found
    return context.own_class(origin)


def _modernised(saved: Weights) -> dict[str, Array]:
    """Weights under today's names."""
    weights = dict(saved)
    if "value_net.weight" in saved:
        _unshare_layers(weights)
        for name, array in saved.items():
            if name.startswith("features_extractor."):  # Before 1.7 there was only this one.
                weights.setdefault(f"pi_{name}", array)
                weights.setdefault(f"vf_{name}", array)
    elif "action_net.weight" in saved:  # ARS, before its linear policy became a Sequential.
        weights = {name.replace("action_net.", "action_net.0."): a for name, a in saved.items()}
    return weights


def _unshare_layers(weights: dict[str, Array]) -> None:
    """Before 1.8 the actor and the critic could share their first layers. Give each a copy."""
    shared = sequential_layers(weights, "mlp_extractor.shared_net")
    if not shared:
        return
    before = {
        name: weights.pop(name) for name in list(weights) if name.startswith("mlp_extractor.")
    }
    for tower in ("mlp_extractor.policy_net", "mlp_extractor.value_net"):
        for position, layer in enumerate(shared + sequential_layers(before, tower)):
            for leaf in ("weight", "bias"):
                weights[f"{tower}.{2 * position}.{leaf}"] = before[f"{layer}.{leaf}"]


def _layer_sizes(weights: Weights) -> list[int] | dict[str, list[int]]:
    """`net_arch` as the weights have it: its defaults and its meaning changed between versions."""

    def widths(prefix: str) -> list[int]:
        return [len(weights[f"{layer}.weight"]) for layer in sequential_layers(weights, prefix)]

    if "value_net.weight" in weights:
        return {"pi": widths("mlp_extractor.policy_net"), "vf": widths("mlp_extractor.value_net")}
    if critic := widths("critic.qf0"):
        return {"pi": widths("actor.latent_pi") or widths("actor.mu")[:-1], "qf": critic[:-1]}
    return (widths("q_net.q_net") or widths("quantile_net.quantile_net"))[:-1]


def _load(policy: BasePolicy, weights: Weights, context: ExportContext) -> None:
    result = policy.load_state_dict(state_dict(weights), strict=False)
    misfits = [
        name for name in (*result.missing_keys, *result.unexpected_keys) if "_target" not in name
    ]
    if misfits:
        raise InvalidInputError(
            f"The network in {context.checkpoint} is not supported: its weights do not fit "
            f"{type(policy).__name__}, starting with {misfits[0]}."
        )
