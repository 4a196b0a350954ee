"""Tianshou's policies and algorithms from 0.5 to 2.x, built from its own `Net` and `Recurrent`."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import Gaussian
from rollcast.policy.spaces import Box
from rollcast_client.types import Array
from rollcast_exporters.actions import (
    action_range,
    continuous_space,
    is_bounded,
    is_unit,
    narrowed,
    positive_number,
)
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import FRAMEWORK_DEFAULT, EnvNeededError, ExportContext
from rollcast_exporters.formats.placeholder import attributes, class_name
from rollcast_exporters.formats.torch_file import submodules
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
from rollcast_exporters.nn.layers import Activation
from rollcast_exporters.nn.networks import DistributionalHead
from rollcast_exporters.nn.pickled import pickled_activation
from rollcast_exporters.nn.sequential import read_sequential
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ObservationSetup, TrainingSetup, VectorInput
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer

# The first layer of the network that acts. Version 2 puts it under `policy`.
_FIRST_LAYER = re.compile(
    r"(?P<root>(?:(?:model|policy|state_dict|model_state_dict|algorithm)\.)*?)(?:policy\.)?"
    r"(?P<network>actor\.|model\.|(?=preprocess))"
    r"(?P<layer>(?:preprocess\.)?(?:model\.model\.0\.(?:weight|mu_W)|nn\.weight_ih_l0))"
)
_TRAINING_ONLY = (
    r"(.*\.)?(\w+_old|_actor_critic|_?optim\w*|\w+_optim|_?(log_)?alpha|ret_rms|obs_rms"
    r"|_?(action|observation)_space)(\.|$)|.*\.(sigma_W|sigma_bias|eps_p|eps_q)$"
)
_STATISTICS_FILES = r".*obs_rms.*\.(pkl|pickle|pth?|npz)"


def _first_layer(checkpoint: Checkpoint) -> re.Match[str] | None:
    return next(filter(None, map(_FIRST_LAYER.fullmatch, checkpoint.tensors)), None)


def _read(context: ExportContext) -> ImportedPolicy:
    found = _first_layer(context.checkpoint)
    assert found  # It is how the checkpoint was recognised.
    context.weights.ignore(_TRAINING_ONLY)
    weights = context.weights.scope(found["root"]).renamed(_plain_name)
    return _Reader(context, weights, found["network"], _plain_name(found["layer"])).policy()


def _plain_name(name: str) -> str:
    """A tensor's name without `policy.`, and with a noisy layer's means as its weights."""
    return name.removeprefix("policy.").replace(".mu_W", ".weight").replace(".mu_bias", ".bias")


class _Reader:
    """Builds the policy of one checkpoint."""

    def __init__(self, context: ExportContext, weights: Weights, prefix: str, first: str) -> None:
        self._context, self._weights, self._own = context, weights, weights.scope(prefix)
        self._is_q_network = prefix == "model."
        self._inputs = _input_width(self._own, first)
        # A policy that was pickled whole records what a state dict does not.
        content = context.checkpoint.content
        self._pickled = submodules(content).get("policy", content)
        self._pickled_network = submodules(self._pickled).get(prefix[:-1], self._pickled)
        self._observations = _preprocessing(context, self._inputs)

    def policy(self) -> ImportedPolicy:
        if self._is_q_network:
            return self._q_learning()
        own = self._own
        head = _head(own, "mu") or _head(own, "last")
        body = Chain(self._body(own, activated=bool(head) and self._ends_activated(own, head)))
        if any(name.startswith("mu.") for name in own):
            return self._gaussian(body, head)
        if not head:  # A `Net` that is the whole actor.
            return self._finish("policy gradient", ChainedActorCritic(body, head, self._critic()))
        space = self._observations.env.action_space
        if isinstance(space, Box) if space else self._is_deterministic():
            box = continuous_space(self._observations, output_width(head))
            head.append(nn.Tanh()).append(layers.Affine(self._max_action(box)))
            scale, shift, box = self._stretch(box)
            head.append(layers.Affine(scale, shift))
            network = ChainedActorCritic(body, head, self._critic(), actor_gives="action")
            return self._finish("DDPG or TD3", network, action_space=box)
        return self._finish("policy gradient", ChainedActorCritic(body, head, self._critic()))

    def _has(self, pattern: str) -> bool:
        return any(re.match(pattern, name) for name in self._weights)

    def _is_deterministic(self) -> bool:
        """Whether it is DDPG or TD3, judging by the target actor that only they keep."""
        if self._has("critic"):
            return self._has(r"actor_old\.")
        raise EnvNeededError(
            f"{self._context.checkpoint} does not say whether its actions are discrete. Give --env."
        )

    def _activation(self) -> Activation:
        net = submodules(self._pickled_network).get("preprocess", self._pickled_network)
        parts = submodules(field(net, "_modules.model._modules.model")).values()
        if len(found := {name for part in parts if (name := pickled_activation(part))}) == 1:
            name = self._context.setting("activation", found.pop())
        else:
            name = runs.default_unless_played(
                self._context, self._observations, "activation", ("relu", "tanh")
            )
        return layers.activation_named(name)

    def _ends_activated(self, weights: Weights, head: nn.Module) -> bool:
        """False if `preprocess` was given the action's shape, and so ends in an output layer."""
        names = layers.sequential_layers(weights, "preprocess.model.model")
        if len(names) > 1 and weights.shape(f"{names[-1]}.weight")[0] == output_width(head):
            reason = "the last layer of its Net is as wide as the actor's output"
            return not self._context.assume("net_has_output", True, reason)
        return not self._context.setting("net_has_output", False)

    def _body(self, weights: Weights, *, activated: bool) -> list[nn.Module]:
        """A `Net` or a recurrent network, which may be the `preprocess` of an actor or a critic."""
        net = weights.scope("preprocess.") or weights
        rnn: list[nn.Module] = [*layers.read_rnn(net, "nn")]
        if not rnn:
            return [read_sequential(net, "model.model", self._activation(), activated=activated)]
        if "fc1.weight" not in net:
            return rnn
        return [layers.read_linear(net, "fc1"), *rnn, layers.read_linear(net, "fc2")]

    def _critic(self) -> Chain | None:
        """The critic of an on-policy algorithm. The others' give Q values."""
        critic = self._weights.scope("critic.")
        first = next((name for name in critic if _FIRST_LAYER.fullmatch(name)), None)
        if (
            self._has(r"critic(\d|_old)")
            or not first
            or _input_width(critic, first) != self._inputs
        ):
            if self._has(r"critic\.") and not self._has(r"critic(\d|_old)"):
                self._context.note("The critic is of no known kind, so the policy gives no value.")
            self._weights.ignore(r"critic\d?\.")
            return None
        actor = _head(self._own, "mu") or _head(self._own, "last")
        activated = not actor or self._ends_activated(critic, actor)
        return Chain([*self._body(critic, activated=activated), _head(critic, "last")])

    def _q_learning(self) -> ImportedPolicy:
        own, weights = self._own, self._weights
        advantages, value, atoms = _head(own, "Q"), _head(own, "V"), None
        last = _head(own, "last")
        activated = self._ends_activated(own, last) if last else bool(advantages)
        body = [*self._body(own, activated=activated), last]
        algorithm = "DQN"
        if "support" in weights:
            support = weights["support"]
            atoms = DistributionalHead(len(support), (float(support[0]), float(support[-1])))
            algorithm = "C51"
        elif "tau_hat" in weights:
            algorithm, atoms = "QR-DQN", DistributionalHead(weights["tau_hat"].size)
        choice = epsilon_greedy(self._context)
        network = ChainedQNetwork(Chain(body), advantages, value or None, atoms)
        return self._finish(algorithm, network, choice=choice)

    def _gaussian(self, body: Chain, mean: nn.Sequential) -> ImportedPolicy:
        own = self._own
        space = continuous_space(self._observations, output_width(mean))
        log_std = _head(own, "sigma").append(nn.Hardtanh(-20, 2))
        if "sigma_param" in own:
            log_std = nn.Sequential(layers.Constant(own["sigma_param"]))
        is_sac = self._has(r"critic(\d|_old)") or "SAC" in class_name(self._pickled)
        if not is_sac and not self._has(r"critic\.") and "sigma_param" not in own:
            reason = "of Tianshou's examples, only SAC's compute the standard deviation"
            is_sac = self._context.assume("squashed", True, reason)
        if not self._is_unbounded(is_sac):
            mean.append(nn.Tanh()).append(layers.Affine(self._max_action(space)))
        scale, shift, space = self._stretch(space)
        method = field(self._pickled, "action_bound_method")
        if is_sac or self._context.setting("squashed", method == "tanh"):
            space = narrowed(space, shift - scale, shift + scale)
            network = ChainedActorCritic(body, mean, self._critic(), log_std=log_std)
            name = "SAC" if is_sac else "policy gradient"
            return self._finish(name, network, choice=Gaussian(squashed=True), action_space=space)
        mean.append(layers.Affine(scale, shift))
        log_std.append(layers.Affine(1, np.log(scale)))
        network = ChainedActorCritic(body, mean, self._critic(), log_std=log_std)
        return self._finish("policy gradient", network, action_space=space)

    def _is_unbounded(self, is_sac: bool) -> bool:
        """Whether the actor leaves out the tanh after its mean."""
        context, recorded = self._context, field(self._pickled_network, "_unbounded")
        if recorded is not None:
            return context.setting("unbounded", bool(recorded))
        if is_sac and self._observations.env.action_space is None:
            return context.assume("unbounded", True, "as in every SAC example of Tianshou's")
        reason = "weights do not record whether tanh follows the actor's mean"
        if "unbounded" in context.overrides:
            return context.setting("unbounded", True)
        return context.choose("unbounded", ("true", "false"), reason) == "true"

    def _max_action(self, space: Box) -> float:
        """What the actor multiplies tanh by. Tianshou's examples pass the first upper bound."""
        if recorded := positive_number(field(self._pickled_network, "max_action")):
            return self._context.setting("max_action", recorded)
        high = positive_number(space.bounds[1].flat[0]) or 1.0
        candidates = ("1", "1" if high == 1 else str(high))
        text = runs.default_unless_played(
            self._context, self._observations, "max_action", candidates
        )
        if not (number := positive_number(text)):
            raise InvalidInputError(f"--set max_action takes a positive number, not {text!r}.")
        return number

    def _stretch(self, space: Box) -> tuple[Array, Array, Box]:
        """The scale and shift from the actor's actions to the environment's, and their space."""
        context, recorded = self._context, field(self._pickled, "action_scaling")
        if not is_bounded(space):
            text = context.assume("action_scale", "1", "no file records the action bounds")
        elif recorded is not None:
            text = context.setting("action_scale", "bounds" if recorded else "1")
        else:
            candidates = ("bounds",) if is_unit(space) else ("bounds", "1")
            text = context.choose("action_scale", candidates, FRAMEWORK_DEFAULT)
        low, high = action_range(text, space)
        is_clipped = not is_bounded(space) and context.assume(
            "clip_actions", True, FRAMEWORK_DEFAULT
        )
        return (
            (high - low) / 2,
            (high + low) / 2,
            narrowed(space, low, high) if is_clipped else space,
        )

    def _finish(self, algorithm: str, network: nn.Module, **options: Any) -> ImportedPolicy:
        return build_policy(algorithm, network, self._observations, mode="greedy", **options)


