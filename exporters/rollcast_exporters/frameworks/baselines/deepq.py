"""deepq, from a joblib file, a TensorFlow bundle, or the pickled zip of either."""

from torch import nn

from rollcast.policy.distributions import EpsilonGreedy
from rollcast_exporters.checkpoint import BUNDLE, ZIPPED_BUNDLE, Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.baselines.backbones import preprocessing_for, read_body
from rollcast_exporters.importer import ImportedPolicy, build_policy
from rollcast_exporters.nn import tf_layers as tf
from rollcast_exporters.nn.networks import QNetwork
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.spec import ImageInput, VectorInput

_SCOPE = "deepq/q_func/"
# The target network, and the copies and settings with which it explores by parameter noise.
_TRAINING_ONLY = r"deepq/((target|perturbed|adaptive)_q_func/|param_noise_(scale|threshold)$)"


def detect(checkpoint: Checkpoint) -> bool:
    """Whether the weights hold deepq's Q function."""
    return bool(checkpoint.state_dict.scope(_SCOPE))


def read(context: ExportContext) -> ImportedPolicy:
    """Import the online network, with the epsilon that it saved."""
    saved = context.state_dict
    saved.ignore(_TRAINING_ONLY)
    weights = saved.scope(_SCOPE)
    body = read_body(weights, context)
    actions = weights.scope("action_value/") or weights  # Its older `mlp` has no inner scope.
    value_stream = weights.scope("state_value/")
    network = QNetwork(body.module, _head(actions), _head(value_stream) if value_stream else None)
    (first, _), *_ = layers = tf.indexed_layers(actions, "fully_connected")
    is_old = context.checkpoint.container in (BUNDLE, ZIPPED_BUNDLE)
    preset = "baselines-2017-dqn" if is_old else "baselines"
    image = ImageInput(body.inputs, "last", "repeat", preset, actions=len(layers[-1][1]))
    vector = VectorInput(body.inputs or len(first))
    observations = preprocessing_for(context, image if body.takes_images else vector)
    choice = EpsilonGreedy(
        epsilon=context.setting("epsilon", round(float(saved.get("deepq/eps", 0)), 6))
    )
    return build_policy("deepq", network, observations, mode="sample", choice=choice)


def _head(weights: Weights) -> nn.Sequential:
    *hidden, last = tf.indexed_layers(weights, "fully_connected")
    return tf.mlp(hidden, nn.ReLU, tf.layer_norms(weights)).append(tf.dense(*last))
