"""BabyAI, and SocialAI, which is BabyAI that listens to a dialogue and can speak."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import ActionDistribution, Categorical, MoveAndSpeak
from rollcast.policy.recipe import GridView
from rollcast.policy.session import NEXT_STATE
from rollcast.policy.spaces import ActionSpace, Box, Discrete, MultiDiscrete
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.placeholder import attributes, class_name
from rollcast_exporters.formats.torch_file import submodules
from rollcast_exporters.frameworks.grid_worlds import (
    IMAGE,
    grid_preprocessing,
    read_head,
    read_memory,
)
from rollcast_exporters.frameworks.grid_worlds.language import TextEncoder
from rollcast_exporters.importer import ImportedPolicy, Importer
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import Tensors
from rollcast_exporters.nn.weights import Weights

# A second list of the FiLM blocks, the heads of auxiliary losses, and the sizes of its spaces.
_TRAINING_ONLY = (
    r"(controllers|extra_heads|(config\.)?\w*(action|obs)_space)\.|n_utterance_actions$"
)


class BagOfCodes(nn.Module):
    """An image embedding in which a cell is the sum of one learned vector per code."""

    def __init__(self, table: Any, channels: int) -> None:
        super().__init__()
        self.table = layers.constant(table)
        self.offsets = nn.Buffer(torch.arange(channels).view(-1, 1, 1) * (len(table) // channels))

    def forward(self, codes: Tensor) -> Tensor:
        rows = (codes.long() + self.offsets).clamp(max=len(self.table) - 1)
        return nn.functional.embedding(rows, self.table).sum(1).permute(0, 3, 1, 2)


class Film(nn.Module):
    """A FiLM block: two convolutions, the second scaled and shifted by the text."""

    def __init__(self, pickled: object, weights: Weights, residual: bool) -> None:
        super().__init__()
        parts = {name: _layer(pickled, weights, name) for name in submodules(pickled)}
        self.before = nn.Sequential(parts["conv1"], parts["bn1"], nn.ReLU(), parts["conv2"])
        self.scale, self.shift, self.norm = parts["weight"], parts["bias"], parts["bn2"]
        self.residual = residual

    def forward(self, x: Tensor, text: Tensor) -> Tensor:
        scale, shift = self.scale(text)[..., None, None], self.shift(text)[..., None, None]
        modulated = torch.relu(self.norm(self.before(x) * scale + shift))
        return modulated + x if self.residual else modulated


class Network(nn.Module):
    """The `ACModel` of BabyAI or SocialAI, rebuilt from the module that they pickle."""

    def __init__(
        self, model: object, weights: Weights, channels: int, text_key: str | None
    ) -> None:
        super().__init__()
        parts, settings = submodules(model), attributes(model)
        self.divisor = 256 if "pixel" in settings["arch"] else 1
        image, image_weights = parts["image_conv"], weights.scope("image_conv.")
        self.image = nn.Sequential(
            *(_layer(image, image_weights, name, channels) for name in submodules(image))
        )
        self.text_key = text_key
        if text_key:
            self.text = TextEncoder(weights, "instr_rnn" if "instr_rnn" in parts else "dialog_rnn")
        self.key = _layer(model, weights, "memory2key") if "memory2key" in parts else None
        self.films = nn.ModuleList(
            Film(part, weights.scope(f"{name}."), settings.get("res", False))
            for name, part in parts.items()
            if name.startswith("FiLM_") and text_key
        )
        self.pool, self.memory = _layer(model, weights, "film_pool"), read_memory(weights)
        self.state_size = self.memory.state_size if self.memory else 0
        talkers = [f"talker.{index}" for index in submodules(parts.get("talker"))]
        self.heads = nn.ModuleList(read_head(weights, name) for name in ("actor", *talkers))
        self.sizes = tuple(len(weights[f"{name}.2.bias"]) for name in ("actor", *talkers))
        self.critic = read_head(weights, "critic")

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        x = self.image(inputs[IMAGE].float().permute(0, 3, 1, 2) / self.divisor)
        if self.text_key:
            text = self._read(inputs[self.text_key], state)
            for film in self.films:
                x = film(x, text)
        features, outputs = torch.relu(self.pool(x)).flatten(1), {}
        if self.memory:
            features, outputs[NEXT_STATE] = self.memory(features, state)
        logits = [each(features) for each in self.heads]
        if len(logits) > 1:
            outputs["action"] = _move_and_speak(logits)
        return outputs | {"logits": torch.cat(logits, 1), "value": self.critic(features)}

    def _read(self, tokens: Tensor, state: Tensor | None) -> Tensor:
        at_each_word, final = self.text(tokens)
        if self.key is None:
            return torch.as_tensor(final)
        relevance = (self.key(state)[:, None] * at_each_word).sum(2)
        attention = torch.where(tokens != 0, relevance, -1e9).softmax(1)
        return torch.sum(at_each_word * attention[..., None], 1)


def _move_and_speak(logits: list[Tensor]) -> Tensor:
    move, speaks, *words = (each.argmax(1, keepdim=True).float() for each in logits)
    move = torch.where(move == logits[0].shape[1] - 1, torch.nan, move)
    return torch.cat([move, torch.where(speaks == 1, torch.cat(words, 1), torch.nan)], 1)


def _layer(parent: object, saved: Weights, child: str, channels: int = 3) -> nn.Module:
    """A torch layer as it was pickled, in evaluation mode whatever mode it was saved in."""
    pickled = submodules(parent)[child]
    found, weights = attributes(pickled), saved.scope(f"{child}.")
    match name := class_name(pickled):
        case "Conv2d":
            stride, padding = found["stride"][0], found["padding"][0]
            return layers.conv(weights["weight"], weights["bias"], stride=stride, padding=padding)
        case "BatchNorm2d":
            weights.ignore("num_batches_tracked$")
            leaves = (weights[leaf] for leaf in ("weight", "bias", "running_mean", "running_var"))
            return layers.batch_norm(*leaves, epsilon=found["eps"])
        case "Linear":
            return layers.linear(weights["weight"], weights["bias"])
        case "MaxPool2d":
            return nn.MaxPool2d(found["kernel_size"], found["stride"], ceil_mode=found["ceil_mode"])
        case "ReLU":
            return nn.ReLU()
        case "ImageBOWEmbedding":
            return BagOfCodes(weights["embedding.weight"], channels)
    raise InvalidInputError(f"The layer {name} is not supported in a BabyAI network.")


def _is_babyai(checkpoint: Checkpoint) -> bool:
    parts = submodules(checkpoint.content)
    return "film_pool" in parts and "talker" not in parts


def _is_socialai(checkpoint: Checkpoint) -> bool:
    is_status = (
        isinstance(checkpoint.content, dict) and "talker.0.0.weight" in checkpoint.state_dict
    )
    return is_status or {"film_pool", "talker"} <= submodules(checkpoint.content).keys()


def _read(context: ExportContext) -> ImportedPolicy:
    model = context.checkpoint.content
    if not (settings := attributes(model)):
        raise InvalidInputError(
            "status.pt does not record the architecture. Export model.pt, beside it."
        )
    keys = {
        "use_instr": "mission",
        "use_dialogue": "utterance_history",
        "use_current_dialogue_only": "utterance",
    }
    text_key = next((key for flag, key in keys.items() if settings.get(flag)), None)
    pixels = "pixel" in settings["arch"]
    usual = (56, 56, 3) if pixels else (7, 7, 3)
    shape = settings["config"]["obs_space"][IMAGE] if "config" in settings else usual
    context.weights.ignore(_TRAINING_ONLY)
    network = Network(model, context.weights, shape[2], text_key)
    space: ActionSpace = Discrete(n=network.sizes[0])
    choice: ActionDistribution = Categorical()
    if len(network.sizes) > 1:
        space = Box(shape=(len(network.sizes) - 1,))
        choice = MoveAndSpeak(heads=MultiDiscrete(nvec=network.sizes))
    wrappers = (GridView(view="pixels"),) if pixels else ()
    return ImportedPolicy(
        algorithm=f"ACModel {settings['arch']}",
        network=network,
        observations=grid_preprocessing(context, Box.image(*shape), text_key, wrappers),
        action_space=space,
        choice=choice,
        default_mode="sample",
    )


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    return folder / "model.pt" if folder / "model.pt" in checkpoints else None


BABYAI = Importer("babyai", _is_babyai, _read, _claim_folder)
SOCIALAI = Importer("socialai", _is_socialai, _read, _claim_folder)
