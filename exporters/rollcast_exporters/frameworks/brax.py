"""The parameters that Brax's PPO and SAC return: a normaliser, a policy, and perhaps a critic."""

import re
from collections.abc import Sequence

import numpy as np
from torch import nn
from torch.nn.functional import softplus

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import Gaussian
from rollcast.policy.spaces import Box
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.networks import ActorCritic
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import TrainingSetup, VectorInput
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer

_FIRST_LAYER = re.compile(r"(1\.(?:policy\.)?params\.)(?:MLP_0\.)?hidden_0\.kernel")
_SAC_SIZES = [256, 256]
_MIN_STD, _NORM_EPSILON = 0.001, 1e-6


def _policy_prefix(checkpoint: Checkpoint) -> str | None:
    return next((m[1] for name in checkpoint.tensors if (m := _FIRST_LAYER.fullmatch(name))), None)


def _detect(checkpoint: Checkpoint) -> bool:
    has_normalizer = any(name.startswith("0.summed_variance") for name in checkpoint.tensors)
    return has_normalizer and _policy_prefix(checkpoint) is not None


def _read(context: ExportContext) -> ImportedPolicy:
    weights, prefix = context.weights, str(_policy_prefix(context.checkpoint))
    policy = weights.scope(prefix)
    values = weights.scope("1.value.params." if "policy" in prefix else "2.params.")
    is_normal = "MLP_0.hidden_0.kernel" in policy
    hidden = policy.scope("MLP_0.") if is_normal else policy
    sizes = [hidden.shape(f"hidden_{number}.kernel") for number in range(_depth(hidden))]
    # Older versions of PPO saved no critic either, so only SAC's usual sizes tell the two apart.
    is_sac = not values and [outputs for _, outputs in sizes[:-1]] == _SAC_SIZES
    usual = ["relu", "swish"] if is_sac else ["swish", "relu"]
    name = _choose_or_assume(context, "activation", [*usual, "tanh", "elu"], FRAMEWORK_DEFAULT)
    activation = layers.activation_named(name)

    has_keys = "0.mean" not in weights
    normalization = _normalization(context, has_keys)
    setup = TrainingSetup(VectorInput(sizes[0][0]), normalization=normalization, guess_env=False)
    observations = infer_preprocessing(context, setup)
    critic = None
    if values and not has_keys and "hidden_0.kernel" in values:
        critic = _mlp(values, activation)
    elif values:
        values.ignore()
        context.note("The critic is left out: it is distributional, or may read other inputs.")

    body = _mlp(hidden, activation, activate_last=is_normal)
    if is_normal:
        count, mean = policy.shape("Dense_0.kernel")[1], _dense(policy, "Dense_0")
        network = ActorCritic(nn.Identity(), body.append(mean), critic, log_std=_fixed_std(policy))
    else:
        count = sizes[-1][1] // 2
        log_std = layers.Lambda(lambda x: (softplus(x[:, count:]) + _MIN_STD).log())
        network = ActorCritic(
            nn.Identity(),
            nn.Sequential(body, layers.Lambda(lambda x: x[:, :count])),
            critic,
            log_std=nn.Sequential(body, log_std),
        )
    limits = np.full(count, np.inf if is_normal else 1.0)
    return build_policy(
        "PPO" if values else "SAC or PPO",
        network,
        observations,
        mode="greedy",
        choice=Gaussian(squashed=not is_normal),
        action_space=observations.env.action_space or Box.between(-limits, limits, "float32"),
    )


def _choose_or_assume(
    context: ExportContext, key: str, candidates: Sequence[str], reason: str
) -> str:
    """Choose by play with --env, or else assume the first: Brax's own environments do not run."""
    if context.has_env:
        return context.choose(key, candidates, reason)
    return context.assume(key, candidates[0], reason)


def _normalization(context: ExportContext, has_keys: bool) -> Normalization:
    saved, end = context.weights.scope("0."), ""
    if has_keys:
        keys = list(saved.scope("mean."))
        usual = "state" if "state" in keys else keys[0]
        end = "." + context.assume("observation_key", usual, FRAMEWORK_DEFAULT, choices=keys)
        context.note(f"The policy takes only the part {end[1:]!r} of Brax's observations.")
    deviation = saved[f"std{end}"].astype(float)
    statistics = normalizer(saved[f"mean{end}"], deviation**2, epsilon=0, clip=None)
    saved.ignore(r"count|summed_variance|std_eps|mode|(mean|std)\.")
    reason = "Brax saves statistics whether or not it used them, and its examples use them"
    used = _choose_or_assume(context, "normalize", ["true", "false"], reason) != "false"
    return Normalization(statistics, used=used)


def _depth(weights: Weights) -> int:
    return sum(bool(re.fullmatch(r"hidden_\d+\.kernel", name)) for name in weights)


def _dense(weights: Weights, name: str) -> nn.Linear:
    return layers.linear(weights[f"{name}.kernel"].T, weights.get(f"{name}.bias"))


def _mlp(
    weights: Weights, activation: layers.Activation, *, activate_last: bool = False
) -> nn.Sequential:
    parts, depth = nn.Sequential(), _depth(weights)
    for number in range(depth):
        parts.append(_dense(weights, f"hidden_{number}"))
        if number < depth - 1 or activate_last:
            parts.append(activation())
        if norm := weights.scope(f"LayerNorm_{number}."):
            parts.append(layers.layer_norm(norm["scale"], norm["bias"], epsilon=_NORM_EPSILON))
    return parts


def _fixed_std(policy: Weights) -> nn.Module:
    if "std_param.value" in policy:
        return layers.Constant(np.log(np.abs(policy["std_param.value"])))
    if "std_logparam.log_value" in policy:
        return layers.Constant(policy["std_logparam.log_value"])
    raise InvalidInputError("Brax's normal policy with state_dependent_std is not supported.")


IMPORTER = Importer("brax", _detect, _read)
