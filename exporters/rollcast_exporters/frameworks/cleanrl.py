"""CleanRL's state dicts: DQN, C51, PQN, PPO, SAC, DDPG and TD3."""

from torch import nn

from rollcast.policy.distributions import EpsilonGreedy, Gaussian
from rollcast.policy.spaces import Box
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
from rollcast_exporters.importer import ImportedPolicy, Importer, assumed_activation, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import read_linear, read_linears, sequential_layers
from rollcast_exporters.nn.networks import ActorCritic, DistributionalHead, QNetwork
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import (
    ImageInput,
    ObservationSetup,
    TrainingSetup,
    VectorInput,
)
from rollcast_exporters.preprocessing.statistics import Normalization

_SUFFIX = ".cleanrl_model"
_FIRST_LAYERS = ("network.0", "actor.0", "actor_mean.0", "conv.0", "fc1")
_ATARI_STRIDES = (4, 2, 1)


def _layers(**indices: tuple[int, ...]) -> set[str]:
    return {f"{module}.{index}" for module, each in indices.items() for index in each}


_DQN, _DQN_WIDTHS = _layers(network=(0, 2, 4)), [120, 84]
_DQN_ATARI = _layers(network=(0, 2, 4, 7, 9))
_PPO_ATARI = _layers(network=(0, 2, 4, 7)) | {"actor", "critic"}
_SCALED = {"fc1", "fc2", "action_scale", "action_bias"}
# Its discrete PPO is not among these: anybody's network may hold just an `actor` and a `critic`.
_LAYOUTS = (
    _DQN | {"atoms"},
    _DQN_ATARI,
    _DQN_ATARI | {"atoms"},
    _PPO_ATARI,
    _PPO_ATARI | {"lstm"},
    _layers(actor_mean=(0, 2, 4), critic=(0, 2, 4)) | {"actor_logstd"},
    _SCALED | {"fc_mean", "fc_logstd"},
    _SCALED | {"fc_mu"},
    _layers(conv=(0, 2, 4)) | {"fc1", "fc_logits"},
)


def _detect(checkpoint: Checkpoint) -> bool:
    """Whether the file's name or its exact layers show that CleanRL wrote it."""
    if checkpoint.path.suffix == _SUFFIX:
        return _accepts(checkpoint)
    weights = checkpoint.state_dict
    layout = {name.rpartition(".")[0] or name for name in weights}
    shapes = [shape for name in weights if len(shape := weights.shape(name)) > 1]
    if layout == _DQN:
        return [shape[0] for shape in shapes[:-1]] == _DQN_WIDTHS
    is_convolutional = {"network.7", "conv.0"} & layout
    kernels = [shape[2:] for shape in shapes if len(shape) > 2]
    return layout in _LAYOUTS and kernels == ([(8, 8), (4, 4), (3, 3)] if is_convolutional else [])


def _accepts(checkpoint: Checkpoint) -> bool:
    return any(f"{layer}.weight" in checkpoint.state_dict for layer in _FIRST_LAYERS)


def _read(context: ExportContext) -> ImportedPolicy:
    weights = context.state_dict
    if "fc_logits.weight" in weights:
        body = layers.nature_cnn(weights, [*sequential_layers(weights, "conv"), "fc1"])
        network = ActorCritic(body, read_linear(weights, "fc_logits"))
        return build_policy("SAC", network, _preprocessing(context, "conv.0"), mode="sample")
    if "fc1.weight" in weights:
        return _sac(weights, context)
    if "network.0.weight" not in weights:
        return _ppo(weights, context)
    if "actor.weight" not in weights:
        return _dqn(weights, context)
    body = layers.nature_cnn(weights, sequential_layers(weights, "network"))
    cell = layers.PackedLstm(weights, "lstm") if "lstm.weight_ih_l0" in weights else None
    actor, critic = read_linear(weights, "actor"), read_linear(weights, "critic")
    network = ActorCritic(body, actor, critic, cell=cell)
    return build_policy("PPO", network, _preprocessing(context, "network.0"), mode="sample")


def _dqn(weights: Weights, context: ExportContext) -> ImportedPolicy:
    names = sequential_layers(weights, "network")
    *hidden, head = (name for name in names if len(weights.shape(f"{name}.weight")) in (2, 4))
    body, activation = nn.Sequential(), layers.ACTIVATIONS["relu"]
    if len(weights.shape("network.0.weight")) == 4:
        body.append(layers.Lambda(lambda x: x / 255))
        for name, stride in zip(hidden[:-1], _ATARI_STRIDES, strict=True):
            layer = layers.conv(*layers.weight_and_bias(weights, name), stride=stride)
            body.extend([layer, *_layer_norm_after(weights, name), nn.ReLU()])
        body.append(nn.Flatten())
        hidden = hidden[-1:]
    else:
        activation = assumed_activation(context, "relu")
    for name in hidden:
        body.extend([read_linear(weights, name), *_layer_norm_after(weights, name), activation()])
    algorithm = "PQN" if any(isinstance(layer, nn.LayerNorm) for layer in body) else "DQN"
    atoms = None
    if (support := weights.get("atoms")) is not None:
        bounds = float(support[0]), float(support[-1])
        algorithm, atoms = "C51", DistributionalHead(len(support), bounds)
    network = QNetwork(body, read_linear(weights, head), atoms=atoms)
    choice = EpsilonGreedy(epsilon=context.assume("epsilon", 0.05, FRAMEWORK_DEFAULT))
    observations = _preprocessing(context, "network.0")
    return build_policy(algorithm, network, observations, mode="sample", choice=choice)


def _layer_norm_after(weights: Weights, layer: str) -> list[nn.Module]:
    """The layer norm that PQN puts between a layer and its activation, if there is one."""
    module, _, index = layer.partition(".")
    norm = weights.scope(f"{module}.{int(index) + 1}.")
    output_axes = len(weights.shape(f"{layer}.weight")) - 1
    if set(norm) != {"weight", "bias"} or len(norm.shape("weight")) != output_axes:
        return []
    return [layers.layer_norm(norm["weight"], norm["bias"])]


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
        context.weights.ignore(r"[12]\.fc[123]\.")  # The critics, which it saves after the actor.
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
    weights = context.state_dict
    _, size, *kernel = weights.shape(f"{first_layer}.weight")
    network_input = ImageInput(size, "first", "repeat") if kernel else VectorInput(size)
    # Its continuous PPO always normalises observations, and never saves how.
    normalization = Normalization(used="actor_logstd" in weights)
    return infer_preprocessing(context, TrainingSetup(network_input, normalization=normalization))


IMPORTER = Importer(
    "cleanrl", _detect, _read, checkpoint_files=(rf".*\{_SUFFIX}",), accepts=_accepts
)
