"""Sample Factory 2: an experiment folder, with `config.json` and `checkpoint_p0/`."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn

from rollcast.errors import InvalidInputError
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import ActionSpace, Box, Dict, Discrete
from rollcast_client.types import OBSERVATION
from rollcast_exporters.actions import space_without_env
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext, Value
from rollcast_exporters.formats.text_file import read_json_config
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.chains import Chain, ChainedActorCritic, half
from rollcast_exporters.nn.layers import Tensors, read_linear, read_linears, sequential_layers
from rollcast_exporters.preprocessing import presets
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ImageInput, TrainingSetup, VectorInput
from rollcast_exporters.preprocessing.statistics import normalizer

_MAIN_KEY = "obs"
_HEAD = "action_parameterization.distribution_linear"
_FIXED_LOG_STD = "action_parameterization.learned_stddev"
_STATISTICS = "obs_normalizer.running_mean_std.running_mean_std"
_EPSILON, _CLIP, _MAX_LOG_STD = 1e-5, 5.0, math.log(1e4)
# The default encoders' layers, and VizDoom's, whose image encoder is one of them.
_ENCODER = re.compile(
    r"(actor_|critic_)?encoder\.(?P<path>measurements_head(?=\.)|"
    r"(encoders\.(?P<key>[^.]+)|basic_encoder)(?=\.(mlp_head|enc|conv_head|mlp_layers)\.))"
)
_STRIDES = {(32, 64, 128): (4, 2, 2), (16, 32): (4, 2), (32, 64, 64): (4, 2, 1)}
"""The strides of each plain convolutional encoder, by its layers' channels."""

_MUJOCO = {
    "ant": "Ant",
    "doublependulum": "InvertedDoublePendulum",
    "halfcheetah": "HalfCheetah",
    "hopper": "Hopper",
    "humanoid": "Humanoid",
    "pendulum": "InvertedPendulum",
    "pusher": "Pusher",
    "reacher": "Reacher",
    "standup": "HumanoidStandup",
    "swimmer": "Swimmer",
    "walker": "Walker2d",
}
_ATARI = {"asteroid": "asteroids", "kongfumaster": "kungfumaster", "montezuma": "montezumarevenge"}
_DISCRETE_DOOM_ENVS = re.compile(
    r"doom_(basic|benchmark|\w+_flat_actions|health_gathering(_supreme)?)"
)


def _detect(checkpoint: Checkpoint) -> bool:
    return f"model.{_HEAD}.weight" in checkpoint.tensors


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    """The first policy's latest checkpoint, which is what the library itself loads."""
    if (first := folder / "checkpoint_p0").is_dir():
        return first
    saved = (f for f in checkpoints if re.fullmatch(r"(checkpoint|best)_\d{9}_\d+.*\.pth", f.name))
    return max(saved, key=lambda file: file.name, default=None)


def _read(context: ExportContext) -> ImportedPolicy:
    return _Experiment(context).policy()


