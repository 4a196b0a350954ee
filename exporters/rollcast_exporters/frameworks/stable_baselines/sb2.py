"""Stable Baselines 2. Its older files have no names, so all are read by their arrays' order."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
from torch import nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import Gaussian, parameter_width
from rollcast.policy.spaces import ActionSpace, Box, Discrete
from rollcast.policy.transforms import Normalize, OneHot, Transform
from rollcast_client.types import Array, Mode
from rollcast_exporters.checkpoint import Checkpoint, decode
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.archive import Archive
from rollcast_exporters.formats.placeholder import class_name
from rollcast_exporters.frameworks.stable_baselines.saved import (
    SB3Data,
    action_space_of,
    observation_space_of,
)
from rollcast_exporters.frameworks.stable_baselines.zoo import read_zoo_setup
from rollcast_exporters.importer import ImportedPolicy, assumed_activation, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn import tf_layers as tf
from rollcast_exporters.nn.networks import ActorCritic, QNetwork
from rollcast_exporters.nn.tf_param_list import ParameterList
from rollcast_exporters.preprocessing.infer import infer_preprocessing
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
    settings, arrays = _open(context.checkpoint)
    if "goal_selection_strategy" in settings:
        raise InvalidInputError("Stable Baselines 2's HER is not supported.")
    algorithm = next((name for key, name in _ALGORITHMS.items() if key in settings), "A2C")
    observed = observation_space_of(settings["observation_space"])
    actions = action_space_of(settings["action_space"])
    saved = _Saved(settings, ParameterList(arrays), actions, context)
    builders = {"DQN": _dqn, "SAC": _sac, "TD3": _deterministic, "DDPG": _deterministic}
    network = builders.get(algorithm, _actor_critic)(saved)
    choice = Gaussian(squashed=True) if algorithm == "SAC" else None

    final_steps: list[Transform] = []
    if isinstance(observed, Discrete):
        final_steps.append(OneHot(classes=observed.n))
    if settings.get("normalize_observations"):
        final_steps.append(_own_statistics(arrays, settings))
    setup = read_zoo_setup(context, observed, used_vec_normalize=None)
    observations = infer_preprocessing(context, replace(setup, final_steps=final_steps))
    # As its zoo plays.
    samples = observations.env.recipe.atari is not None and algorithm != "DQN"
    mode: Mode = "sample" if samples else "greedy"
    return build_policy(
        algorithm, network, observations, mode=mode, choice=choice, action_space=actions
    )


def _open(checkpoint: Checkpoint) -> tuple[Mapping[str, Any], list[Array]]:
    if isinstance(archive := checkpoint.content, Archive):
        _, named = decode(archive["parameters"], str(checkpoint), checkpoint.size_limit)
        return SB3Data(archive), [named[name] for name in json.loads(archive["parameter_list"])]
    settings, parameters = checkpoint.content
    ordered = parameters.values() if isinstance(parameters, dict) else parameters
    return settings, [np.asarray(array) for array in ordered]


def _actor_critic(saved: _Saved) -> nn.Module:
    parameters, body = saved.parameters, saved.parameters.image_body()
    hidden, _ = parameters.hidden(until=lambda width: width == 1)
    cell, activation = parameters.lstm(), saved.activation("tanh") if hidden else nn.Tanh
    if cell:
        body.append(tf.mlp(hidden, activation))
        hidden, _ = parameters.hidden(until=lambda width: width == 1)
    plan = saved.policy_arguments.get("net_arch")
    if plan and cell:
        plan = plan[plan.index("lstm") + 1 :]
    owners = _owners(plan) if plan else ["pi", "vf"] * (len(hidden) // 2)

    def tower(owner: str) -> nn.Sequential:
        own = [layer for layer, user in zip(hidden, owners, strict=True) if user in (owner, "both")]
        return tf.mlp(own, activation)

    critic, actor = (tower(owner).append(parameters.dense()) for owner in ("vf", "pi"))
    log_std = parameters.log_std() if isinstance(saved.actions, Box) else None
    return ActorCritic(body, actor, critic, cell=cell, log_std=log_std)


def _owners(net_arch: list[Any]) -> list[str]:
    """Whose each hidden layer is: the shared ones come first, then the two towers take turns."""
    towers = next((entry for entry in net_arch if isinstance(entry, dict)), {})
    turns = zip_longest(*([name] * len(towers.get(name, ())) for name in ("pi", "vf")))
    shared = ["both" for entry in net_arch if isinstance(entry, int)]
    return shared + [owner for turn in turns for owner in turn if owner]


def _dqn(saved: _Saved) -> nn.Module:
    parameters, count = saved.parameters, parameter_width(saved.actions)
    body, activation = parameters.image_body(), saved.activation("relu")
    head = parameters.tower(lambda width: width == count, activation).append(parameters.dense())
    # What follows is the dueling stream if it ends in one number, and otherwise the target network.
    following = parameters.tower(lambda width: width in (1, count), activation)
    value_stream = following.append(parameters.dense()) if parameters.next_width() == 1 else None
    return QNetwork(body, head, value_stream, also_as_logits=True)


def _sac(saved: _Saved) -> nn.Module:
    body, mean = _continuous_actor(saved)
    log_std = nn.Sequential(saved.parameters.dense(), nn.Hardtanh(-20, 2))
    return ActorCritic(body, mean, log_std=log_std)


def _deterministic(saved: _Saved) -> nn.Module:
    assert isinstance(saved.actions, Box)
    body, head = _continuous_actor(saved)
    actor = nn.Sequential(head, layers.Squash(*saved.actions.bounds))
    return ActorCritic(body, actor, actor_gives="action")


def _continuous_actor(saved: _Saved) -> tuple[nn.Sequential, nn.Linear]:
    parameters, count = saved.parameters, parameter_width(saved.actions)
    body = parameters.image_body()
    body.append(parameters.tower(lambda width: width == count, saved.activation("relu")))
    return body, parameters.dense()


def _own_statistics(arrays: list[Array], settings: Mapping[str, Any]) -> Normalize:
    """DDPG's running sums, which are its only parameters in float64."""
    total, squares, count, *_ = (array for array in arrays if array.dtype == np.float64)
    variance = np.maximum(squares / count - (total / count) ** 2, 0.01)
    return normalizer(total / count, variance, epsilon=0, clip=settings["observation_range"][1])
