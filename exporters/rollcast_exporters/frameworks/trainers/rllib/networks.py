"""RLlib's default networks over vectors, under the names of the current API and the old one."""

import math
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.policy.spaces import Box
from rollcast_client.types import Array
from rollcast_exporters.actions import is_bounded, is_unit
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
from rollcast_exporters.formats.placeholder import class_name
from rollcast_exporters.frameworks.trainers.rllib.saved import SavedPolicy, unsupported
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.chains import Chain, ChainedActorCritic, half
from rollcast_exporters.nn.layers import Activation, Tensors
from rollcast_exporters.nn.networks import DistributionalHead, QNetwork

_UNSUPPORTED_OPTIONS = (
    *("custom_model", "custom_action_dist", "custom_preprocessor"),
    *("use_attention", "lstm_use_prev_action", "lstm_use_prev_reward"),
)
# Target networks, and the critics and temperature of SAC.
_TRAINING_ONLY = r"_?(target|old)_|qf|(twin_)?q_net\.|log_alpha"
_SAC_LOG_STD = (-20.0, 2.0)
_LAYER_NORM_EPSILON = 1e-3
_TORCH_NAMES = {
    r"fc_(\d+)": r"_hidden_layers.\1",
    r"fc_value_(\d+)": r"_value_branch_separate.\1",
    "fc_out": "_logits",
    "value_out": "_value_branch",
}
"""The layers of the old API's TensorFlow network, and their names in its torch one."""


