"""skrl's torch agents, saved whole or as one file for each model."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from rollcast.errors import InvalidInputError
from rollcast.policy.spaces import Box
from rollcast_exporters.actions import (
    action_range,
    continuous_space,
    is_bounded,
)
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import EnvNeededError, ExportContext
from rollcast_exporters.frameworks.generic import NetworkHints, read_network
from rollcast_exporters.frameworks.trainers import runs
from rollcast_exporters.frameworks.trainers.runs import field
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy, epsilon_greedy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.chains import (
    Chain,
    ChainedActorCritic,
    ChainedQNetwork,
    output_width,
)
from rollcast_exporters.nn.sequential import read_sequential
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ObservationSetup, TrainingSetup, VectorInput
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer
from rollcast_exporters.tensors import named_tensors

_ACTOR_ROLES = ("policy", "q_network")
_SCALERS = ("observation_preprocessor", "state_preprocessor")
_TRAINING_ONLY = r"(\w*optimizer|target_\w+|critic\w*|discriminator|amp_\w+)\."
_MODEL_FILE = re.compile(r"(?P<before>best_)?(?P<role>policy|q_network)(?P<after>_[\d_-]+)?\.pt")
_OWN_NAMES = re.compile(r"log_std_parameter|\w+_container\.\d+\.weight")
_SEQUENTIAL = re.compile(r"(\w+_container|net)\.\d+\.weight")
_POLICY_HEADS = ("policy_layer", "mean_layer", "mean_net.0")
_VALUE_HEADS = ("value_layer", "value_net.0")
_OUTPUT = re.compile(
    r"(?:(?P<before>[\d.]+)\*)?(?:(?P<function>\w+)\()?\w*\)?(?:\*(?P<after>[\d.]+))?"
)


def _detect(checkpoint: Checkpoint) -> bool:
    names, content = checkpoint.tensors, checkpoint.content
    if _actor_role(checkpoint):
        has_scaler = any(str(key).endswith("_preprocessor") for key in content)
        is_named = re.fullmatch(r"best_agent|agent_\d+", checkpoint.path.stem) is not None
        is_agent = has_scaler or is_named or "target_q_network" in content
        return is_agent or any(_OWN_NAMES.fullmatch(n.partition(".")[2]) for n in names)
    has_scaler = any(_sibling(checkpoint.path, scaler) for scaler in _SCALERS)
    return has_scaler or any(map(_OWN_NAMES.fullmatch, names))


def _actor_role(checkpoint: Checkpoint) -> str | None:
    """The model that acts, if the file holds a whole agent."""
    return next(
        (role for role in _ACTOR_ROLES if isinstance(field(checkpoint.content, role), dict)), None
    )


def _sibling(path: Path, module: str) -> Path | None:
    """The file of another module that was saved at the same time as a model's."""
    if not (name := _MODEL_FILE.fullmatch(path.name)):
        return None
    other = path.with_name(f"{name['before'] or ''}{module}{name['after'] or ''}.pt")
    return other if other.is_file() else None


def _modules(context: ExportContext) -> tuple[str, dict[str, Weights]]:
    """The role of the model that acts, and the tensors of each module that the policy may need."""
    checkpoint, others = context.checkpoint, ("value", "value_preprocessor", *_SCALERS)
    if role := _actor_role(checkpoint):
        context.weights.ignore(_TRAINING_ONLY)
        return role, {name: context.weights.scope(f"{name}.") for name in (role, *others)}
    role = "q_network" if "q_network" in checkpoint.path.name else "policy"
    modules = {role: context.weights}
    for name in others:
        path = _sibling(checkpoint.path, name)
        modules[name] = context.track(
            named_tensors(context.read_data(path), str(path)) if path else {}
        )
    return role, modules


