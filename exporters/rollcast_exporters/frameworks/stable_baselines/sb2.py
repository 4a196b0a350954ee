"""Stable Baselines 2. Its older files have no names, so all are read by their arrays' order."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
from torch import nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import Gaussian, parameter_width
from rollcast.policy.spaces import ActionSpace, Box, Discrete
from rollcast.policy.transforms import Normalize, OneHot, Transform
from rollcast_client.types import Mode
from rollcast_exporters.checkpoint import Checkpoint, decode
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.archive import Archive
from rollcast_exporters.formats.placeholder import class_name
from rollcast_exporters.frameworks.stable_baselines.saved import (
    SB3Data,
)
from rollcast_exporters.frameworks.stable_baselines.zoo import read_zoo_setup
from rollcast_exporters.importer import ImportedPolicy, assumed_activation, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn import tf_layers as tf
from rollcast_exporters.nn.networks import ActorCritic, QNetwork
from rollcast_exporters.nn.tf_param_list import ParameterList
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.pickled_spaces import action_space_of, observation_space_of
from rollcast_exporters.preprocessing.statistics import normalizer

# Each algorithm, by a setting that only it saves. A2C has none of its own.
_ALGORITHMS = {
    "prioritized_replay": "DQN",
    "target_entropy": "SAC",
    "policy_delay": "TD3",
    "nb_rollout_steps": "DDPG",
    "cliprange": "PPO2",
    "clip_param": "PPO1",
    "max_kl": "TRPO",
    "kfac_clip": "ACKTR",
    "replay_ratio": "ACER",
}


@dataclass(frozen=True)
class _Saved:
    settings: Mapping[str, Any]
    parameters: ParameterList
    actions: ActionSpace
    context: ExportContext

    @property
    def policy_arguments(self) -> dict[str, Any]:
        return self.settings.get("policy_kwargs") or {}

    def activation(self, default: str) -> layers.Activation:
        if named := class_name(self.policy_arguments.get("act_fun")).lower():
            return layers.ACTIVATIONS[named]
        return assumed_activation(self.context, default)


def detect(checkpoint: Checkpoint) -> bool:
    """Whether the checkpoint is its zip, or its older pickled pair of settings and weights."""
    match checkpoint.content:
        case Archive() as archive:
            return "data" in archive and "parameter_list" in archive
        case ({"observation_space": _, "policy": _}, list() | dict()):
            return True
    return False


def read(context: ExportContext) -> ImportedPolicy:
    """Import a saved model, with its run's side files."""
    settings, weights = _open(context)
    if "goal_selection_strategy" in settings:
        raise InvalidInputError("Stable Baselines 2's HER is not supported.")
    algorithm = next((name for key, name in _ALGORITHMS.items() if key in settings), "A2C")
    observed = observation_space_of(settings["observation_space"])
    actions = action_space_of(settings["action_space"])
    normalizes = bool(settings.get("normalize_observations"))
    saved = _Saved(settings, ParameterList(_layers(weights, normalizes)), actions, context)
    builders = {"DQN": _dqn, "SAC": _sac, "TD3": _deterministic, "DDPG": _deterministic}
    network = builders.get(algorithm, _actor_critic)(saved)
    choice = Gaussian(squashed=True) if algorithm == "SAC" else None

    final_steps: list[Transform] = []
    if isinstance(observed, Discrete):
        final_steps.append(OneHot(classes=observed.n))
    if normalizes:
        final_steps.append(_own_statistics(weights, settings))
    setup = read_zoo_setup(context, observed, used_vec_normalize=None)
    observations = infer_preprocessing(context, replace(setup, final_steps=final_steps))
    # The RL Zoo samples on Atari, except with DQN.
    samples = observations.env.recipe.atari is not None and algorithm != "DQN"
    mode: Mode = "sample" if samples else "greedy"
    return build_policy(
        algorithm, network, observations, mode=mode, choice=choice, action_space=actions
    )


def _open(context: ExportContext) -> tuple[Mapping[str, Any], Weights]:
    checkpoint = context.checkpoint
    if isinstance(archive := checkpoint.content, Archive):
        _, named = decode(archive["parameters"], str(checkpoint), checkpoint.size_limit)
        ordered = {name: named[name] for name in json.loads(archive["parameter_list"])} | named
        return SB3Data(archive), context.track(ordered)
    settings, parameters = checkpoint.content
    if not isinstance(parameters, dict):
        parameters = {f"parameter {index}": each for index, each in enumerate(parameters)}
    context.weights.ignore()  # The settings' spaces and noise, and the parameters tracked below.
    return settings, context.track({name: np.asarray(each) for name, each in parameters.items()})


def _layers(weights: Weights, normalizes: bool) -> Weights:
    """The parameters without single numbers, and without DDPG's running sums."""
    # An epsilon, an entropy coefficient, or a count.
    numbers = {name for name in weights if not weights.shape(name)}
    sums = _running_sums(weights) if normalizes else []
    return weights.without(numbers).renamed(lambda name: None if name in sums else name)


def _running_sums(weights: Weights) -> list[str]:
    """The names of DDPG's observation statistics, which are its only parameters in float64."""
    return [name for name, array in weights.items() if array.dtype == np.float64]


