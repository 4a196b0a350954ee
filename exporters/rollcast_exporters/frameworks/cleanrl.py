"""CleanRL's state dicts: DQN, C51, PPO, SAC, DDPG and TD3."""

from torch import nn

from rollcast.policy.distributions import EpsilonGreedy, Gaussian
from rollcast.policy.spaces import Box
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
from rollcast_exporters.importer import ImportedPolicy, Importer, assumed_activation, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import Weights, read_linear, read_linears, sequential_layers
from rollcast_exporters.nn.networks import ActorCritic, DistributionalHead, QNetwork
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import (
    ImageInput,
    ObservationSetup,
    TrainingSetup,
    VectorInput,
)
from rollcast_exporters.preprocessing.statistics import Normalization

# The modules that each of its scripts saves.
_DQN = ({"network"}, {"network", "atoms"})
_PPO = ({"actor", "critic"}, {"actor_mean", "actor_logstd", "critic"})
_PPO_ATARI = ({"network", "actor", "critic"}, {"network", "lstm", "actor", "critic"})
_SCALED = {"fc1", "fc2", "action_scale", "action_bias"}
_SAC = (_SCALED | {"fc_mean", "fc_logstd"}, _SCALED | {"fc_mu"})
_SAC_ATARI = ({"conv", "fc1", "fc_logits"},)


def _modules(checkpoint: Checkpoint) -> set[str]:
    return {name.partition(".")[0] for name in checkpoint.arrays}


def _detect(checkpoint: Checkpoint) -> bool:
    return _modules(checkpoint) in (*_DQN, *_PPO, *_PPO_ATARI, *_SAC, *_SAC_ATARI)


def _read(context: ExportContext) -> ImportedPolicy:
    modules, weights = _modules(context.checkpoint), context.checkpoint.arrays
    if modules in _DQN:
        return _dqn(weights, context)
    if modules in _PPO:
        return _ppo(weights, context)
    if modules in _SAC:
        return _sac(weights, context)
    if modules in _SAC_ATARI:
        body = layers.nature_cnn(weights, [*sequential_layers(weights, "conv"), "fc1"])
        network = ActorCritic(body, read_linear(weights, "fc_logits"))
        return build_policy("SAC", network, _preprocessing(context, "conv.0"), mode="sample")
    body = layers.nature_cnn(weights, sequential_layers(weights, "network"))
    cell = layers.PackedLstm(weights, "lstm") if "lstm" in modules else None
    actor, critic = read_linear(weights, "actor"), read_linear(weights, "critic")
    network = ActorCritic(body, actor, critic, cell=cell)
    return build_policy("PPO", network, _preprocessing(context, "network.0"), mode="sample")


def _dqn(weights: Weights, context: ExportContext) -> ImportedPolicy:
    *hidden, head = sequential_layers(weights, "network")
    if weights["network.0.weight"].ndim == 4:
        body = layers.nature_cnn(weights, hidden)
    else:
        activation = assumed_activation(context, "relu")
        body = layers.mlp(read_linears(weights, "network")[:-1], activation)
    algorithm, atoms = "DQN", None
    if (support := weights.get("atoms")) is not None:
        bounds = float(support[0]), float(support[-1])
        algorithm, atoms = "C51", DistributionalHead(len(support), bounds)
    network = QNetwork(body, read_linear(weights, head), atoms=atoms)
    choice = EpsilonGreedy(epsilon=context.assume("epsilon", 0.05, FRAMEWORK_DEFAULT))
    observations = _preprocessing(context, "network.0")
    return build_policy(algorithm, network, observations, mode="sample", choice=choice)


def _ppo(weights: Weights, context: ExportContext) -> ImportedPolicy:
    continuous = "actor_logstd" in weights
    actor_name = "actor_mean" if continuous else "actor"
    activation = assumed_activation(context, "tanh")
    actor = layers.mlp_with_head(read_linears(weights, actor_name), activation)
    critic = layers.mlp_with_head(read_linears(weights, "critic"), activation)
    log_std = layers.Constant(weights["actor_logstd"]) if continuous else None
    network = ActorCritic(nn.Identity(), actor, critic, log_std=log_std)
    return build_policy("PPO", network, _preprocessing(context, f"{actor_name}.0"), mode="sample")


def _sac(weights: Weights, context: ExportContext) -> ImportedPolicy:
    scale, bias = weights["action_scale"].ravel(), weights["action_bias"].ravel()
    space = Box.between(bias - scale, bias + scale, "float32")
    body = layers.mlp((read_linear(weights, name) for name in ("fc1", "fc2")), nn.ReLU)
    observations = _preprocessing(context, "fc1")
    if "fc_mu.weight" in weights:
        actor = nn.Sequential(read_linear(weights, "fc_mu"), layers.Squash(*space.bounds))
        network = ActorCritic(body, actor, actor_gives="action")
        return build_policy("DDPG or TD3", network, observations, mode="greedy", action_space=space)
    bounded = layers.Lambda(lambda x: -5 + 3.5 * (x.tanh() + 1))
    log_std = nn.Sequential(read_linear(weights, "fc_logstd"), bounded)
    network = ActorCritic(body, read_linear(weights, "fc_mean"), log_std=log_std)
    choice = Gaussian(squashed=True)
    return build_policy(
        "SAC", network, observations, mode="sample", choice=choice, action_space=space
    )


def _preprocessing(context: ExportContext, first_layer: str) -> ObservationSetup:
    weights = context.checkpoint.arrays
    first = weights[f"{first_layer}.weight"]
    size = first.shape[1]
    network_input = ImageInput(size, "first", "repeat") if first.ndim == 4 else VectorInput(size)
    # Its continuous PPO always normalises observations, and never saves how.
    normalization = Normalization(used="actor_logstd" in weights)
    return infer_preprocessing(context, TrainingSetup(network_input, normalization=normalization))


IMPORTER = Importer("cleanrl", _detect, _read, checkpoint_files=(r".*\.cleanrl_model",))
