"""Spinning Up's PyTorch runs, in which `pyt_save/model.pt` is the whole actor-critic, pickled."""

import re
from pathlib import Path

import numpy as np
from torch import nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import Gaussian
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Box
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.placeholder import attributes, class_name, origin_of
from rollcast_exporters.formats.torch_file import submodules
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.networks import ActorCritic
from rollcast_exporters.nn.pickled import is_from_torch, pickled_activation
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import TrainingSetup, VectorInput

_ACTORS = {
    "MLPCategoricalActor": ["logits_net"],
    "MLPGaussianActor": ["mu_net"],
    "MLPActor": ["pi"],
    "SquashedGaussianMLPActor": ["net", "mu_layer", "log_std_layer"],
}
"""Each actor's submodules. The first takes the observation."""
_PLAIN_WRAPPERS = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Monitor")
_MAX_WRAPPERS = 32


def _detect(checkpoint: Checkpoint) -> bool:
    actor = submodules(checkpoint.content).get("pi")
    has_layout = list(submodules(actor)) == _ACTORS.get(class_name(actor))
    return has_layout and class_name(checkpoint.content) == "MLPActorCritic"


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    if (folder / "pyt_save").is_dir():
        return folder / "pyt_save"
    if folder.name != "pyt_save":
        return None
    saved = (file for file in checkpoints if re.fullmatch(r"model\d*\.pt", file.name))
    return max(saved, key=lambda file: int(file.stem[5:] or -1), default=None)


def _read(context: ExportContext) -> ImportedPolicy:
    weights, model = context.weights, context.checkpoint.content
    actor = submodules(model)["pi"]
    if not origin_of(model).startswith("spinup."):
        context.note(f"{origin_of(model)} is taken to compute what Spinning Up's own class does.")
    weights.ignore(r"q[12]?\.|pi\.act_limit")  # Q functions take an action as input.
    kind = class_name(actor)
    body = _sequential(context, "pi", _ACTORS[kind][0])
    width = next(layer.in_features for layer in body if isinstance(layer, nn.Linear))
    setup = TrainingSetup(VectorInput(width), recipe=Recipe(id=_env_id(context)))
    observations = infer_preprocessing(context, setup)
    if kind in ("MLPCategoricalActor", "MLPGaussianActor"):
        log_std = layers.Constant(weights["pi.log_std"]) if kind == "MLPGaussianActor" else None
        critic = _sequential(context, "v", "v_net")
        network = ActorCritic(nn.Identity(), body, critic, log_std=log_std)
        return build_policy("VPG or PPO", network, observations, mode="sample")

    if kind != "MLPActor":
        mean = layers.read_linear(weights, "pi.mu_layer")
    else:
        mean = [layer for layer in body if isinstance(layer, nn.Linear)][-1]
    limit = np.full(mean.out_features, attributes(actor)["act_limit"], np.float32)
    space = Box.between(-limit, limit, "float32")
    if kind == "MLPActor":
        scale = layers.tensor(limit)
        network = ActorCritic(body, layers.Lambda(lambda x: x * scale), actor_gives="action")
        bounds = observations.env.action_space or space
        return build_policy(
            "DDPG or TD3", network, observations, mode="greedy", action_space=bounds
        )
    spread = nn.Sequential(layers.read_linear(weights, "pi.log_std_layer"), nn.Hardtanh(-20, 2))
    network, choice = ActorCritic(body, mean, log_std=spread), Gaussian(squashed=True)
    return build_policy(
        "SAC", network, observations, mode="sample", choice=choice, action_space=space
    )


def _sequential(context: ExportContext, owner: str, name: str) -> nn.Sequential:
    """A pickled `nn.Sequential`, which records its activations as well as its weights."""
    saved = submodules(submodules(context.checkpoint.content)[owner])[name]
    network = nn.Sequential()
    for index, layer in submodules(saved).items():
        kind = class_name(layer) if is_from_torch(layer) else None
        if kind == "Linear":
            network.append(layers.read_linear(context.weights, f"{owner}.{name}.{index}"))
        elif kind and (activation := pickled_activation(layer)) not in (None, "softmax"):
            network.append(layers.activation_named(str(activation))())
        elif kind != "Identity":
            raise InvalidInputError(
                f"{context.checkpoint} has a layer {origin_of(layer)} that Rollcast cannot "
                "reproduce. Write the network in torch and give --module."
            )
    return network


def _env_id(context: ExportContext) -> str | None:
    """The id of the environment that is pickled in the run's folder. The config lacks it."""
    path = context.checkpoint.path.absolute().parent.parent / "vars.pkl"
    if not path.is_file():
        return None
    try:
        saved = context.read_data(path)
    except InvalidInputError:  # The library goes on when it fails to pickle an environment.
        context.note("vars.pkl cannot be read, so it does not name the environment.")
        return None
    env, found = saved.get("env") if isinstance(saved, dict) else None, None
    for _ in range(_MAX_WRAPPERS):
        fields = attributes(env)
        found = found or attributes(fields.get("spec")).get("id")
        if "env" not in fields:
            break
        if class_name(env) not in _PLAIN_WRAPPERS:
            context.note(f"Training had the wrapper {origin_of(env)}, which is not applied.")
        env = fields["env"]
    return found if isinstance(found, str) else None


IMPORTER = Importer("spinning-up", _detect, _read, claim_folder=_claim_folder)