class _Model:
    """One model, from its tensors and from its part of the config, if there is one."""

    def __init__(self, weights: Weights, config: Any) -> None:
        self.weights, self.config = weights, config
        found = (match[1] for name in weights if (match := _SEQUENTIAL.fullmatch(name)))
        self.sequentials = list(dict.fromkeys(found))
        self.rnn = next((name for name in ("lstm", "gru") if f"{name}.weight_ih_l0" in weights), "")
        self.linears = [
            name for each in self.sequentials for name in layers.sequential_layers(weights, each)
        ]

    @property
    def is_known(self) -> bool:
        """Whether it is laid out as skrl's instantiators and most of its examples lay it out."""
        parts = (*self.sequentials, *_POLICY_HEADS, *_VALUE_HEADS, self.rnn, "log_std_parameter")
        return (
            bool(self.linears)
            and all(len(self.weights.shape(f"{name}.weight")) == 2 for name in self.linears)
            and all(
                any(f"{name}.".startswith(f"{part}.") for part in parts) for name in self.weights
            )
        )

    @property
    def inputs(self) -> int:
        first = f"{self.rnn}.weight_ih_l0" if self.rnn else f"{self.linears[0]}.weight"
        return self.weights.shape(first)[1]

    @property
    def source(self) -> str | None:
        """What the config says that it reads: observations, or states."""
        return next((str(each.get("input")) for each in field(self.config, "network", [])), None)

    def head(self, names: tuple[str, ...]) -> list[nn.Module]:
        """The last layer of a shared model, for one of its roles."""
        return [layers.read_linear(self.weights, n) for n in names if f"{n}.weight" in self.weights]

    def hidden(self) -> Iterator[tuple[Any, Any]]:
        """The size and the activation of each hidden layer, as the config gives them."""
        old = {
            "layers": field(self.config, "hiddens", []),
            "activations": field(self.config, "hidden_activation"),
        }
        for container in field(self.config, "network", [old]):
            sizes, names = container["layers"], container.get("activations") or [""]
            names = [names] if isinstance(names, str) else list(names)
            for size, name in zip(
                sizes, names * len(sizes) if len(names) == 1 else names, strict=True
            ):
                if size != "flatten" and not (isinstance(size, dict) and "flatten" in size):
                    yield size, name

    def fits(self) -> bool:
        """Whether the config describes these tensors."""
        sizes = [size for size, _ in self.hidden()]
        saved = [self.weights.shape(f"{name}.weight")[0] for name in self.linears]
        return len(saved) - len(sizes) in (0, 1) and all(
            size == rows or not isinstance(size, int)
            for size, rows in zip(sizes, saved, strict=False)
        )

    def body(self, activation: str) -> list[nn.Module]:
        """Every layer but a shared model's heads. `activation` replaces the config's."""
        if activation:
            function = layers.activation_named(activation)
            parts: list[nn.Module] = [*layers.read_rnn(self.weights, self.rnn)]
            has_head = any(
                f"{name}.weight" in self.weights for name in _POLICY_HEADS + _VALUE_HEADS
            )
            for name in self.sequentials:
                activated = has_head or name != self.sequentials[-1]
                parts.append(read_sequential(self.weights, name, function, activated=activated))
            return parts
        source = r"(Shape\.)?(STATES|OBSERVATIONS)"
        for container in field(self.config, "network", []):
            if not re.fullmatch(source, str(container["input"])):
                raise _unsupported(f"the input {container['input']!r}")
            source = re.escape(container["name"])
        names, parts = (name for _, name in self.hidden()), []
        for layer in self.linears:
            function = layers.activation_named(str(next(names, "") or "identity").lower())
            parts += [layers.read_linear(self.weights, layer), function()]
        return parts

    def final(self) -> tuple[str, float]:
        """The function after the last layer and the factor after that, as the config gives them."""
        if not field(self.config, "network"):
            function = field(self.config, "output_activation") or "identity"
            return function, float(field(self.config, "output_scale", 1))
        text = str(field(self.config, "output", "")).replace(" ", "").replace("Shape.", "")
        if not (found := _OUTPUT.fullmatch(text)):
            raise _unsupported(f"the output {text!r}")
        factor = float(found["before"] or 1) * float(found["after"] or 1)
        return found["function"] or "identity", factor


def _unsupported(what: str) -> InvalidInputError:
    return InvalidInputError(
        f"Rollcast does not read a skrl model with {what}. "
        "Write the network in torch and give --module."
    )


