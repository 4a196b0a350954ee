"""rl_games' checkpoints: the actor-critic network of PPO and A2C, and SAC's actor."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import Gaussian
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Box
from rollcast_exporters.actions import (
    action_range,
    continuous_space,
    discrete_space,
    is_bounded,
    narrowed,
    positive_number,
)
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
from rollcast_exporters.frameworks.trainers import runs
from rollcast_exporters.frameworks.trainers.runs import field
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.chains import (
    Chain,
    ChainedActorCritic,
    half,
    output_width,
)
from rollcast_exporters.nn.layers import Activation, Recurrent
from rollcast_exporters.nn.sequential import read_norm, read_sequential
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ObservationSetup, TrainingSetup, VectorInput
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer

_NETWORK, _SAC_ACTOR = "a2c_network.", "actor.trunk"
_TRAINING_ONLY = (
    r"(\w*optimizer|scaler|env_state|assymetric_vf_nets|central_val_stats|critic(_target)?)\."
    r"|last_mean_rewards|epoch$|frame$|_?amp_input_mean_std\.|a2c_network\._disc_"
    r"|\w+_mean_std\.count$"
)
_EPSILON, _CLIP = 1e-5, 5.0


class _WithInput(Recurrent):
    """A chain whose output is followed by its own input."""

    def __init__(self, parts: list[nn.Module]) -> None:
        super().__init__()
        self.chain = Chain(parts)
        self.state_size = self.chain.state_size

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, state = self.chain(x, state)
        return torch.cat([output, x], 1), state


def _plain_name(name: str) -> str:
    """A tensor's name without the key that holds the model, or the prefix of `torch.compile`."""
    name = name.replace("_orig_mod.", "").removeprefix("0.").removeprefix("model.")
    return re.sub(r"^reward_mean_std\.", "value_mean_std.", name)


def _detect(checkpoint: Checkpoint) -> bool:
    names = set(map(_plain_name, checkpoint.tensors))
    is_sac = {f"{_SAC_ACTOR}.0.weight", "critic_target.Q1.0.weight"} <= names
    return (is_sac and "frame" in checkpoint.content) or any(n.startswith(_NETWORK) for n in names)


def _read(context: ExportContext) -> ImportedPolicy:
    # Where statistics are saved twice, the player loads those outside the model last.
    outer = {_plain_name(name) for name in context.weights if not name.startswith("model.")}
    replaced = {n for n in context.weights if n.startswith("model.") and _plain_name(n) in outer}
    weights = context.weights.without(replaced).renamed(_plain_name)
    weights.ignore(_TRAINING_ONLY)
    own = weights.scope(_NETWORK)
    is_known = any(re.match(r"actor_mlp\.|(a_)?rnn\.", name) for name in own) or not own
    if not is_known or any(re.match(r"(actor_)?cnn\.", name) for name in own):
        raise InvalidInputError(
            f"{context.checkpoint} holds a convolutional or custom rl_games network, which "
            "Rollcast does not read. Write the network in torch and give --module."
        )
    mlp = own.scope("actor_mlp.") if own else weights.scope(f"{_SAC_ACTOR}.")
    sizes = [mlp.shape(name) for name in mlp if len(mlp.shape(name)) == 2]
    hidden_sizes = [rows for rows, _ in (sizes if own else sizes[:-1])]
    config = runs.find_config(context, "nn", _config, lambda each: _fits(each, hidden_sizes, own))
    rnn = next(
        (f"{name}.rnn" for name in ("rnn", "a_rnn") if f"{name}.rnn.weight_ih_l0" in own), ""
    )
    rnn = rnn or next((name for name in ("rnn", "a_rnn") if f"{name}.weight_ih_l0" in own), "")
    before_mlp = bool(rnn) and (not sizes or _is_before_mlp(context, config, own, rnn, sizes))
    inputs = own.shape(f"{rnn}.weight_ih_l0")[1] if before_mlp else sizes[0][1]
    observations = _preprocessing(context, weights, config, inputs)
    if recorded := field(config, "network.mlp.activation"):
        name = context.setting("activation", str(recorded))
    else:
        reason = "no config was found; --set config=FILE names it"
        name = context.choose("activation", ("elu", "relu", "tanh", "selu"), reason)
    if not own:
        return _sac(context, weights, config, _activation(name), observations)
    return _actor_critic(context, weights, config, _activation(name), before_mlp, observations)


def _config(content: Any) -> Any:
    """The `params` of a config. IsaacGymEnvs nests them, and keeps its clipping with the task."""
    params = field(content, "params", field(content, "train.params", content))
    if not isinstance(params, dict) or not field(params, "network.mlp"):
        return None
    return params | {"task": field(content, "task.env")}


def _fits(config: Any, hidden_sizes: list[int], own: Weights) -> bool:
    has_rnn = any(re.match(r"(a_)?rnn\.", name) for name in own)
    units = field(config, "network.mlp.units", [])
    has_same_sizes = units in (hidden_sizes, tuple(hidden_sizes))
    return has_same_sizes and has_rnn == bool(field(config, "network.rnn"))


