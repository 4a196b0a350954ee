"""Agents that read a grid and some text: what rl-starter-files, BabyAI and SocialAI share."""

import re

from torch import nn

from rollcast.policy.recipe import Recipe, Wrapper
from rollcast.policy.spaces import Box, Dict, Text
from rollcast_client.files import read_file
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.grid_worlds.language import read_json_mapping, tokenizer
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ObservationSetup, TrainingSetup

IMAGE = "image"


def read_head(weights: Weights, name: str) -> nn.Sequential:
    """An actor's or a critic's layers."""
    return layers.mlp_with_head(layers.read_linears(weights, name), nn.Tanh)


def read_memory(weights: Weights) -> layers.PackedLstm | None:
    """The network's LSTM, if it has one."""
    return layers.PackedLstm(weights, "memory_rnn") if "memory_rnn.weight_ih" in weights else None


def grid_preprocessing(
    context: ExportContext, image: Box, text_key: str | None, wrappers: tuple[Wrapper, ...] = ()
) -> ObservationSetup:
    """The preprocessing of an agent that takes the image as it is, and a text as word ids."""
    texts = [text_key] if text_key else []
    setup = TrainingSetup(
        default_space=Dict(spaces={IMAGE: image} | dict.fromkeys(texts, Text())),
        recipe=Recipe(id=_trained_on(context), wrappers=wrappers),
        steps={key: [tokenizer(context)] for key in texts},
    )
    return infer_preprocessing(context, setup)


def _trained_on(context: ExportContext) -> str | None:
    beside = context.checkpoint.path.with_name
    config = beside("config.json")
    if config.is_file() and (named := read_json_mapping(config, context).get("env")):
        return str(named)
    if beside("log.txt").is_file():
        log = read_file(context.read(beside("log.txt"))).decode(errors="replace")
        if commands := re.findall(r"--env[ =](\S+)", log):
            return str(commands[-1])  # A resumed run may have moved on to another.
    return None
