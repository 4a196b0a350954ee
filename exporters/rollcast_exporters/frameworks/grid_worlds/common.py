"""What the three frameworks' networks and settings share."""

import re

from torch import nn

from rollcast.policy.pipeline import InputPipeline
from rollcast.policy.recipe import Recipe, Wrapper
from rollcast.policy.spaces import Box, Dict, LeafSpace, Text, leaves
from rollcast_client.files import read_file
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.grid_worlds.language import read_json, tokenizer
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import Weights
from rollcast_exporters.preprocessing.env import guess_env_id, resolve_env
from rollcast_exporters.preprocessing.infer import ObservationSetup

IMAGE = "image"


def head(weights: Weights, name: str) -> nn.Sequential:
    *hidden, last = layers.linears(weights, name)
    return layers.mlp(hidden, nn.Tanh).append(last)


def memory(weights: Weights) -> layers.PackedLstm | None:
    return layers.PackedLstm(weights, "memory_rnn") if "memory_rnn.weight_ih" in weights else None


def grid_surroundings(
    context: ExportContext, image: Box, text_key: str | None, wrappers: tuple[Wrapper, ...] = ()
) -> ObservationSetup:
    env = resolve_env(context, Recipe(id=_trained_on(context), wrappers=wrappers))
    emitted = leaves(env.observation_space) if env.observation_space else {}
    spaces: dict[str, LeafSpace] = {IMAGE: emitted.get(IMAGE, image)}
    pipeline = [InputPipeline(name=IMAGE, keys=(IMAGE,))]
    if text_key:
        spaces[text_key] = Text()
        pipeline.append(InputPipeline(name=text_key, keys=(text_key,), steps=(tokenizer(context),)))
    return ObservationSetup(env, Dict(spaces=spaces), tuple(pipeline))


def _trained_on(context: ExportContext) -> str | None:
    beside = context.checkpoint.path.with_name
    if beside("config.json").is_file() and (
        named := read_json(beside("config.json"), context).get("env")
    ):
        return str(named)
    if beside("log.txt").is_file():
        log = read_file(context.read(beside("log.txt"))).decode(errors="replace")
        if commands := re.findall(r"--env[ =](\S+)", log):
            return str(commands[-1])  # A resumed run may have moved on to another.
    return guess_env_id(context)
