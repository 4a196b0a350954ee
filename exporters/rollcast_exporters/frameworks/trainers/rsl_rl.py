"""rsl_rl's checkpoints, as Isaac Lab, legged_gym, mjlab and Genesis runs leave them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import softplus

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import Gaussian
from rollcast.policy.spaces import Box
from rollcast.policy.transforms import Normalize
from rollcast_exporters.actions import (
    continuous_space,
    narrowed,
    positive_number,
)
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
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
from rollcast_exporters.nn.sequential import read_sequential
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ObservationSetup, TrainingSetup, VectorInput
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer

# Before version 4 one module held every model. These give its tensors their present names.
_OLD_NAMES = (
    (r"model_state_dict\.(actor|critic|student|teacher)\.", r"\1_state_dict.mlp."),
    (r"model_state_dict\.(\w+)_obs_normalizer\.", r"\1_state_dict.obs_normalizer."),
    (r"model_state_dict\.memory_a\.", "actor_state_dict.rnn."),
    (r"model_state_dict\.memory_c\.", "critic_state_dict.rnn."),
    (r"model_state_dict\.memory_s\.", "student_state_dict.rnn."),
    (r"model_state_dict\.memory_t\.", "teacher_state_dict.rnn."),
    (r"model_state_dict\.((log_)?std)$", r"ROLE_state_dict.\1"),
    (r"obs_norm_state_dict\.", "ROLE_state_dict.obs_normalizer."),
    (r"(critic|privileged)_obs_norm_state_dict\.", "critic_state_dict.obs_normalizer."),
)
_TRAINING_ONLY = r"(\w*optimizer|rnd|teacher|\w*discriminator|amp)\w*\.|infos\."
_FIRST_LAYER = re.compile(
    r"(model_state_dict\.(actor|student)|(actor|student)_state_dict\.mlp)\.(0|input_layer)\.weight"
)
_ACTIVATIONS = {"lrelu": "leaky_relu", "crelu": "celu"}
_HETEROSCEDASTIC, _BETA = "HeteroscedasticGaussianDistribution", "BetaDistribution"
_DISTRIBUTIONS = ("scalar_std", "log_std", "beta", "none")


@dataclass(frozen=True)
class _Model:
    """An actor, a student or a critic: its tensors, and the run's config."""

    role: str
    weights: Weights
    config: Any

    def option(self, name: str, default: Any = None) -> Any:
        """A value of its own section of the config, or of the one section before version 4."""
        return field(
            self.config, f"{self.role}.{name}", field(self.config, f"policy.{name}", default)
        )

    @property
    def inputs(self) -> int:
        recurrent = "rnn.rnn.weight_ih_l0"
        return self.weights.shape(recurrent if recurrent in self.weights else "mlp.0.weight")[1]

    @property
    def statistics(self) -> Normalize | None:
        if "obs_normalizer._mean" not in self.weights:
            return None
        self.weights.ignore(r"obs_normalizer\.(_var|count)$")
        mean, deviation = (self.weights[f"obs_normalizer._{name}"] for name in ("mean", "std"))
        return normalizer(mean, (deviation.astype(float) + 1e-2) ** 2, epsilon=0, clip=None)

    def parts(self, activation: str) -> list[nn.Module]:
        function = layers.activation_named(_ACTIVATIONS.get(activation, activation))
        return [
            *layers.read_rnn(self.weights, "rnn.rnn"),
            read_sequential(self.weights, "mlp", function),
        ]


def _detect(checkpoint: Checkpoint) -> bool:
    has_infos = isinstance(checkpoint.content, dict) and "infos" in checkpoint.content
    return has_infos and any(map(_FIRST_LAYER.fullmatch, checkpoint.tensors))


