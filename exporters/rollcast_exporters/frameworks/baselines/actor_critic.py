"""ppo2, a2c, acktr, acer and trpo, as saved with names since August 2018."""

import re

from torch import nn

from rollcast_exporters import tf_layers as tf
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import Context
from rollcast_exporters.frameworks.baselines.bodies import (
    read_body,
    running_filter,
    surroundings_of,
)
from rollcast_exporters.layers import Constant, Weights
from rollcast_exporters.networks import ActorCritic, assemble
from rollcast_exporters.source import Source
from rollcast_exporters.statistics import normalizer

_SCOPE = re.compile(r"((ppo2|a2c|acktr|acer)_model|pi)/pi/.*")
_LSTM_LEAVES = ("wx", "gx", "bx", "wh", "gh", "bh", "b", "gc", "bc")


def recognises(checkpoint: Checkpoint) -> bool:
    return any(map(_SCOPE.fullmatch, checkpoint.arrays))


def read(context: Context) -> Source:
    saved = context.checkpoint.arrays
    scope = next(filter(None, map(_SCOPE.fullmatch, saved)))
    weights = tf.under(saved, f"{scope[1]}/")
    body, cell = read_body(tf.under(weights, "pi/"), context), _lstm(tf.under(weights, "pi/"))
    # The head is left out when the last layer happens to be as wide as the actions.
    actor = tf.dense(*tf.pair(weights, "pi")) if tf.has_layer(weights, "pi") else nn.Identity()
    critic = tf.dense(*tf.pair(weights, "q" if tf.has_layer(weights, "q") else "vf"))
    log_std = Constant(weights["pi/logstd"]) if "pi/logstd" in weights else None
    critic_body = read_body(tf.under(weights, "vf/"), context)
    if critic_body.inputs:
        towers = nn.Sequential(body.module, actor), nn.Sequential(critic_body.module, critic)
        network = ActorCritic(nn.Identity(), *towers, log_std=log_std)
    else:
        network = ActorCritic(body.module, actor, critic, cell=cell, log_std=log_std)
    statistics = running_filter(weights)
    if "ob_rms/mean" in saved:
        statistics = normalizer(saved["ob_rms/mean"], saved["ob_rms/std"])  # It holds the variance.
    surroundings = surroundings_of(
        context,
        body.takes_images,
        len(cell.wx) if cell and not body.inputs else body.inputs,
        actions=getattr(actor, "out_features", None),
        statistics=statistics,
    )
    return assemble(scope[2] or "trpo", network, surroundings, mode="sample")


def _lstm(weights: Weights) -> tf.Lstm | None:
    found = tf.under(weights, "lstm/") or tf.under(weights, "lnlstm/")
    return tf.Lstm([found[leaf] for leaf in _LSTM_LEAVES if leaf in found]) if found else None