def _read(context: ExportContext) -> ImportedPolicy:
    role, modules = _modules(context)
    weights = modules[role]
    if not _Model(weights, None).is_known:
        return _read_own_class(context, modules, role)
    config = runs.find_config(
        context,
        "checkpoints",
        lambda content: content if field(content, f"models.{role}") else None,
        lambda each: _Model(weights, field(each, f"models.{role}")).fits(),
    )
    model = _Model(weights, field(config, f"models.{role}"))
    normalization = _normalization(modules, config, model.source)
    observations = infer_preprocessing(
        context, TrainingSetup(VectorInput(model.inputs), normalization=normalization)
    )
    if config:
        activation = context.setting("activation", "")
    else:
        candidates = (
            ("elu", "relu", "tanh") if model.head(_VALUE_HEADS) else ("relu", "elu", "tanh")
        )
        activation = context.choose("activation", candidates, "no config records it")
    if model.rnn:
        context.note(f"The {model.rnn.upper()} is taken to come first, as in skrl's examples.")
    body, actor = Chain(model.body(activation)), nn.Sequential(*model.head(_POLICY_HEADS))
    algorithm = str(
        field(config, "agent.class", "DQN" if role == "q_network" else "policy gradient")
    )
    if role == "q_network":
        network = ChainedQNetwork(body, actor.extend(_final_layers(model)))
        choice = epsilon_greedy(context)
        return build_policy(algorithm, network, observations, mode="greedy", choice=choice)
    critic, shared = _critic(context, modules, config, model, activation)
    if not _is_continuous(context, model, observations):
        if field(model.config, "unnormalized_log_prob", True):
            actor.extend(_final_layers(model))
        elif model.final()[0] != "softmax":
            raise _unsupported("probabilities that do not come from softmax")
        discrete = ChainedActorCritic(body, actor, critic, shared=shared)
        return build_policy(algorithm, discrete, observations, mode="greedy")
    space = continuous_space(observations, output_width(nn.Sequential(body, actor)))
    actor.extend(_final_layers(model) if config else _chosen_final_layers(context, space))
    log_std = None
    if "log_std_parameter" in weights:
        row = weights["log_std_parameter"]
        if field(model.config, "clip_log_std", True):
            row = row.clip(
                field(model.config, "min_log_std", -20), field(model.config, "max_log_std", 2)
            )
        log_std = layers.Constant(row)
    continuous = ChainedActorCritic(
        body, actor, critic, shared=shared, log_std=log_std, actor_gives="action"
    )
    return build_policy(algorithm, continuous, observations, mode="greedy", action_space=space)


def _read_own_class(
    context: ExportContext, modules: dict[str, Weights], role: str
) -> ImportedPolicy:
    """A model whose author named its layers, which is read as any home-made network is."""
    policy, value, scaler = modules[role], modules["value"], modules["value_preprocessor"]
    arrays = dict(policy)
    is_shared = value.keys() == policy.keys() and all(
        np.array_equal(value[name], arrays[name]) for name in value
    )
    if value and not is_shared and all(modules[name] for name in _SCALERS):
        context.note("The value model has other inputs, so the policy gives no value.")
        value.ignore()
    elif value and not is_shared:
        arrays = {f"actor.{name}": array for name, array in arrays.items()}
        arrays |= {f"critic.{name}": value[name] for name in value}
    hints = NetworkHints(
        normalization=_normalization(modules, None, None), value_units=_value_units(scaler, None)
    )
    return read_network(context, context.track(arrays), hints)


def _is_continuous(context: ExportContext, model: _Model, observations: ObservationSetup) -> bool:
    if "log_std_parameter" in model.weights or field(context.checkpoint.content, "target_policy"):
        return True
    if space := observations.env.action_space:
        return isinstance(space, Box)
    if (kind := field(model.config, "class")) in ("CategoricalMixin", "DeterministicMixin"):
        return bool(kind == "DeterministicMixin")
    raise EnvNeededError(f"{context.checkpoint} does not say what its actions are. Give --env.")


