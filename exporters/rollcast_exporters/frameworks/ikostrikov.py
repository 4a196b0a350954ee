"""pytorch-a2c-ppo-acktr, which pickles the whole policy and then its observation statistics."""

import re
from typing import Any

from torch import Tensor, nn

from rollcast.agents import OBSERVATION, Array
from rollcast.policy.choice import Gaussian, Softmax
from rollcast.policy.graph import NEXT_STATE
from rollcast.policy.spaces import Box, Discrete, MultiBinary
from rollcast.policy.steps import Normalize
from rollcast_exporters import layers
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.containers.standin import attributes, class_name
from rollcast_exporters.containers.torch_file import module_weights
from rollcast_exporters.context import Context
from rollcast_exporters.layers import Weights, numbered, pair
from rollcast_exporters.scene import guess_env_id
from rollcast_exporters.source import Framework, Source, Tensors
from rollcast_exporters.statistics import normalizer
from rollcast_exporters.surroundings import atari_surroundings, vector_surroundings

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


class ActorCritic(nn.Module):
    def __init__(self, weights: Weights, *, bernoulli: bool) -> None:
        super().__init__()
        convolutional = numbered(weights, "base.main")
        self.body = layers.nature_cnn(weights, convolutional) if convolutional else layers.Divide(1)
        recurrent = any(name.startswith("base.gru.") for name in weights)
        self.gru = layers.GruCell(weights, "base.gru") if recurrent else None
        self.actor, self.critic = (
            layers.chain(
                (layers.linear(*pair(weights, n)) for n in numbered(weights, tower)), nn.Tanh
            )
            for tower in ("base.actor", "base.critic")
        )
        self.value = layers.linear(*pair(weights, "base.critic_linear"))
        continuous = "dist.fc_mean.weight" in weights
        self.head = layers.linear(*pair(weights, "dist.fc_mean" if continuous else "dist.linear"))
        self.log_std = layers.constant(weights["dist.logstd.bias"].ravel()) if continuous else None
        self.bernoulli = bernoulli

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        features, outputs = self.body(inputs[OBSERVATION]).flatten(1), {}
        if self.gru is not None:
            features = outputs[NEXT_STATE] = self.gru(features, state)
        outputs["value"] = self.value(self.critic(features))
        head = self.head(self.actor(features))
        if self.log_std is not None:
            return outputs | {"mean": head, "log_std": self.log_std.expand_as(head)}
        return outputs | {"logits": layers.bernoulli_as_pairs(head) if self.bernoulli else head}


def _recognises(checkpoint: Checkpoint) -> bool:
    weights = _weights(_parts(checkpoint)[0])
    has_head = "dist.linear.weight" in weights or "dist.fc_mean.weight" in weights
    return has_head and "base.critic_linear.weight" in weights


def _read(context: Context) -> Source:
    policy, statistics = _parts(context.checkpoint)
    weights = _weights(policy)
    distribution = class_name(attributes(policy).get("_modules", {}).get("dist"))
    network = ActorCritic(weights, bernoulli=distribution == "Bernoulli")
    trained_on = guess_env_id(context)
    if "base.main.0.weight" in weights:
        frames = weights["base.main.0.weight"].shape[1]
        surroundings = atari_surroundings(
            context,
            trained_on,
            preset="baselines",
            frames=frames,
            channels="first",
            padding="zeros",
        )
    else:
        first = network.gru.from_input if network.gru else network.actor[0]
        assert isinstance(first, nn.Linear)
        surroundings = vector_surroundings(
            context, trained_on, width=first.in_features, statistics=_normalizer(policy, statistics)
        )
    outputs, continuous = network.head.out_features, network.log_std is not None
    discrete = MultiBinary(shape=(outputs,)) if network.bernoulli else Discrete(n=outputs)
    return Source(
        algorithm="actor-critic",  # A2C, PPO and ACKTR save the same network.
        network=network,
        observation_space=surroundings.observation_space,
        action_space=surroundings.action_space(Box(shape=(outputs,)) if continuous else discrete),
        action_names=surroundings.scene.action_names,
        recipe=surroundings.scene.recipe,
        pipeline=surroundings.pipeline,
        choice=Gaussian() if continuous else Softmax(),
        default_mode="greedy",
        state_size=network.gru.size if network.gru else 0,
    )


def _parts(checkpoint: Checkpoint) -> tuple[Any, Any]:
    content = checkpoint.content
    is_pair = isinstance(content, list | tuple) and len(content) == 2
    return (content[0], content[1]) if is_pair else (content, None)


def _weights(policy: object) -> dict[str, Array]:
    """Under the names of the last layout, without the wrappers that ACKTR puts around layers."""
    weights = {}
    for name, array in (policy if isinstance(policy, dict) else module_weights(policy)).items():
        layer, _, leaf = re.sub(r"\.(module|add_bias)\b", "", str(name)).rpartition(".")
        layer = next((new for old, new in _RENAMED.items() if re.fullmatch(old, layer)), layer)
        prefix = "" if layer.startswith(("base.", "dist.")) else "base."
        weights[f"{prefix}{layer}.{leaf.removeprefix('_')}"] = array
    return weights


def _normalizer(policy: object, statistics: object) -> Normalize | None:
    if moments := attributes(statistics):
        return normalizer(moments["mean"], moments["var"])
    found = attributes(policy)
    own_filter = attributes(found.get("obs_filter") or found.get("_modules", {}).get("obs_filter"))
    if not own_filter:
        return None
    moments = own_filter.get("_buffers", own_filter)
    return normalizer(moments["mean"], moments["std"] ** 2, epsilon=0, clip=own_filter["clip"])


FRAMEWORK = Framework("pytorch-a2c-ppo-acktr", _recognises, _read)
