"""ppo1, and trpo from before August 2018, which share their policies."""

import re

from torch import nn

from rollcast_client.types import Array
from rollcast_exporters import tf_layers as tf
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import Context
from rollcast_exporters.frameworks.baselines.bodies import running_filter, surroundings_of
from rollcast_exporters.layers import Constant, Weights
from rollcast_exporters.networks import ActorCritic, assemble
from rollcast_exporters.source import Source


def recognises(checkpoint: Checkpoint) -> bool:
    weights = _weights(checkpoint)
    return any(tf.has_layer(weights, layer) for layer in ("pol/final", "logits", "pol/logits"))


def read(context: Context) -> Source:
    weights = _weights(context.checkpoint)
    if tf.has_layer(weights, "logits"):
        heads = (tf.dense(*tf.pair(weights, name)) for name in ("logits", "value"))
        network = ActorCritic(_image_body(weights), *heads)
    else:
        spread = weights.get("pol/logstd", weights.get("logstd"))
        towers = (_tower(tf.under(weights, scope)) for scope in ("pol/", "vf/"))
        network = ActorCritic(
            nn.Identity(), *towers, log_std=None if spread is None else Constant(spread)
        )
    first = next(
        tf.pair(weights, n)[0] for n in ("l1", "pol/l1", "pol/fc1") if tf.has_layer(weights, n)
    )
    statistics = running_filter(tf.under(weights, "obfilter/"))
    surroundings = surroundings_of(
        context, first.ndim == 4, first.shape[-2], padding="repeat", statistics=statistics
    )
    return assemble("ppo1", network, surroundings, mode="sample")


def _weights(checkpoint: Checkpoint) -> dict[str, Array]:
    """In 2017 the scopes were only prefixes, as in `polfc1`."""
    saved = tf.under(checkpoint.arrays, "pi/")
    return {re.sub(r"^(pol|vf)(?=fc|final)", r"\1/", name): array for name, array in saved.items()}


def _image_body(weights: Weights) -> nn.Sequential:
    convolutions = tf.dqn_convolutions(tf.series(weights, "l"))
    return convolutions.append(tf.mlp([tf.pair(weights, "lin")], nn.ReLU))


def _tower(weights: Weights) -> nn.Sequential:
    body = (
        _image_body(weights)
        if tf.has_layer(weights, "l1")
        else tf.mlp(tf.series(weights, "fc"), nn.Tanh)
    )
    head = next(name for name in ("final", "logits", "value") if tf.has_layer(weights, name))
    return body.append(tf.dense(*tf.pair(weights, head)))