def _activation(name: Any) -> Activation:
    return layers.activation_named("identity" if str(name) == "None" else str(name))


def _is_before_mlp(
    context: ExportContext, config: Any, own: Weights, rnn: str, sizes: list[tuple[int, ...]]
) -> bool:
    if config:
        return bool(field(config, "network.rnn.before_mlp"))
    inputs, units = (own.shape(f"{rnn}.weight_{side}_l0")[1] for side in ("ih", "hh"))
    mlp_inputs, mlp_outputs = sizes[0][1], sizes[-1][0]
    features = own.shape("value.weight")[1]
    fits_before = mlp_inputs in (units, units + inputs) and features == mlp_outputs
    fits_after = inputs in (mlp_outputs, mlp_outputs + mlp_inputs)
    if fits_before and fits_after and features in (units, units + mlp_inputs):
        return context.assume("rnn_before_mlp", False, FRAMEWORK_DEFAULT)
    return fits_before


def _preprocessing(
    context: ExportContext, weights: Weights, config: Any, inputs: int
) -> ObservationSetup:
    statistics = None
    if "running_mean_std.running_mean" in weights:
        moments = (weights[f"running_mean_std.running_{name}"] for name in ("mean", "var"))
        statistics = normalizer(*moments, epsilon=_EPSILON, clip=_CLIP)
    used = statistics is not None or field(config, "config.normalize_input") is True
    recorded = field(config, "env.clip_observations", field(config, "task.clipObservations"))
    steps = []
    if clip := context.setting("clip_observations", positive_number(recorded) or 0.0):
        steps.append(normalizer(np.zeros(inputs), np.ones(inputs), epsilon=0, clip=clip))
    names = (
        field(config, f"config.{key}")
        for key in ("env_config.env_name", "env_config.name", "env_name")
    )
    env_id = next((name for name in names if re.fullmatch(r"[\w/-]+-v\d+", str(name))), None)
    setup = TrainingSetup(
        VectorInput(inputs),
        recipe=Recipe(id=env_id),
        steps=steps,
        normalization=Normalization(statistics, used=used),
    )
    return infer_preprocessing(context, setup)


def _mlp(own: Weights, prefix: str, activation: Activation) -> list[nn.Module]:
    if f"{prefix}.linears.0.weight" not in own:
        return [read_sequential(own, prefix, activation, activated=True)]
    # D2RL gives every layer the input again, and puts only the first norm after its activation.
    parts: list[nn.Module] = []
    for index, layer in enumerate(layers.read_linears(own, f"{prefix}.linears")):
        name = f"{prefix}.norm_layers.{index}"
        norm = read_norm(own, name) if f"{name}.weight" in own else nn.Identity()
        parts = (
            [_WithInput(parts), layer, norm, activation()] if index else [layer, activation(), norm]
        )
    return parts


def _body(
    own: Weights, side: str, activation: Activation, before_mlp: bool, features: int
) -> list[nn.Module]:
    """The actor's or the critic's layers. Their sizes show where the input is joined on again."""
    mlp = _mlp(own, "critic_mlp" if side == "c_" else "actor_mlp", activation)
    prefix = f"{side}rnn.rnn" if f"{side}rnn.rnn.weight_ih_l0" in own else f"{side}rnn"
    rnn: list[nn.Module] = [*layers.read_rnn(own, prefix)]
    if not rnn:
        return mlp
    if f"{side}layer_norm.weight" in own:
        rnn.append(read_norm(own, f"{side}layer_norm"))
    inputs, units = (own.shape(f"{prefix}.weight_{each}_l0")[1] for each in ("ih", "hh"))
    linears = [part for part in Chain(mlp).modules() if isinstance(part, nn.Linear)]
    if before_mlp:
        width = linears[0].in_features if linears else features
        return [*([_WithInput(rnn)] if width > units else rnn), *mlp]
    parts = [*([_WithInput(mlp)] if inputs > linears[-1].out_features else mlp), *rnn]
    return [_WithInput(parts)] if features > units else parts