def _read(context: ExportContext) -> ImportedPolicy:
    is_student = any(re.match(r"(model_state_dict\.)?student", name) for name in context.weights)
    role = "student" if is_student else "actor"
    weights = context.weights.renamed(lambda name: _current_name(name, role))
    weights.ignore(_TRAINING_ONLY)
    own = weights.scope(f"{role}_state_dict.")
    if "mlp.0.weight" not in own or any(name.startswith("cnns.") for name in own):
        raise InvalidInputError(
            f"{context.checkpoint} holds one of rsl_rl's residual or convolutional models, which "
            "Rollcast does not read. Write the network in torch and give --module."
        )
    config = runs.find_config(
        context, "", _runner_config, lambda each: _fits(_Model(role, own, each))
    )
    actor = _Model(role, own, config)
    normalization = Normalization(actor.statistics, used=actor.statistics is not None)
    observations = infer_preprocessing(
        context, TrainingSetup(VectorInput(actor.inputs), normalization=normalization)
    )
    if recorded := actor.option("activation"):
        activation = context.setting("activation", str(recorded).lower())
    else:
        candidates = ("elu", "relu", "tanh")
        activation = runs.default_unless_played(context, observations, "activation", candidates)
    critic = _Model("critic", weights.scope("critic_state_dict."), config)
    critic_parts = None
    if _keeps_critic(context, actor, critic):
        critic_parts = Chain(
            critic.parts(str(field(config, "critic.activation", activation)).lower())
        )
    critic.weights.ignore("" if critic_parts is None else r"obs_normalizer\.")
    return _policy(context, actor, Chain(actor.parts(activation)), critic_parts, observations)


def _current_name(name: str, role: str) -> str:
    for old, new in _OLD_NAMES:
        name = re.sub(f"^{old}", new.replace("ROLE", role), name)
    return re.sub(r"\.distribution\.((log_)?std)_param$", r".\1", name)


def _runner_config(content: Any) -> Any:
    """The runner's config, which Genesis keeps in a list and other projects under a key."""
    nested = [field(content, key) for key in ("train_cfg", "runner", "agent", "train")]
    options = content if isinstance(content, list | tuple) else [content, *nested]
    sections = ("policy", "actor", "student")
    return next((c for c in options if any(field(c, f"{s}.activation") for s in sections)), None)


def _fits(model: _Model) -> bool:
    sizes = model.option("hidden_dims", model.option(f"{model.role}_hidden_dims"))
    hidden = [name for name in model.weights if re.fullmatch(r"mlp\.\d+\.weight", name)][:-1]
    saved = [model.weights.shape(name)[0] for name in hidden]
    return not isinstance(sizes, list | tuple) or -1 in sizes or list(sizes) == saved


def _keeps_critic(context: ExportContext, actor: _Model, critic: _Model) -> bool:
    """Whether there is a critic, and it reads the observations that the actor reads."""
    if "mlp.0.weight" not in critic.weights:
        return False
    groups = field(actor.config, "obs_groups.actor", field(actor.config, "obs_groups.policy"))
    own_groups, statistics = field(actor.config, "obs_groups.critic"), critic.statistics
    # Version 2 saves a blank normaliser for a critic that takes the actor's inputs.
    is_blank = statistics is not None and not any(statistics.mean)
    if (
        critic.inputs != actor.inputs
        or (groups and own_groups and list(groups) != list(own_groups))
        or (statistics != actor.statistics and not is_blank)
    ):
        context.note("The critic does not take the actor's inputs, so the policy gives no value.")
        return False
    if (groups and own_groups) or statistics:
        return context.setting("critic", True)
    return context.assume(
        "critic", True, "it takes as many inputs as the actor, so likely the same"
    )


