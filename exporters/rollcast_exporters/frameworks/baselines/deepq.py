"""deepq, from a joblib file, a TensorFlow bundle, or the pickled zip of either."""

from torch import nn

from rollcast.policy.distributions import EpsilonGreedy
from rollcast_exporters import tf_layers as tf
from rollcast_exporters.checkpoint import BUNDLE, ZIPPED_BUNDLE, Checkpoint
from rollcast_exporters.context import Context
from rollcast_exporters.frameworks.baselines.bodies import read_body, surroundings_of
from rollcast_exporters.layers import Weights
from rollcast_exporters.networks import QNetwork, assemble
from rollcast_exporters.source import Source

_SCOPE = "deepq/q_func/"


def recognises(checkpoint: Checkpoint) -> bool:
    return bool(tf.under(checkpoint.arrays, _SCOPE))


def read(context: Context) -> Source:
    saved = context.checkpoint.arrays
    weights = tf.under(saved, _SCOPE)
    body = read_body(weights, context)
    actions = tf.under(weights, "action_value/") or weights  # Its older `mlp` has no inner scope.
    baseline = tf.under(weights, "state_value/")
    network = QNetwork(body.module, _head(actions), _head(baseline) if baseline else None)
    (first, _), *_ = layers = tf.series(actions, "fully_connected")
    is_old = context.checkpoint.container in (BUNDLE, ZIPPED_BUNDLE)
    surroundings = surroundings_of(
        context,
        body.takes_images,
        body.inputs or len(first),
        actions=len(layers[-1][1]),
        padding="repeat",
        preset="baselines-2017-dqn" if is_old else "baselines",
    )
    choice = EpsilonGreedy(
        epsilon=context.setting("epsilon", round(float(saved.get("deepq/eps", 0)), 6))
    )
    return assemble("deepq", network, surroundings, mode="sample", choice=choice)


def _head(weights: Weights) -> nn.Sequential:
    *hidden, last = tf.series(weights, "fully_connected")
    return tf.mlp(hidden, nn.ReLU, tf.layer_norms(weights)).append(tf.dense(*last))
