"""DeepRL, which saves a state dict and, beside it, its observation statistics."""

import re

import numpy as np
from torch import nn

from rollcast.policy.distributions import parameter_width
from rollcast_client.files import read_file
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
from rollcast_exporters.formats.unpickle import unpickle
from rollcast_exporters.importer import ImportedPolicy, Importer, assumed_activation, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import read_linear
from rollcast_exporters.nn.networks import ActorCritic, DistributionalHead, QNetwork
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.env import is_on_mujoco
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import (
    ImageInput,
    ObservationSetup,
    TrainingSetup,
    VectorInput,
)
from rollcast_exporters.preprocessing.statistics import Normalization

_Q_HEADS = ("fc_head", "fc_advantage", "fc_categorical", "fc_quantiles")
# What a noisy layer explores with.
_NOISE = r".+\.((weight|bias)_(sigma|epsilon)|noise_(in|out_weight|out_bias))$"
_FIRST_LAYER = re.compile(r"(phi_|actor_)?body\.(conv1|layers\.0)\.weight")


def _detect(checkpoint: Checkpoint) -> bool:
    weights = _means(checkpoint.state_dict)
    has_head = any(f"{head}.weight" in weights for head in (*_Q_HEADS, "fc_action"))
    return has_head and any(map(_FIRST_LAYER.fullmatch, weights))


def _read(context: ExportContext) -> ImportedPolicy:
    weights = _means(context.state_dict)
    weights.ignore(_NOISE)
    first = weights[max(filter(_FIRST_LAYER.fullmatch, weights))]  # "phi_" sorts after "actor_".
    if first.ndim == 4:
        setup = TrainingSetup(ImageInput(first.shape[1], "first", "repeat"))
    else:
        setup = TrainingSetup(VectorInput(first.shape[1]), normalization=_normalization(context))
    observations = infer_preprocessing(context, setup)
    if "fc_action.weight" in weights:
        return _actor_critic(weights, observations, context)
    head = next(name for name in _Q_HEADS if f"{name}.weight" in weights)
    value_stream = read_linear(weights, "fc_value") if head == "fc_advantage" else None
    body = _body(weights, "body", context, "relu")
    atoms = _atoms(weights, head, first.ndim == 4, observations, context)
    network = QNetwork(body, read_linear(weights, head), value_stream, atoms=atoms)
    return build_policy("DQN", network, observations, mode="greedy")


def _actor_critic(
    weights: Weights, observations: ObservationSetup, context: ExportContext
) -> ImportedPolicy:
    critic_inputs, actor_inputs = (
        weights.shape(name)[1] if name in weights else 0
        for name in ("critic_body.layers.0.weight", "actor_body.layers.0.weight")
    )
    # DDPG's and TD3's critics are also given the action.
    deterministic = "std" not in weights and actor_inputs > 0 and critic_inputs != actor_inputs
    is_a2c_continuous = "std" in weights and context.checkpoint.path.name.startswith("A2C")
    activation = "relu" if deterministic or is_a2c_continuous else "tanh"
    body, actor = (_body(weights, name, context, activation) for name in ("phi_body", "actor_body"))
    actor.append(read_linear(weights, "fc_action"))
    if deterministic:
        weights.ignore(r"(critic_body|fc_critic)(_[12])?\.")  # They value actions, not states.
        network = ActorCritic(body, actor.append(nn.Tanh()), actor_gives="action")
        return build_policy("DDPG or TD3", network, observations, mode="greedy")
    critic = _body(weights, "critic_body", context, activation)
    critic.append(read_linear(weights, "fc_critic"))
    log_std = None
    if "std" in weights:
        actor.append(nn.Tanh())
        log_std = layers.Constant(np.log(np.logaddexp(0, weights["std"])))
    network = ActorCritic(body, actor, critic, log_std=log_std)
    return build_policy("A2C or PPO", network, observations, mode="sample")


def _means(saved: Weights) -> Weights:
    """A view in which each noisy layer has its mean weights, as in evaluation."""
    return saved.renamed(lambda name: name.removesuffix("_mu"))


def _body(weights: Weights, name: str, context: ExportContext, activation: str) -> nn.Sequential:
    if f"{name}.conv1.weight" in weights:
        names = (f"{name}.{layer}" for layer in ("conv1", "conv2", "conv3", "fc4"))
        return layers.nature_cnn(weights, names)
    if hidden := layers.read_linears(weights, f"{name}.layers"):
        return layers.mlp(hidden, assumed_activation(context, activation))
    return nn.Sequential()


def _atoms(
    weights: Weights,
    head: str,
    pixels: bool,
    observations: ObservationSetup,
    context: ExportContext,
) -> DistributionalHead | None:
    count = weights.shape("fc_value.weight")[0] if head == "fc_advantage" else 1
    if head in ("fc_categorical", "fc_quantiles"):
        if space := observations.env.action_space:
            count = len(weights[f"{head}.weight"]) // parameter_width(space)
        else:
            usual = {"fc_categorical": (50, 51), "fc_quantiles": (20, 200)}[head][pixels]
            count = context.assume("atoms", usual, FRAMEWORK_DEFAULT)
    if count == 1:
        return None
    if head == "fc_quantiles":
        return DistributionalHead(count)
    bound = context.assume("max_return", 10.0 if pixels else 100.0, FRAMEWORK_DEFAULT)
    return DistributionalHead(count, (-bound, bound))


def _normalization(context: ExportContext) -> Normalization:
    path = context.checkpoint.path.with_suffix(".stats")
    if not path.is_file():
        return Normalization(used=is_on_mujoco(context) or None)
    # An agent that does not normalise saves None.
    return Normalization(path, used=unpickle(read_file(context.read(path)), str(path)) is not None)


IMPORTER = Importer(
    "deeprl", _detect, _read, checkpoint_files=(r".*\.model",), side_files=(r".*\.stats",)
)