def _policy(
    context: ExportContext,
    model: _Model,
    body: Chain,
    critic: Chain | None,
    observations: ObservationSetup,
) -> ImportedPolicy:
    weights, width = model.weights, output_width(body)
    whole, choice, log_std = nn.Identity(), None, None
    actor: nn.Module = whole
    smallest, largest = map(float, model.option("distribution_cfg.std_range", (1e-6, 1e6)))
    bounds = np.log([max(smallest, 1e-6), largest])
    if "std" in weights or "log_std" in weights:
        saved = weights["log_std"] if "log_std" in weights else np.log(weights["std"].clip(1e-6))
        log_std = nn.Sequential(layers.Constant(saved), nn.Hardtanh(*bounds))
        space = continuous_space(observations, width)
    elif "distribution.range_scale" in weights:
        scale, middle = (weights[f"distribution.range_{name}"] for name in ("scale", "offset"))
        low, high = np.log(
            list(map(float, model.option("distribution_cfg.std_range", np.exp([-5, 2]))))
        )
        actor, choice = half(whole, 0), Gaussian(squashed=True)
        log_std = nn.Sequential(half(whole, 1), layers.Squash(low, high))
        space = continuous_space(observations, width // 2)
        zeros = np.zeros(space.shape)
        space = Box.between(middle - scale + zeros, middle + scale + zeros, space.dtype)
    else:
        kind = _distribution(context, model)
        space = continuous_space(observations, width if kind == "none" else width // 2)
        if kind == "beta":
            low, high = model.option("distribution_cfg.action_range", (-1, 1))
            total = layers.Lambda(lambda x: _beta_mean(*x.chunk(2, 1)))
            actor = nn.Sequential(total, layers.Affine(high - low, low))
            context.note("The policy gives the mean of its Beta distribution, and never a sample.")
        elif kind != "none":
            to_log = layers.Lambda(lambda x: x if kind == "log_std" else x.clamp(min=1e-6).log())
            actor = half(whole, 0)
            log_std = nn.Sequential(half(whole, 1), to_log, nn.Hardtanh(*bounds))
    if clip := context.setting(
        "clip_actions", positive_number(field(model.config, "clip_actions")) or 0.0
    ):
        if choice and np.abs(space.bounds).max() > clip:
            raise InvalidInputError(
                "Rollcast cannot clip a squashed Gaussian: --set clip_actions=0."
            )
        space = narrowed(space, -clip, clip)
    network = ChainedActorCritic(body, actor, critic, log_std=log_std, actor_gives="action")
    algorithm = "distillation" if model.role == "student" else "PPO"
    return build_policy(
        algorithm, network, observations, mode="greedy", choice=choice, action_space=space
    )


def _beta_mean(alpha: Tensor, beta: Tensor) -> Tensor:
    return (softplus(alpha) + 1) / (softplus(alpha) + softplus(beta) + 2)


def _distribution(context: ExportContext, model: _Model) -> str:
    """What the outputs mean, where no standard deviation is saved."""
    name = re.split("[.:]", str(model.option("distribution_cfg.class_name", "")))[-1]
    std_type = model.option("distribution_cfg.std_type", model.option("noise_std_type", "scalar"))
    if name == _HETEROSCEDASTIC or model.option("state_dependent_std"):
        known = f"{std_type}_std"
    elif name == _BETA:
        known = "beta"
    elif field(model.config, model.role) and not model.option("distribution_cfg"):
        known = "none"
    elif "distribution" in context.overrides:
        known = ""
    else:
        raise InvalidInputError(
            f"{context.checkpoint} saves no standard deviation, and no config says what its "
            "outputs are. Give --set config=FILE, or --set distribution to one of "
            f"{', '.join(_DISTRIBUTIONS)}."
        )
    return context.setting("distribution", known, choices=_DISTRIBUTIONS)


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    """The latest checkpoint, in a folder that holds only numbered ones."""
    pattern = r"model_(\d+)\.pt"
    is_run = (folder / "params").is_dir() or all(re.fullmatch(pattern, f.name) for f in checkpoints)
    return runs.latest(checkpoints, pattern) if is_run else None


IMPORTER = Importer("rsl_rl", _detect, _read, _claim_folder, side_files=(r"cfgs\.pkl",))