def _input_width(weights: Weights, first: str) -> int:
    """The width of the observation. `Recurrent` has a linear layer before its LSTM."""
    before = first.replace("nn.weight_ih_l0", "fc1.weight")
    return weights.shape(before if before in weights else first)[1]


def _head(weights: Weights, name: str) -> nn.Sequential:
    """An `MLP` with its default activation, or one linear layer. Empty if there is neither."""
    if f"{name}.weight" in weights:
        return nn.Sequential(layers.read_linear(weights, name))
    return read_sequential(weights, f"{name}.model", nn.ReLU)


def _preprocessing(context: ExportContext, inputs: int) -> ObservationSetup:
    saved = field(context.checkpoint.content, "obs_rms")
    if saved is None and "statistics" not in context.overrides:
        beside = sorted(context.checkpoint.path.absolute().parent.iterdir())
        files = [path for path in beside if re.fullmatch(_STATISTICS_FILES, path.name)]
        if len(files) > 1:
            raise InvalidInputError(
                f"Several files of statistics lie beside {context.checkpoint}. "
                "Name one with --set statistics=FILE."
            )
        saved = context.read_data(files[0]) if files else None
    statistics = None
    if saved is not None:
        moments = attributes(saved) or saved
        epsilon = moments.get("eps", float(np.finfo(np.float32).eps))
        clip = moments.get("clip_max", 10.0)
        statistics = normalizer(moments["mean"], moments["var"], epsilon=epsilon, clip=clip)
    normalization = Normalization(statistics, used=None, assumption="no obs_rms was saved with it")
    return infer_preprocessing(
        context, TrainingSetup(VectorInput(inputs), normalization=normalization)
    )


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    """The best policy, which its examples save beside the last checkpoint."""
    names = {file.name for file in checkpoints}
    return folder / "policy.pth" if names == {"policy.pth", "checkpoint.pth"} else None


IMPORTER = Importer(
    "tianshou",
    lambda checkpoint: _first_layer(checkpoint) is not None,
    _read,
    _claim_folder,
    side_files=(r"env_obs_rms\.pkl|obs_rms\.pkl",),
)
