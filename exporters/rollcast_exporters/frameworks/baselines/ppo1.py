"""ppo1, and trpo from before August 2018, which share their policies."""

import re

from torch import nn

from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.baselines.backbones import preprocessing_for, running_filter
from rollcast_exporters.importer import ImportedPolicy, build_policy
from rollcast_exporters.nn import tf_layers as tf
from rollcast_exporters.nn.layers import Constant
from rollcast_exporters.nn.networks import ActorCritic
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.spec import ImageInput, VectorInput


def detect(checkpoint: Checkpoint) -> bool:
    """Whether the weights hold one of ppo1's policy heads."""
    weights = _policy(checkpoint.state_dict)
    return any(tf.has_layer(weights, layer) for layer in ("pol/final", "logits", "pol/logits"))


def read(context: ExportContext) -> ImportedPolicy:
    """Import the policy, with the observation filter that is part of it."""
    weights = _policy(context.state_dict)
    context.state_dict.ignore("oldpi/|adversary/")  # The last policy, and GAIL's discriminator.
    if tf.has_layer(weights, "logits"):
        heads = (tf.read_dense(weights, name) for name in ("logits", "value"))
        network = ActorCritic(tf.nature_cnn(weights, "l", "lin"), *heads)
    else:
        saved = weights.get("pol/logstd" if "pol/logstd" in weights else "logstd")
        log_std = None if saved is None else Constant(saved)
        towers = (_tower(weights.scope(scope)) for scope in ("pol/", "vf/"))
        network = ActorCritic(nn.Identity(), *towers, log_std=log_std)
    name = next(name for name in ("l1", "pol/l1", "pol/fc1") if tf.has_layer(weights, name))
    first, _ = tf.weight_and_bias(weights, name)
    statistics = None if first.ndim == 4 else running_filter(weights.scope("obfilter/"))
    size = first.shape[-2]
    network_input = ImageInput(size, "last", "repeat") if first.ndim == 4 else VectorInput(size)
    observations = preprocessing_for(context, network_input, statistics)
    return build_policy("ppo1", network, observations, mode="sample")


def _policy(saved: Weights) -> Weights:
    """The policy's weights, with the prefixes of 2017 (`polfc1`) turned into scopes (`pol/fc1`)."""
    return saved.scope("pi/").renamed(lambda name: re.sub(r"^(pol|vf)(?=fc|final)", r"\1/", name))


def _tower(weights: Weights) -> nn.Sequential:
    if tf.has_layer(weights, "l1"):
        body = tf.nature_cnn(weights, "l", "lin")
    else:
        body = tf.mlp(tf.indexed_layers(weights, "fc"), nn.Tanh)
    head = next(name for name in ("final", "logits", "value") if tf.has_layer(weights, name))
    return body.append(tf.read_dense(weights, head))
