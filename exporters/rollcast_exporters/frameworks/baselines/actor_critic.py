"""ppo2, a2c, acktr, acer and trpo, as saved with names since August 2018."""

import re

from torch import Tensor, nn

from rollcast.policy.transforms import Normalize
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.baselines.backbones import (
    preprocessing_for,
    read_body,
    running_filter,
)
from rollcast_exporters.importer import ImportedPolicy, build_policy
from rollcast_exporters.nn import tf_layers as tf
from rollcast_exporters.nn.layers import Constant, Tensors
from rollcast_exporters.nn.networks import ActorCritic
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.spec import ImageInput, VectorInput
from rollcast_exporters.preprocessing.statistics import normalizer

_SCOPE = re.compile(r"((ppo2|a2c|acktr|acer)_model|pi)/pi/.*")
# TRPO's last policy, GAIL's discriminator, ACKTR's optimiser, ACER's averaged policy, and what
# VecNormalize needs to update itself and to scale rewards.
_TRAINING_ONLY = (
    r"oldpi/|adversary/|(.+/)?KFAC\w*/|.+/ExponentialMovingAverage$|ret_rms/|ob_rms/count$"
)
_LSTM_LEAVES = ("wx", "gx", "bx", "wh", "gh", "bh", "b", "gc", "bc")


class _Acer(ActorCritic):
    """ACER's network, whose state value is the expectation of its critic's Q values."""

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        outputs = super().forward(inputs, state)
        return outputs | {"value": (outputs["value"] * outputs["logits"].softmax(1)).sum(1)}


def detect(checkpoint: Checkpoint) -> bool:
    """Whether the weights are in the scope of one of these algorithms."""
    return any(map(_SCOPE.fullmatch, checkpoint.state_dict))


def read(context: ExportContext) -> ImportedPolicy:
    """Import the policy with its value head, and its LSTM if it has one."""
    saved = context.state_dict
    saved.ignore(_TRAINING_ONLY)
    scope = next(filter(None, map(_SCOPE.fullmatch, saved)))
    weights = saved.scope(f"{scope[1]}/")
    body, cell = read_body(weights.scope("pi/"), context), None
    # The head is left out when the last layer happens to be as wide as the actions.
    actor = tf.read_dense(weights, "pi") if tf.has_layer(weights, "pi") else nn.Identity()
    kind, critic_name = (_Acer, "q") if tf.has_layer(weights, "q") else (ActorCritic, "vf")
    critic = tf.read_dense(weights, critic_name)
    log_std = Constant(weights["pi/logstd"]) if "pi/logstd" in weights else None
    critic_body = read_body(weights.scope("vf/"), context)
    if critic_body.inputs:
        towers = nn.Sequential(body.module, actor), nn.Sequential(critic_body.module, critic)
        network = kind(nn.Identity(), *towers, log_std=log_std)
    else:
        cell = _lstm(weights.scope("pi/"))
        network = kind(body.module, actor, critic, cell=cell, log_std=log_std)
    statistics = None if body.takes_images else _statistics(saved, weights)
    image = ImageInput(body.inputs, "last", actions=getattr(actor, "out_features", None))
    vector = VectorInput(len(cell.wx) if cell and not body.inputs else body.inputs)
    observations = preprocessing_for(context, image if body.takes_images else vector, statistics)
    return build_policy(scope[2] or "trpo", network, observations, mode="sample")


def _statistics(saved: Weights, weights: Weights) -> Normalize | None:
    if "ob_rms/mean" in saved:
        return normalizer(saved["ob_rms/mean"], saved["ob_rms/std"])  # It holds the variance.
    return running_filter(weights)


def _lstm(weights: Weights) -> tf.Lstm | None:
    found = weights.scope("lstm/") or weights.scope("lnlstm/")
    return tf.Lstm([found[leaf] for leaf in _LSTM_LEAVES if leaf in found]) if found else None
