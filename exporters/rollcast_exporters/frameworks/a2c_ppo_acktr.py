"""pytorch-a2c-ppo-acktr, which pickles the whole policy and then its observation statistics."""

import re

from torch import nn

from rollcast.policy.transforms import Normalize
from rollcast_client.types import Array
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.placeholder import attributes, class_name
from rollcast_exporters.formats.torch_file import submodules
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.networks import ActorCritic
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ImageInput, TrainingSetup, VectorInput
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer

# The layer names of 2017 and early 2018, and what they became. At first biases were layers too.
_RENAMED = {
    "conv1|ab1": "base.main.0",
    "conv2|ab2": "base.main.2",
    "conv3|ab3": "base.main.4",
    "linear1|ab_fc1": "base.main.7",
    "a_fc1|a_ab1": "base.actor.0",
    "a_fc2|a_ab2": "base.actor.2",
    "v_fc1|v_ab1": "base.critic.0",
    "v_fc2|v_ab2": "base.critic.2",
    r"critic_linear|ab_fc2|v_fc3|v_ab3|(base\.)?critic\.4": "base.critic_linear",
    "actor_linear|ab_fc3": "dist.linear",
    "a_fc_mean|a_ab_mean": "dist.fc_mean",
    "a_ab_logstd": "dist.logstd",
}
_KNOWN_LAYER = re.compile(r"dist\.|base\.(main|gru|actor|critic|critic_linear|obs_filter)\.")


def _detect(checkpoint: Checkpoint) -> bool:
    weights = _weights(checkpoint)
    has_head = "dist.linear.weight" in weights or "dist.fc_mean.weight" in weights
    return has_head and all(map(_KNOWN_LAYER.match, weights))


def _read(context: ExportContext) -> ImportedPolicy:
    content, weights = context.checkpoint.content, _weights(context.checkpoint)
    policy, statistics = content if isinstance(content, list | tuple) else (content, None)
    convolutional = layers.sequential_layers(weights, "base.main")
    recurrent = any(name.startswith("base.gru.") for name in weights)
    cell = layers.Gru(weights, "base.gru") if recurrent else None
    continuous = "dist.fc_mean.weight" in weights
    actor = _tower(weights, "base.actor", "dist.fc_mean" if continuous else "dist.linear")
    critic = _tower(weights, "base.critic", "base.critic_linear")
    body = layers.nature_cnn(weights, convolutional) if convolutional else nn.Identity()
    log_std = layers.Constant(weights["dist.logstd.bias"]) if continuous else None
    network = ActorCritic(body, actor, critic, cell=cell, log_std=log_std)
    network.bernoulli = class_name(submodules(policy).get("dist")) == "Bernoulli"
    if convolutional:
        setup = TrainingSetup(ImageInput(weights["base.main.0.weight"].shape[1], "first"))
    else:
        width = cell.from_input.in_features if cell else weights["base.actor.0.weight"].shape[1]
        saved = _normalizer(policy, statistics)
        setup = TrainingSetup(VectorInput(width), normalization=Normalization(saved, bool(saved)))
    # A2C, PPO and ACKTR save the same network.
    return build_policy("actor-critic", network, infer_preprocessing(context, setup), mode="greedy")


def _tower(weights: layers.Weights, hidden: str, head: str) -> nn.Sequential:
    tower = [*layers.read_linears(weights, hidden), layers.read_linear(weights, head)]
    return layers.mlp_with_head(tower, nn.Tanh)


def _weights(checkpoint: Checkpoint) -> dict[str, Array]:
    """Under the names of the last layout, without the wrappers that ACKTR puts around layers."""
    weights = {}
    for name, array in checkpoint.arrays.items():
        layer, _, leaf = re.sub(r"\.(module|add_bias)\b", "", name).rpartition(".")
        layer = next((new for old, new in _RENAMED.items() if re.fullmatch(old, layer)), layer)
        prefix = "" if layer.startswith(("base.", "dist.")) else "base."
        weights[f"{prefix}{layer}.{leaf.removeprefix('_')}"] = array
    return weights


def _normalizer(policy: object, statistics: object) -> Normalize | None:
    if moments := attributes(statistics):
        return normalizer(moments["mean"], moments["var"])
    own_filter = attributes((submodules(policy) | attributes(policy)).get("obs_filter"))
    if not own_filter:
        return None
    moments = own_filter.get("_buffers", own_filter)
    return normalizer(moments["mean"], moments["std"] ** 2, epsilon=0, clip=own_filter["clip"])


IMPORTER = Importer("pytorch-a2c-ppo-acktr", _detect, _read)