def _actor_critic(
    context: ExportContext,
    weights: Weights,
    config: Any,
    activation: Activation,
    before_mlp: bool,
    observations: ObservationSetup,
) -> ImportedPolicy:
    own = weights.scope(_NETWORK)
    own = own.renamed(lambda name: name.replace("value.value_linear.", "value."))
    is_separate = any(name.startswith(("critic_mlp.", "c_rnn.")) for name in own)
    values, features = own.shape("value.weight")
    body = Chain(_body(own, "a_" if is_separate else "", activation, before_mlp, features))
    parts = _body(own, "c_", activation, before_mlp, features) if is_separate else []
    parts += [
        layers.read_linear(own, "value"),
        _activation(field(config, "network.value_activation"))(),
    ]
    if "value_mean_std.running_mean" in weights:
        mean, variance = (weights[f"value_mean_std.running_{name}"] for name in ("mean", "var"))
        parts += [nn.Hardtanh(-_CLIP, _CLIP), layers.Affine(np.sqrt(variance + _EPSILON), mean)]
    critic: Chain | None = Chain(parts)
    if values > 1 or any(name.startswith("assymetric_vf_nets.") for name in weights):
        reason = f"gives {values} values" if values > 1 else "reads privileged observations"
        context.note(f"The critic {reason}, so the policy gives no value.")
        critic = None
    if "mu.weight" in own:
        actor, log_std, space = _gaussian(context, own, config, observations)
        network = ChainedActorCritic(body, actor, critic, shared=not is_separate, log_std=log_std)
        return build_policy("PPO", network, observations, mode="greedy", action_space=space)
    names = layers.sequential_layers(own, "logits") or ["logits"]
    matrices, biases = zip(*(layers.weight_and_bias(own, name) for name in names), strict=True)
    actor = layers.linear(np.concatenate(matrices), np.concatenate(biases))
    network = ChainedActorCritic(body, actor, critic, shared=not is_separate)
    branches = observations.env.action_space or discrete_space(tuple(map(len, biases)))
    return build_policy("PPO", network, observations, mode="greedy", action_space=branches)


def _gaussian(
    context: ExportContext, own: Weights, config: Any, observations: ObservationSetup
) -> tuple[nn.Module, nn.Module, Box]:
    """The mean and the log standard deviation in the environment's units, and their space."""
    model = field(config, "model.name", "continuous_a2c_logstd")
    if model == "continuous_a2c_tanh":
        raise InvalidInputError(
            f"{context.checkpoint} is a {model} model, whose mean rl_games squashes in training "
            "but not in its player. Write the network in torch and give --module."
        )
    head = layers.read_linear(own, "mu")
    space = continuous_space(observations, head.out_features)
    final = field(config, "network.space.continuous.mu_activation", "None")
    if not config:
        final = context.assume("mu_activation", "None", "no config was found, and most have none")
    actor = nn.Sequential(head, _activation(final)())
    log_std = nn.Sequential(
        layers.Constant(own["sigma"]) if "sigma" in own else layers.read_linear(own, "sigma"),
        _activation(field(config, "network.space.continuous.sigma_activation"))(),
    )
    if model == "continuous_a2c":
        log_std.append(layers.Lambda(lambda x: x.clamp(min=1e-6).log()))
    if config:
        is_clipped = context.setting(
            "clip_actions", field(config, "config.clip_actions") is not False
        )
    else:
        is_clipped = context.assume("clip_actions", True, FRAMEWORK_DEFAULT)
    if is_clipped:
        low, high = action_range(_action_scale(context, config, space), space)
        actor.append(layers.stretch(low, high))
        log_std.append(layers.Affine(1, np.log((high - low) / 2)))
        space = narrowed(space, low, high)
    if clip := positive_number(
        field(config, "env.clip_actions", field(config, "task.clipActions"))
    ):
        space = narrowed(space, -clip, clip)
    return actor, log_std, space


def _action_scale(context: ExportContext, config: Any, space: Box) -> str:
    # Isaac Lab's wrapper shows the trainer an action space of this size.
    if recorded := positive_number(field(config, "env.clip_actions")):
        return context.setting("action_scale", str(recorded))
    if is_bounded(space):
        return context.setting("action_scale", "bounds")
    return context.assume("action_scale", "1", "no file records the environment's action bounds")


def _sac(
    context: ExportContext,
    weights: Weights,
    config: Any,
    activation: Activation,
    observations: ObservationSetup,
) -> ImportedPolicy:
    trunk, whole = read_sequential(weights, _SAC_ACTOR, activation), nn.Identity()
    space = continuous_space(observations, output_width(trunk) // 2)
    low, high = np.array(field(config, "network.log_std_bounds", (-5, 2)), float)
    log_std = nn.Sequential(half(whole, 1), layers.Squash(low, high))
    # Its player does not stretch actions to the environment's bounds.
    space = narrowed(space, *action_range(context.setting("action_scale", "1"), space))
    network = ChainedActorCritic(Chain([trunk]), half(whole, 0), log_std=log_std)
    choice = Gaussian(squashed=True)
    return build_policy(
        "SAC", network, observations, mode="greedy", choice=choice, action_space=space
    )


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    """The best checkpoint, which has the run's plain name, or else the latest."""
    if folder.name != "nn":
        return folder / "nn" if not checkpoints and any(folder.glob("nn/*.pth")) else None
    best = [file for file in checkpoints if not re.search(r"^last_|_ep_\d", file.name)]
    return best[0] if len(best) == 1 else runs.latest(checkpoints, r".*_ep_?(\d+).*\.pth")


IMPORTER = Importer("rl_games", _detect, _read, _claim_folder, subfolders=("nn",))
