"""CleanRL's state dicts: DQN and C51, PPO, and SAC with its deterministic kin."""

import numpy as np
from torch import Tensor, nn

from rollcast.policy.distributions import EpsilonGreedy, Gaussian
from rollcast.policy.spaces import Box
from rollcast_exporters import layers
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import FRAMEWORK_DEFAULT, Context
from rollcast_exporters.layers import Weights, linears, numbered, pair
from rollcast_exporters.networks import ActorCritic, Atoms, QNetwork, assemble
from rollcast_exporters.source import Framework, Source
from rollcast_exporters.statistics import given_statistics
from rollcast_exporters.surroundings import (
    Surroundings,
    image_surroundings,
    missing_statistics,
    vector_surroundings,
)

# The modules that each of its scripts saves.
_DQN = ({"network"}, {"network", "atoms"})
_PPO = ({"actor", "critic"}, {"actor_mean", "actor_logstd", "critic"})
_PPO_ATARI = ({"network", "actor", "critic"}, {"network", "lstm", "actor", "critic"})
_SCALED = {"fc1", "fc2", "action_scale", "action_bias"}
_SAC = (_SCALED | {"fc_mean", "fc_logstd"}, _SCALED | {"fc_mu"})
_SAC_ATARI = ({"conv", "fc1", "fc_logits"},)


class _SquashedLogStd(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return -5 + 3.5 * (x.tanh() + 1)


def _modules(checkpoint: Checkpoint) -> set[str]:
    return {name.partition(".")[0] for name in checkpoint.arrays}


def _recognises(checkpoint: Checkpoint) -> bool:
    return _modules(checkpoint) in (*_DQN, *_PPO, *_PPO_ATARI, *_SAC, *_SAC_ATARI)


def _read(context: Context) -> Source:
    modules, weights = _modules(context.checkpoint), context.checkpoint.arrays
    if modules in _DQN:
        return _dqn(weights, context)
    if modules in _PPO:
        return _ppo(weights, context)
    if modules in _SAC:
        return _sac(weights, context)
    if modules in _SAC_ATARI:
        body = layers.nature_cnn(weights, [*numbered(weights, "conv"), "fc1"])
        network = ActorCritic(body, layers.linear(*pair(weights, "fc_logits")))
        return assemble("SAC", network, _surroundings(weights, "conv.0", context), mode="sample")
    body = layers.nature_cnn(weights, numbered(weights, "network"))
    cell = layers.PackedLstm(weights, "lstm") if "lstm" in modules else None
    network = ActorCritic(
        body, *(layers.linear(*pair(weights, n)) for n in ("actor", "critic")), cell=cell
    )
    return assemble("PPO", network, _surroundings(weights, "network.0", context), mode="sample")


def _dqn(weights: Weights, context: Context) -> Source:
    *hidden, head = numbered(weights, "network")
    if weights["network.0.weight"].ndim == 4:
        body = layers.nature_cnn(weights, hidden)
    else:
        body = layers.chain(
            linears(weights, "network")[:-1], layers.assumed_activation(context, "relu")
        )
    support = weights.get("atoms")
    atoms = (
        None if support is None else Atoms(len(support), (float(support[0]), float(support[-1])))
    )
    network = QNetwork(body, layers.linear(*pair(weights, head)), atoms=atoms)
    choice = EpsilonGreedy(epsilon=context.assume("epsilon", 0.05, FRAMEWORK_DEFAULT))
    surroundings = _surroundings(weights, "network.0", context)
    return assemble("C51" if atoms else "DQN", network, surroundings, mode="sample", choice=choice)


def _ppo(weights: Weights, context: Context) -> Source:
    continuous = "actor_logstd" in weights
    # Its continuous script always normalises observations, and never saves how.
    if continuous and not given_statistics(context) and context.setting("normalize", True):
        raise missing_statistics(context)
    actor_name, activation = (
        "actor_mean" if continuous else "actor",
        layers.assumed_activation(context, "tanh"),
    )
    towers = (
        layers.chain(hidden, activation).append(head)
        for *hidden, head in (linears(weights, name) for name in (actor_name, "critic"))
    )
    log_std = layers.Constant(weights["actor_logstd"]) if continuous else None
    network = ActorCritic(nn.Identity(), *towers, log_std=log_std)
    return assemble(
        "PPO", network, _surroundings(weights, f"{actor_name}.0", context), mode="sample"
    )


def _sac(weights: Weights, context: Context) -> Source:
    scale, bias = np.broadcast_arrays(
        weights["action_scale"].ravel(), weights["action_bias"].ravel()
    )
    space = Box.between(bias - scale, bias + scale, "float32")
    body = layers.chain((layers.linear(*pair(weights, name)) for name in ("fc1", "fc2")), nn.ReLU)
    surroundings = _surroundings(weights, "fc1", context)
    if "fc_mu.weight" in weights:
        actor = nn.Sequential(layers.linear(*pair(weights, "fc_mu")), layers.Squash(*space.bounds))
        network = ActorCritic(body, actor, actor_gives="action")
        return assemble("DDPG or TD3", network, surroundings, mode="greedy", action_space=space)
    log_std = nn.Sequential(layers.linear(*pair(weights, "fc_logstd")), _SquashedLogStd())
    network = ActorCritic(body, layers.linear(*pair(weights, "fc_mean")), log_std=log_std)
    return assemble(
        "SAC",
        network,
        surroundings,
        mode="sample",
        choice=Gaussian(squashed=True),
        action_space=space,
    )


def _surroundings(weights: Weights, first_layer: str, context: Context) -> Surroundings:
    first = weights[f"{first_layer}.weight"]
    if first.ndim == 4:
        return image_surroundings(
            context, channels=first.shape[1], layout="first", padding="repeat"
        )
    return vector_surroundings(context, width=first.shape[1])


FRAMEWORK = Framework("cleanrl", _recognises, _read)