class _Experiment:
    """A checkpoint's weights, with the config of its run."""

    def __init__(self, context: ExportContext) -> None:
        self.context, self.config = context, _read_config(context)
        context.weights.ignore(r"optimizer\.")
        self.weights = context.weights.scope("model.")
        self.env_name = str(self.config.get("env") or "")
        self.is_shared = not any(name.startswith("actor_encoder.") for name in self.weights)
        self.encoders = self._encoder_paths()
        if name := self.config.get("nonlinearity"):
            name = context.setting("activation", name)
        else:
            name = context.choose("activation", ("elu", "relu", "tanh"), "no config records it")
        self.activation = layers.activation_named(name)

    def policy(self) -> ImportedPolicy:
        prefix = "" if self.is_shared else "actor_"
        body = Chain(self._body(prefix))
        observations = infer_preprocessing(self.context, self._setup(prefix))
        space = self._action_space(observations.env.action_space)
        actor, log_std = self._actor(space)
        critic = Chain([*([] if self.is_shared else self._body("critic_")), self._critic()])
        network = _Network(body, actor, critic, shared=self.is_shared, log_std=log_std)
        return build_policy("APPO", network, observations, mode="sample", action_space=space)

    def _option(self, key: str, default: Value) -> Value:
        if self.config.get(key) is None:
            return self.context.assume(key, default, FRAMEWORK_DEFAULT)
        return self.context.setting(key, type(default)(self.config[key]))

    def _encoder_paths(self) -> dict[str, str]:
        """Where the encoder of each observation is, in the order in which they are joined."""
        paths = {}
        for name in self.weights:
            if match := _ENCODER.match(name):
                is_measurements = match["path"] == "measurements_head"
                key = "measurements" if is_measurements else match["key"] or _MAIN_KEY
                paths[key] = match["path"]
            elif re.match(r"(actor_|critic_)?encoder\.", name):
                raise InvalidInputError(
                    f"{self.context.checkpoint} has a custom encoder ({name}), whose code is not "
                    "in the checkpoint. Write the network in torch and give --module."
                )
        is_doom = "basic_encoder" in paths.values()
        return dict(sorted(paths.items(), reverse=is_doom)) or {_MAIN_KEY: "encoders.obs"}

    def _body(self, prefix: str) -> list[nn.Module]:
        encoders = {
            key: nn.Sequential(self._normalizer(key), self._encoder(f"{prefix}encoder.{path}"))
            for key, path in self.encoders.items()
        }
        if encoders.keys() == {_MAIN_KEY}:
            encoders = {OBSERVATION: encoders[_MAIN_KEY]}
        cells = layers.read_rnn(self.weights, f"{prefix}core.core")
        return [_Encoders(encoders), *cells, self._mlp(f"{prefix}decoder.mlp")]

    def _mlp(self, path: str) -> nn.Sequential:
        return layers.mlp(read_linears(self.weights, path), self.activation)

    def _convolutions(self, path: str) -> list[str]:
        plain = sequential_layers(self.weights, f"{path}.enc.conv_head")
        return plain or sequential_layers(self.weights, f"{path}.conv_head")

    def _encoder(self, path: str) -> nn.Module:
        if not (names := self._convolutions(path)):
            return self._mlp(path if path.endswith("measurements_head") else f"{path}.mlp_head")
        scope = names[0].rsplit(".", 2)[0]
        stages = self._residual_stages(names) if scope == path else self._plain_stages(names)
        return nn.Sequential(stages, nn.Flatten(), self._mlp(f"{scope}.mlp_layers"))

    def _conv(self, name: str, stride: int = 1, padding: int = 0) -> nn.Module:
        weight, bias = layers.weight_and_bias(self.weights, name)
        return layers.conv(weight, bias, stride=stride, padding=padding)

    def _plain_stages(self, names: list[str]) -> nn.Module:
        channels = tuple(self.weights.shape(f"{name}.weight")[0] for name in names)
        if channels not in _STRIDES:
            raise InvalidInputError(
                f"{self.context.checkpoint} has custom convolutions, of {list(channels)} channels, "
                "and does not record their strides. Write the network in torch and give --module."
            )
        strided = zip(names, _STRIDES[channels], strict=True)
        return layers.mlp((self._conv(name, stride=n) for name, n in strided), self.activation)

    def _residual_stages(self, names: list[str]) -> nn.Module:
        stages = nn.Sequential()
        for name in names:
            stages.extend([self._conv(name, padding=1), nn.MaxPool2d(3, 2, 1)])
            scope, _, index = name.rpartition(".")
            for offset in (2, 3):
                block = f"{scope}.{int(index) + offset}.res_block_core"
                first, second = (self._conv(f"{block}.{n}", padding=1) for n in (1, 3))
                stages.append(_Residual(self.activation(), first, self.activation(), second))
        return stages.append(self.activation())

    def _normalizer(self, key: str) -> nn.Module:
        steps = nn.Sequential()
        if key == _MAIN_KEY:
            shift = self._option("obs_subtract_mean", 0.0)
            if "obs_scale" in self.config or not self._is_image(key):
                scale = self._option("obs_scale", 1.0)
            else:
                reason = "no config records what pixels were divided by"
                self.context.setting("obs_scale", 1.0)  # Refuses what is not a number.
                scale = float(self.context.choose("obs_scale", ("255", "1"), reason))
            if (shift, scale) != (0, 1):
                steps.append(layers.Lambda(lambda x: (x - shift) * (1 / scale)))
        if moments := self._moments(f"{_STATISTICS}.{key}"):
            mean, deviation = moments
            steps.append(layers.Lambda(lambda x: ((x - mean) / deviation).clamp(-_CLIP, _CLIP)))
        return steps

    def _moments(self, path: str) -> tuple[Tensor, Tensor] | None:
        """The mean and the standard deviation of a normaliser, if there is one."""
        if (mean := self.weights.get(f"{path}.running_mean")) is None:
            return None
        self.weights.ignore(re.escape(f"{path}.count"))
        step = normalizer(mean, self.weights[f"{path}.running_var"], epsilon=_EPSILON)
        center = layers.tensor(mean)
        return center, center.new_tensor(step.deviation).view_as(center)

    def _actor(self, space: ActionSpace) -> tuple[nn.Module, nn.Module | None]:
        """The logits or the mean, and the log standard deviation of continuous actions."""
        head = nn.Sequential(read_linear(self.weights, _HEAD))
        if not isinstance(space, Box):
            return head, None
        clip = nn.Hardtanh(-_MAX_LOG_STD, _MAX_LOG_STD)
        if _FIXED_LOG_STD not in self.weights:
            return half(head, 0), half(head, 1).append(clip)
        if (scale := self._option("continuous_tanh_scale", 0.0)) > 0:
            head.append(layers.Lambda(lambda x: (x / scale).tanh() * scale))
        return head, nn.Sequential(layers.Constant(self.weights[_FIXED_LOG_STD]), clip)

    def _critic(self) -> nn.Module:
        critic = nn.Sequential(read_linear(self.weights, "critic_linear"))
        if moments := self._moments("returns_normalizer"):
            mean, deviation = moments
            critic.append(layers.Lambda(lambda x: x.clamp(-_CLIP, _CLIP) * deviation + mean))
        return critic

    def _action_space(self, of_env: ActionSpace | None) -> ActionSpace:
        width = self.weights.shape(f"{_HEAD}.weight")[0]
        if _FIXED_LOG_STD in self.weights:
            return of_env or Box(shape=(width,))
        if of_env and self.context.setting("actions", "") in ("", "continuous"):
            return of_env
        default = Discrete(n=width) if _DISCRETE_DOOM_ENVS.fullmatch(self.env_name) else None
        return space_without_env(self.context, width, default, per_action=2)

    def _is_image(self, key: str) -> bool:
        prefix = "" if self.is_shared else "actor_"
        return bool(self._convolutions(f"{prefix}encoder.{self.encoders[key]}"))

    def _input(self, prefix: str, key: str) -> Box | ImageInput:
        """What the statistics or the first layer show of one observation."""
        if f"{_STATISTICS}.{key}.running_mean" in self.weights:
            shape = self.weights.shape(f"{_STATISTICS}.{key}.running_mean")
            return Box.image(*shape) if self._is_image(key) else Box(shape=shape)
        stages = (f"{prefix}encoder.{self.encoders[key]}.", f"{prefix}core.", f"{prefix}decoder.")
        names = (
            name for stage in (*stages, _HEAD) for name in self.weights if name.startswith(stage)
        )
        first = next(shape for shape in map(self.weights.shape, names) if len(shape) > 1)
        if len(first) == 2:
            return Box(shape=first[1:])
        if self.env_name.startswith("atari_"):
            return Box.image(first[1], presets.FRAME_SIZE, presets.FRAME_SIZE)
        if "res_h" in self.config:
            return Box.image(first[1], self.config["res_h"], self.config["res_w"])
        return ImageInput(first[1], "first", "repeat")

    def _setup(self, prefix: str) -> TrainingSetup:
        inputs = {key: self._input(prefix, key) for key in self.encoders}
        recipe = Recipe(id=_env_id(self.env_name))
        if inputs.keys() != {_MAIN_KEY}:
            boxes = {key: space for key, space in inputs.items() if isinstance(space, Box)}
            if unknown := sorted(inputs.keys() - boxes.keys()):
                raise InvalidInputError(
                    f"{self.context.checkpoint} does not record the size of the images {unknown}."
                )
            return TrainingSetup(Dict(spaces=dict(boxes)), recipe=recipe)
        space = inputs[_MAIN_KEY]
        if isinstance(space, Box) and len(space.shape) == 1:
            return TrainingSetup(VectorInput(space.shape[0]), recipe=recipe)
        if not (isinstance(space, Box) and self.env_name.startswith("atari_")):
            return TrainingSetup(space, recipe=recipe, stack_padding="repeat")
        usual = presets.atari_wrapper(frame_skip=self._option("env_frameskip", 4))
        return TrainingSetup(
            space,
            recipe=recipe,
            atari_wrapper=usual._replace(steps=usual.steps[::-1]),  # It resizes in colour.
            frame_stack=space.shape[0],
            stack_padding="repeat",
        )