def _final_layers(model: _Model) -> nn.Sequential:
    function, factor = model.final()
    last = nn.Softmax(1) if function == "softmax" else layers.activation_named(function)()
    return nn.Sequential(last, layers.Affine(factor))


def _chosen_final_layers(context: ExportContext, space: Box) -> nn.Sequential:
    reason = "no config records what follows the last layer"
    if context.choose("squash", ("none", "tanh"), reason) == "none":
        scale, last = context.setting("action_scale", "1"), nn.Sequential()
    else:
        context.setting("squash", "tanh", choices=("none", "tanh"))
        candidates = ("bounds", "1") if is_bounded(space) else ("1",)
        scale, last = context.choose("action_scale", candidates, reason), nn.Sequential(nn.Tanh())
    low, high = action_range(scale, space)
    return last.append(layers.stretch(low, high))


def _scaler(weights: Weights, options: Any) -> tuple[Any, Any, float]:
    """The mean, the standard deviation and the clip of a `RunningStandardScaler`."""
    weights.ignore("current_count")
    deviation = np.sqrt(weights["running_variance"].astype(float))
    return weights["running_mean"], deviation, float(field(options, "clip_threshold", 5.0))


def _normalization(modules: dict[str, Weights], config: Any, source: str | None) -> Normalization:
    """The policy's observation preprocessor.

    Before version 2, observations were called states. Now states are a critic's own input.
    """
    observed, states = _SCALERS
    agent = field(config, "agent", {})
    has_own_states = bool(modules[observed]) or observed in agent
    name = observed if has_own_states and source != "STATES" else states
    modules[states if name == observed else observed].ignore()
    if not modules[name]:
        used = bool(agent.get(name)) if config else None
        return Normalization(used=used, refusal="its preprocessor's file is not beside it")
    options = agent.get(f"{name}_kwargs", agent.get(f"{states}_kwargs"))
    mean, deviation, clip = _scaler(modules[name], options)
    variance = (deviation + float(field(options, "epsilon", 1e-8))) ** 2
    return Normalization(normalizer(mean, variance, epsilon=0, clip=clip), used=True)


def _critic(
    context: ExportContext,
    modules: dict[str, Weights],
    config: Any,
    policy: _Model,
    activation: str,
) -> tuple[Chain | None, bool]:
    """The state value, if it can be had from the policy's inputs, and whether it shares a body."""
    value = _Model(modules["value"], field(config, "models.value"))
    scaler = modules["value_preprocessor"]
    parts = policy.head(_VALUE_HEADS)
    is_shared = bool(parts)
    if not is_shared and value.is_known and value.inputs == policy.inputs:
        has_own_states = all(modules[name] for name in _SCALERS)
        if value.source == policy.source if config else not has_own_states:
            parts = value.body(activation)
    lacks_scaler = field(config, "agent.value_preprocessor") and not scaler
    if is_shared or not parts or lacks_scaler:
        value.weights.ignore()
    if not parts or lacks_scaler:
        if parts or value.weights:
            context.note(
                "The value model has other inputs, layers of its own or no saved preprocessor, "
                "so the policy gives no value."
            )
        scaler.ignore()
        return None, False
    return Chain([*parts, _final_layers(value), *_value_units(scaler, config)]), is_shared


def _value_units(scaler: Weights, config: Any) -> list[nn.Module]:
    """The layers that undo the value preprocessor, if there is one."""
    if not scaler:
        return []
    mean, deviation, clip = _scaler(scaler, field(config, "agent.value_preprocessor_kwargs"))
    return [nn.Hardtanh(-clip, clip), layers.Affine(deviation, mean)]


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    """The best agent or policy, or else the latest."""
    files = checkpoints if folder.name == "checkpoints" else []
    if not checkpoints:
        files = sorted(folder.glob("checkpoints/*.pt"))
    best = (file for file in files if re.fullmatch(r"best_(agent|policy|q_network)\.pt", file.name))
    return next(best, None) or runs.latest(files, r"(?:agent|policy|q_network)_(\d+)\.pt")


IMPORTER = Importer("skrl", _detect, _read, _claim_folder)
