"""pytorch-a2c-ppo-acktr, which pickles the whole policy and then its observation statistics."""

import re

from torch import nn

from rollcast.policy.transforms import Normalize
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.placeholder import attributes, class_name
from rollcast_exporters.formats.torch_file import submodules
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.networks import ActorCritic
from rollcast_exporters.nn.weights import Weights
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
_KNOWN_LAYER = re.compile(r"dist\.|base\.(main|gru|actor|critic|critic_linear)\.")


def _detect(checkpoint: Checkpoint) -> bool:
    weights = checkpoint.state_dict.renamed(_latest_name)
    has_head = "dist.linear.weight" in weights or "dist.fc_mean.weight" in weights
    return has_head and all(
        _KNOWN_LAYER.match(name) for name in weights if name.endswith(".weight")
    )


def _read(context: ExportContext) -> ImportedPolicy:
    content, weights = context.checkpoint.content, context.state_dict.renamed(_latest_name)
    policy = content[0] if isinstance(content, list | tuple) else content
    weights.ignore(r"base\.action_space\.")  # The policies of 2017 keep it, and act without it.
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
        saved = _normalizer(policy, weights, context.weights.scope("1."))
        setup = TrainingSetup(
            VectorInput(width),
            time_evidence="the framework has --add-timestep",
            normalization=Normalization(saved, bool(saved)),
        )
    # A2C, PPO and ACKTR save the same network.
    return build_policy("actor-critic", network, infer_preprocessing(context, setup), mode="greedy")


def _tower(weights: Weights, hidden: str, head: str) -> nn.Sequential:
    tower = [*layers.read_linears(weights, hidden), layers.read_linear(weights, head)]
    return layers.mlp_with_head(tower, nn.Tanh)


def _latest_name(name: str) -> str:
    """A tensor's name in the last layout, without the wrappers that ACKTR puts around layers."""
    layer, _, leaf = re.sub(r"\.(module|add_bias)\b", "", name).rpartition(".")
    layer = next((new for old, new in _RENAMED.items() if re.fullmatch(old, layer)), layer)
    prefix = "" if layer.startswith(("base.", "dist.")) else "base."
    return f"{prefix}{layer}.{leaf.removeprefix('_')}"


def _normalizer(policy: object, weights: Weights, statistics: Weights) -> Normalize | None:
    if "mean" in statistics:
        statistics.ignore("count$")
        return normalizer(statistics["mean"], statistics["var"])
    if not (moments := weights.scope("base.obs_filter.")):
        return None
    moments.ignore("(count|sum|sum_sqr)$")  # The mean and the deviation were computed from these.
    clip = attributes((submodules(policy) | attributes(policy))["obs_filter"])["clip"]
    return normalizer(moments["mean"], moments["std"] ** 2, epsilon=0, clip=clip)


IMPORTER = Importer("pytorch-a2c-ppo-acktr", _detect, _read)