class _Network(ChainedActorCritic):
    """An actor-critic that takes every part of a Dict observation."""

    def observation(self, inputs: Tensors) -> Tensors:
        return inputs


class _Encoders(nn.Module):
    """An encoder for each input, whose features are joined in order."""

    def __init__(self, encoders: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.names, self.encoders = list(encoders), nn.ModuleList(encoders.values())

    def forward(self, inputs: Tensors) -> Tensor:
        pairs = zip(self.names, self.encoders, strict=True)
        return torch.cat([encoder(inputs[name].float()) for name, encoder in pairs], 1)


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)  # type: ignore[no-untyped-call,no-any-return]


def _read_config(context: ExportContext) -> dict[str, Any]:
    """The run's config, which is up to two folders above a checkpoint or a milestone."""
    folders = context.checkpoint.path.absolute().parents[:3]
    for path in (folder / name for folder in folders for name in ("config.json", "cfg.json")):
        if path.is_file():
            config = read_json_config(path)
            if isinstance(config, dict) and "nonlinearity" in config:
                context.read(path)
                return config
        if path.name == "cfg.json" and not re.match("checkpoint_p|milestones", path.parent.name):
            break
    context.note("The run's config.json is not beside the checkpoint's folder.")
    return {}


def _env_id(name: str) -> str | None:
    """Gymnasium's id for one of the library's names; any other name stays."""
    family, _, task = name.partition("_")
    if family == "mujoco" and task in _MUJOCO:
        return f"{_MUJOCO[task]}-v4"
    if family == "atari":
        wanted = f"{_ATARI.get(task, task)}noframeskip-v4"
        return next((env_id for env_id in gym.registry if env_id.lower() == wanted), name)
    return name or None


IMPORTER = Importer(
    "sample-factory", _detect, _read, claim_folder=_claim_folder, subfolders=("checkpoint_p0",)
)