def _actor_critic(saved: _Saved) -> nn.Module:
    parameters, shapes = saved.parameters, saved.parameters.shapes
    body = parameters.image_body()
    hidden = parameters.hidden(until=lambda width: width == 1)
    cell, activation = parameters.lstm(), saved.activation("tanh") if hidden else nn.Tanh
    if cell:
        body.append(tf.mlp(hidden, activation))
        hidden = parameters.hidden(until=lambda width: width == 1)
    plan = saved.policy_arguments.get("net_arch")
    if plan and cell:
        plan = plan[plan.index("lstm") + 1 :]
    owners = _owners(plan) if plan else ["pi", "vf"] * (len(hidden) // 2)

    def tower(owner: str) -> nn.Sequential:
        own = [layer for layer, user in zip(hidden, owners, strict=True) if user in (owner, "both")]
        return tf.mlp(own, activation)

    value, head = parameters.dense(), parameters.dense()
    critic, actor = tower("vf").append(value), tower("pi").append(head)
    log_std = parameters.log_std() if isinstance(saved.actions, Box) else None
    # Every policy has a head of Q values, which only ACER's training uses.
    parameters.skip([(value.in_features, head.out_features), (head.out_features,)])
    parameters.skip(shapes[: len(shapes) - len(parameters.shapes)])  # The last or averaged policy.
    if saved.settings.get("using_gail"):
        parameters.skip_layers()  # The discriminator.
    return ActorCritic(body, actor, critic, cell=cell, log_std=log_std)


def _owners(net_arch: list[Any]) -> list[str]:
    """The tower of each hidden layer. Shared layers come first, and then the towers alternate."""
    towers = next((entry for entry in net_arch if isinstance(entry, dict)), {})
    turns = zip_longest(*([name] * len(towers.get(name, ())) for name in ("pi", "vf")))
    shared = ["both" for entry in net_arch if isinstance(entry, int)]
    return shared + [owner for turn in turns for owner in turn if owner]


def _dqn(saved: _Saved) -> nn.Module:
    parameters, shapes = saved.parameters, saved.parameters.shapes
    # The online network comes first. Then the target network, and two copies for parameter noise.
    size = len(shapes) // (4 if saved.settings.get("param_noise") else 2)
    online = shapes[:size] if shapes[:size] == shapes[size : 2 * size] else shapes
    dense = _matrices(online)[parameters.is_convolutional :]
    is_dueling = len(dense) > 1 and dense[-1][1] == 1
    # Both streams have the same hidden layers, but over images the actions' stream has none.
    depth = 0 if parameters.is_convolutional else len(dense) // (2 if is_dueling else 1) - 1
    body, activation = parameters.image_body(), saved.activation("relu")
    head, value_stream = parameters.tower(depth, activation).append(parameters.dense()), None
    if is_dueling:
        value_stream = parameters.tower(len(dense) - depth - 2, activation)
        value_stream.append(parameters.dense())
    while parameters.skip(online):
        pass
    return QNetwork(body, head, value_stream, also_as_logits=True)


def _sac(saved: _Saved) -> nn.Module:
    body, (mean, log_std) = _continuous_actor(saved, heads=2)
    return ActorCritic(body, mean, log_std=nn.Sequential(log_std, nn.Hardtanh(-20, 2)))


def _deterministic(saved: _Saved) -> nn.Module:
    assert isinstance(saved.actions, Box)
    body, (head,) = _continuous_actor(saved, heads=1)
    actor = nn.Sequential(head, layers.Squash(*saved.actions.bounds))
    return ActorCritic(body, actor, actor_gives="action")


def _continuous_actor(saved: _Saved, heads: int) -> tuple[nn.Sequential, list[nn.Linear]]:
    parameters = saved.parameters
    depth = _actor_depth(_matrices(parameters.shapes), parameter_width(saved.actions), heads)
    body = parameters.image_body()
    body.append(parameters.tower(depth - parameters.is_convolutional, saved.activation("relu")))
    outputs = [parameters.dense() for _ in range(heads)]
    parameters.skip_layers()  # The critics, and the target networks.
    return body, outputs


def _actor_depth(dense: list[tuple[int, ...]], actions: int, heads: int) -> int:
    """How many of the dense layers come before the actor's heads."""
    widths = [outputs for _, outputs in dense]
    depths = [
        depth
        for depth in range(len(dense))
        if widths[depth] == actions
        and dense[depth : depth + heads] == [dense[depth]] * heads
        and all(first[1] == second[0] for first, second in pairwise(dense[: depth + 1]))
    ]
    if len(depths) > 1:
        # A hidden layer is as wide as the actions. The critic comes next, with the same layers.
        depths = [d for d in depths if widths[d + heads : 2 * d + heads + 1] == [*widths[:d], 1]]
    if len(depths) != 1:
        raise InvalidInputError(
            f"Cannot tell where the actor ends among layers of the widths {widths}. "
            "Write the network in torch and give --module."
        )
    return depths[0]


def _matrices(shapes: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    return [shape for shape, bias in pairwise(shapes) if len(shape) == 2 and bias == shape[1:]]


def _own_statistics(weights: Weights, settings: Mapping[str, Any]) -> Normalize:
    total, squares, count = (weights[name] for name in _running_sums(weights)[:3])
    variance = np.maximum(squares / count - (total / count) ** 2, 0.01)
    return normalizer(total / count, variance, epsilon=0, clip=settings["observation_range"][1])