class NetworkReader:
    """A builder of the network of a saved policy."""

    def __init__(self, context: ExportContext, saved: SavedPolicy) -> None:
        self.context, self.saved, self.model = context, saved, saved.model
        self.is_tensorflow = str(saved.config.get("framework", "")).startswith("tf")
        self.weights = context.track(self._torch_weights())
        self.weights.ignore(_TRAINING_ONLY)
        self.is_module = any(".net." in name for name in self.weights)
        if saved.algorithm == "SAC" and not self.is_module:
            self._check_options()
            self.model = self.model | saved.config["policy_model_config"]
        self._check_options()
        if any(len(self.weights.shape(name)) > 2 for name in self.weights):
            raise unsupported(context, "a convolutional encoder")

    def network(self) -> nn.Module:
        """The network, whose continuous actions are in the environment's units."""
        if self.saved.algorithm == "DQN":
            return self._module_dqn() if self.is_module else self._old_dqn()
        return self._module_actor_critic() if self.is_module else self._old_actor_critic()

    def _check_options(self) -> None:
        for option in _UNSUPPORTED_OPTIONS:
            if value := self.model.get(option):
                raise unsupported(self.context, f"{option}={class_name(value) or value}")

    def _torch_weights(self) -> dict[str, Array]:
        weights = self.saved.weights
        if isinstance(weights, dict) and not self.is_tensorflow:
            return weights
        if self.saved.algorithm in ("DQN", "SAC") or self.model.get("use_lstm"):
            raise unsupported(self.context, "a TensorFlow network other than the fully connected")
        self._check_options()
        renamed = {}
        for name, array in (weights if isinstance(weights, dict) else self._named(weights)).items():
            layer, _, leaf = name.removesuffix(":0").rpartition("/")
            layer = layer.rpartition("/")[2]
            for pattern, new in _TORCH_NAMES.items():
                if match := re.fullmatch(pattern, layer):
                    name = f"{match.expand(new)}._model.0.{leaf.replace('kernel', 'weight')}"
            renamed["_append_free_log_std.log_std" if leaf == "log_std" else name] = array.T
        return renamed

    def _named(self, arrays: list[Array]) -> dict[str, Array]:
        """Name the list that eager TensorFlow saves, in which the two branches alternate."""
        depth = len(self.model["fcnet_hiddens"]) + len(self.model.get("post_fcnet_hiddens") or ())
        stems = ["fc"] if self.model["vf_share_layers"] else ["fc", "fc_value"]
        hidden = [f"{stem}_{number + 1}" for number in range(depth) for stem in stems]
        every = (*hidden, "fc_out", "value_out")
        names = [f"{layer}/{leaf}" for layer in every for leaf in ("kernel", "bias")]
        if len(names) != len(arrays):
            raise unsupported(self.context, "an eager TensorFlow network of an unusual layout")
        return dict(zip(names, arrays, strict=True))

    def _activation(self, key: str, default: str, *options: str) -> Activation:
        saved = next((self.model[name] for name in options if name in self.model), ...)
        if saved is ...:
            name = self.context.assume(key, default, FRAMEWORK_DEFAULT)
        else:
            name = (class_name(saved) or str(saved or "linear")).lower()
            name = {"linear": "identity", "leakyrelu": "leaky_relu"}.get(name, name)
            name = self.context.setting(key, name)
        table = layers.ACTIVATIONS if self.is_tensorflow else layers.TORCH_ACTIVATIONS
        return layers.activation_named(name, table)

    def _module_mlp(self, path: str, *, is_head: bool = False) -> nn.Sequential:
        weights, network = self.weights.scope(f"{path}.net.mlp."), nn.Sequential()
        indices = sorted({int(name.partition(".")[0]) for name in weights})
        if not indices:
            raise KeyError(f"{path}.net.mlp.0.weight")
        for index in indices:
            if len(weights.shape(f"{index}.weight")) == 1:
                arrays = layers.weight_and_bias(weights, str(index))
                network.append(layers.layer_norm(*arrays, epsilon=_LAYER_NORM_EPSILON))
            else:
                network.append(layers.read_linear(weights, str(index)))
            norm = f"{index + 1}.weight"
            if norm in weights and len(weights.shape(norm)) == 1:
                continue
            if not is_head:
                network.append(self._activation("activation", "tanh", "fcnet_activation")())
            elif index != indices[-1]:
                options = ("head_fcnet_activation", "post_fcnet_activation")
                network.append(self._activation("head_activation", "relu", *options)())
        self.weights.ignore(rf"{path}\.log_std_clip_param_const")  # The config holds it too.
        return network

    def _module_encoder(self, path: str) -> list[nn.Module]:
        if not self.weights.scope(f"{path}.lstm."):
            return [self._module_mlp(path)]
        cell = layers.PackedLstm(self.weights, f"{path}.lstm")
        return [self._module_mlp(f"{path}.tokenizer"), cell]

    def _module_actor_critic(self) -> nn.Module:
        paths = ("pi_encoder", "encoder.actor_encoder", "encoder.encoder")
        path = next((each for each in paths if self.weights.scope(f"{each}.")), paths[-1])
        critic: list[nn.Module] = []
        if self.weights.scope("vf.net."):
            if path == "encoder.actor_encoder":
                critic = self._module_encoder("encoder.critic_encoder")
            critic.append(self._module_mlp("vf", is_head=True))
        else:  # A module for inference has no critic's head, but may keep its encoder.
            self.weights.ignore(r"encoder\.critic_encoder\.|vf\.")
        limit = float(self.model.get("log_std_clip_param", 20))
        head = self._module_mlp("pi", is_head=True)
        return self._actor_critic(self._module_encoder(path), head, critic, "pi.log_std", limit)

    def _module_dqn(self) -> nn.Module:
        if self.weights.scope("encoder.lstm."):
            raise unsupported(self.context, "a recurrent DQN")
        atoms, value = self._atoms(self.model), None
        if self.weights.scope("vf.net."):
            value = self._module_mlp("vf", is_head=True)
        head = self._module_mlp("af", is_head=True)
        if atoms and value is not None:
            # The value is one number for all atoms, so the softmax over them cancels it.
            value = None
            version = tuple(map(int, re.findall(r"\d+", self.saved.ray_version)[:2]))
            axes = ("atoms",) if version >= (2, 61) else ("actions", "atoms")
            reason = "RLlib's versions may centre a dueling head's logits over either"
            if self.context.choose("dueling_mean", axes, reason) == "actions":
                head.append(nn.Unflatten(1, (-1, atoms.count)))
                head.append(layers.Lambda(lambda x: (x - x.mean(1, keepdim=True)).flatten(1)))
        return QNetwork(self._module_mlp("encoder"), head, value, atoms=atoms)

    @staticmethod
    def _atoms(config: dict[str, Any]) -> DistributionalHead | None:
        if (count := config.get("num_atoms", 1)) == 1:
            return None
        return DistributionalHead(count, (config["v_min"], config["v_max"]))

    def _old_layers(self, stem: str) -> list[nn.Linear]:
        pattern = re.compile(rf"{re.escape(stem)}(\d+)\._model\.0\.weight")
        numbers = sorted(int(match[1]) for name in self.weights if (match := pattern.match(name)))
        return [self._old_layer(f"{stem}{number}") for number in numbers]

    def _old_layer(self, name: str) -> nn.Linear:
        return layers.read_linear(self.weights, f"{name}._model.0")

    def _old_mlp(self, path: str) -> nn.Sequential:
        option = "fcnet_activation" if self.model["fcnet_hiddens"] else "post_fcnet_activation"
        activation = self._activation("activation", "tanh", option)
        return layers.mlp(self._old_layers(f"{path}."), activation)

    def _old_actor_critic(self) -> nn.Module:
        if self.saved.algorithm == "SAC":
            self.weights = self.weights.scope("action_model.")
            self.weights.ignore("_value_branch")  # It is never trained.
        has_lstm = bool(self.weights.scope("lstm."))
        cells = [layers.PackedLstm(self.weights, "lstm")] if has_lstm else []
        body, head = [self._old_mlp("_hidden_layers"), *cells], nn.Sequential()
        if has_lstm or not self.model.get("no_final_linear"):
            head.append(self._old_layer("_logits_branch" if has_lstm else "_logits"))
        critic: list[nn.Module] = []
        if self.saved.algorithm != "SAC":
            if has_lstm:  # Its critic reads the LSTM, whatever the network under that holds.
                self.weights.ignore("_value_branch_separate")
            elif self.weights.scope("_value_branch_separate."):
                critic.append(self._old_mlp("_value_branch_separate"))
            critic.append(self._old_layer("_value_branch"))
        return self._actor_critic(body, head, critic, "_append_free_log_std.log_std", math.inf)

    def _old_dqn(self) -> nn.Module:
        for option in ("noisy", "use_lstm"):
            if self.saved.config.get(option) or self.model.get(option):
                raise unsupported(self.context, f"a DQN with {option}=True")
        self.weights.ignore("_value_branch")  # It is never trained.
        body = self._old_mlp("_hidden_layers")
        if self.weights.scope("_logits."):
            body.append(self._old_layer("_logits"))

        def stream(module: str, letter: str) -> nn.Module:
            hidden = layers.mlp(self._old_layers(f"{module}.dueling_{letter}_"), nn.ReLU)
            if self.weights.scope(f"{module}.{letter}."):
                hidden.append(self._old_layer(f"{module}.{letter}"))
            return hidden

        is_dueling = self.saved.config["dueling"]
        if not is_dueling:
            self.weights.ignore(r"value_module\.")
        value = stream("value_module", "V") if is_dueling else None
        atoms = self._atoms(self.saved.config)
        return QNetwork(body, stream("advantage_module", "A"), value, atoms=atoms)

    def _actor_critic(
        self,
        body: list[nn.Module],
        head: nn.Module,
        critic: list[nn.Module],
        free_log_std: str,
        log_std_limit: float,
    ) -> nn.Module:
        """`critic` is empty, or a head on the actor's body, or a body of its own and a head."""
        kind, actor, log_std = ChainedActorCritic, head, None
        if isinstance(space := self.saved.action_space, Box):
            if free_log_std in self.weights:
                log_std = nn.Sequential(layers.Constant(self.weights[free_log_std]))
            else:
                actor, log_std = half(head, 0), half(head, 1)
            rescales = self._rescales_actions()
            if self.saved.algorithm == "SAC":
                kind = self._sac_class(space, rescales)
                log_std.append(nn.Hardtanh(*_SAC_LOG_STD))
            else:
                log_std.append(nn.Hardtanh(-log_std_limit, log_std_limit))
                if rescales and is_bounded(space):
                    low, high = (bound.ravel() for bound in space.bounds)
                    actor = nn.Sequential(actor, layers.stretch(low, high))
                    log_std.append(layers.Affine(1, np.log((high - low) / 2)))
        value = Chain(critic) if critic else None
        return kind(Chain(body), actor, value, shared=len(critic) == 1, log_std=log_std)

    def _rescales_actions(self) -> bool:
        if (recorded := self.saved.config.get("normalize_actions")) is None:
            return self.context.assume("normalize_actions", True, FRAMEWORK_DEFAULT)
        return self.context.setting("normalize_actions", bool(recorded))

    def _sac_class(self, space: Box, rescales: bool) -> type[ChainedActorCritic]:
        if not is_bounded(space) or (self.is_module and not rescales and not is_unit(space)):
            raise unsupported(self.context, "SAC with actions that are not scaled to bounds")
        if not self.is_module:
            return ChainedActorCritic
        reason = "RLlib's current SAC clips its greedy action, and squashes only its samples"
        squash = self.context.assume("squash", "none", reason, choices=("none", "tanh"))
        return ChainedActorCritic if squash == "tanh" else _ClippedSac


class _ClippedSac(ChainedActorCritic):
    """A squashed Gaussian whose greedy action is the clipped mean."""

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        outputs = super().forward(inputs, state)
        unit = outputs["mean"].clamp(-1 + 1e-6, 1 - 1e-6)
        # The inverse of the tanh that follows.
        return outputs | {"action": (torch.log(1 + unit) - torch.log(1 - unit)) / 2}
