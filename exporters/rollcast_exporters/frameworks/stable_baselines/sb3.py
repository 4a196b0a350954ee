"""Stable-Baselines3 and sb3-contrib, whose policies the library's own classes rebuild."""

import re
import warnings
from dataclasses import replace
from functools import partial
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
from rollcast_exporters.frameworks.stable_baselines.saved import ModelData, SavedModel
from rollcast_exporters.frameworks.stable_baselines.sb3_networks import SUPPORTED, network_for
from rollcast_exporters.frameworks.stable_baselines.zoo import read_zoo_setup
from rollcast_exporters.importer import ImportedPolicy
from rollcast_exporters.nn.layers import Arrays, activation_named, sequential_layers, state_dict
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ObservationSetup

_POLICY_MODULES = re.compile(
    r"stable_baselines3\.(common|a2c|ppo|dqn|sac|td3)\.policies"
    r"|sb3_contrib\.(ars|qrdqn|tqc|common\.maskable|common\.recurrent)\.policies"
)
_TARGET_NETWORKS = r"\w+_target\."
_TRAINING_ARGUMENTS = (
    "optimizer_class",
    "optimizer_kwargs",
    "device",
    "sde_net_arch",
    "ortho_init",
)


def read(context: ExportContext) -> ImportedPolicy:
    """Import a saved model, with its run's side files."""
    saved = SavedModel(context)
    policy = _rebuild_policy(saved, context)
    setup = read_zoo_setup(
        context,
        saved.observation_space,
        used_vec_normalize=saved.used_vec_normalize(),
        last_seen=saved.get("_last_obs"),
    )
    if not saved.may_have_time_feature():
        setup = replace(setup, time_evidence="")
    return imported_policy(policy, saved, infer_preprocessing(context, setup))


def imported_policy(
    policy: BasePolicy, data: ModelData, observations: ObservationSetup, model: Any = None
) -> ImportedPolicy:
    """Put a policy together. It is checked against the `predict` of `model`, or else its own."""
    algorithm, network = network_for(policy, data)
    return ImportedPolicy(
        algorithm=algorithm,
        network=network,
        observations=observations,
        action_space=data.action_space,
        choice=network.choice,
        # The RL Zoo samples on Atari, where a greedy agent can loop for ever.
        default_mode="sample" if observations.env.recipe.atari else "greedy",
        takes_mask=network.takes_mask,
        predict=lambda inputs, state, mask: network.predict(inputs, state, mask, model),
    )


def _rebuild_policy(saved: SavedModel, context: ExportContext) -> BasePolicy:
    origin = origin_of(saved.get("policy_class"))
    policy_class = _policy_class(origin, context)
    weights = _with_current_names(saved.weights)
    arguments = {
        name: _argument(name, value, context)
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


def _argument(name: object, value: Any, context: ExportContext) -> Any:
    """One of the policy's arguments. A setting can stand for an activation that is code."""
    if not (isinstance(name, str) and "activation" in name and origin_of(value)):
        return _with_classes(value, context)
    try:
        return _with_classes(value, context)
    except InvalidInputError as error:
        if given := context.setting("activation", ""):
            return activation_named(given)
        raise InvalidInputError(
            f"{error} Or say what {name} makes, as in --set activation=leaky_relu:0.1."
        ) from None


def _with_classes(value: Any, context: ExportContext) -> Any:
    """`value`, with real classes for the placeholders of layers and feature extractors."""
    if isinstance(value, dict):
        return {key: _argument(key, item, context) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_with_classes(item, context) for item in value)
    origin = origin_of(value)
    if not origin:
        return value
    if origin == "functools.partial":
        function, args, keywords = _with_classes(value.state[:3], context)
        return partial(function, *args, **keywords or {})
    if origin.startswith("cloudpickle."):
        raise InvalidInputError(
            f"The policy_kwargs of {context.checkpoint} hold a lambda or a local function, and "
            "Rollcast runs no code from checkpoints. Save the model again with a class or a "
            "functools.partial in its place."
        )
    module, _, name = origin.rpartition(".")
    library = torch.nn if module.startswith("torch.nn.modules") else torch_layers
    found = getattr(library, name, None) if module.startswith(library.__name__) else None
    if isinstance(found, type) and issubclass(found, torch.nn.Module):
        return found
    return context.own_class(origin)


def _with_current_names(saved: Arrays) -> dict[str, Array]:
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
    old_names = {
        f"{tower}.{2 * position}.{leaf}": f"{layer}.{leaf}"
        for tower in ("mlp_extractor.policy_net", "mlp_extractor.value_net")
        for position, layer in enumerate(shared + sequential_layers(weights, tower))
        for leaf in ("weight", "bias")
    }
    moved = {name: weights.pop(name) for name in set(old_names.values())}
    weights |= {new: moved[old] for new, old in old_names.items()}


def _layer_sizes(weights: Arrays) -> list[int] | dict[str, list[int]]:
    """`net_arch` as the weights have it: its defaults and its meaning changed between versions."""

    def widths(prefix: str) -> list[int]:
        return [len(weights[f"{layer}.weight"]) for layer in sequential_layers(weights, prefix)]

    if "value_net.weight" in weights:
        return {"pi": widths("mlp_extractor.policy_net"), "vf": widths("mlp_extractor.value_net")}
    if critic := widths("critic.qf0"):
        return {"pi": widths("actor.latent_pi") or widths("actor.mu")[:-1], "qf": critic[:-1]}
    return (widths("q_net.q_net") or widths("quantile_net.quantile_net"))[:-1]


def _load(policy: BasePolicy, arrays: Arrays, context: ExportContext) -> None:
    weights = context.track(arrays)
    weights.ignore(_TARGET_NETWORKS)
    wanted = {name: weights[name] for name in policy.state_dict() if name in weights}
    missing = policy.load_state_dict(state_dict(wanted), strict=False).missing_keys
    if unfilled := [name for name in missing if not re.match(_TARGET_NETWORKS, name)]:
        raise InvalidInputError(
            f"The network in {context.checkpoint} is not supported: its weights do not fit "
            f"{type(policy).__name__}, starting with {unfilled[0]}."
        )
