"""A user's own torch module. docs/own-networks.md has the contract."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from rollcast.envs.allow_list import import_allowed
from rollcast.envs.spaces import action_space_from_gymnasium, from_gymnasium
from rollcast.errors import InvalidInputError, format_error, from_validation
from rollcast.policy.pipeline import InputPipeline
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Box, Dict, leaves
from rollcast.settings import AllowList
from rollcast_client.types import OBSERVATION
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.output_inference import build_from_outputs
from rollcast_exporters.importer import ImportedPolicy, Importer
from rollcast_exporters.nn.layers import Tensors
from rollcast_exporters.preprocessing.env import guess_env_id, resolve_env
from rollcast_exporters.preprocessing.infer import ObservationSetup
from rollcast_exporters.preprocessing.statistics import given_statistics

_NAME = "own module"


class Adapter(nn.Module):
    def __init__(self, module: nn.Module, *, takes_dict: bool, bare_output: str) -> None:
        super().__init__()
        self.module, self.takes_dict, self.bare_output = module, takes_dict, bare_output

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        observation = inputs if self.takes_dict else inputs[OBSERVATION]
        result = self.module(observation) if state is None else self.module(observation, state)
        if not isinstance(result, Tensor | Mapping):
            raise InvalidInputError(
                f"The module returns a {type(result).__name__}. Return one tensor, or a dict of "
                "tensors by name, such as 'logits' and 'value'."
            )
        return {self.bare_output: result} if isinstance(result, Tensor) else dict(result)


def from_module(module: nn.Module) -> Importer:
    return Importer(_NAME, lambda _: True, lambda context: _source(copy.deepcopy(module), context))


def from_factory(entry_point: str) -> Importer:
    return Importer(
        _NAME, lambda _: True, lambda context: _source(_build(entry_point, context), context)
    )


def _build(entry_point: str, context: ExportContext) -> nn.Module:
    module_name, _, name = entry_point.partition(":")
    (home,) = import_allowed(AllowList(allow_module=(module_name,)))
    if not callable(factory := getattr(home, name, None)):
        raise InvalidInputError(
            f"--module takes package.module:factory, and {entry_point!r} is none."
        )
    weights = {name: torch.from_numpy(np.array(a)) for name, a in context.checkpoint.arrays.items()}
    parameters = inspect.signature(factory).parameters.values()
    takes_weights = any(
        each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        for each in parameters
    )
    try:
        module = factory(weights) if takes_weights else factory()
        if not takes_weights:
            module.load_state_dict(weights)
    except Exception as error:
        raise InvalidInputError(
            f"{entry_point} cannot take these weights: {format_error(error)}"
        ) from error
    if not isinstance(module, nn.Module):
        raise InvalidInputError(f"{entry_point} returned a {type(module).__name__}, not a module.")
    return module


def _source(module: nn.Module, context: ExportContext) -> ImportedPolicy:
    def declared(name: str, default: Any = None) -> Any:
        return getattr(module, name, default)

    try:
        recipe = Recipe.model_validate({"id": guess_env_id(context)} | declared("recipe", {}))
        env = resolve_env(context, recipe)
        own_space = declared("observation_space")
        space = env.observation_space if own_space is None else from_gymnasium(own_space)
        if space is None:
            raise InvalidInputError("Give --env, or give the module an `observation_space`.")
        steps, statistics = declared("pipeline", ()), given_statistics(context)
        pipeline = tuple(
            InputPipeline(
                name=key,
                keys=(key,),
                steps=(
                    *env.steps,
                    *(steps.get(key, ()) if isinstance(steps, Mapping) else steps),
                    *filter(None, [statistics]),
                ),
            )
            for key in leaves(space)
        )
    except ValidationError as error:
        raise from_validation(error, "The module's recipe or pipeline") from None
    own_actions = declared("action_space")
    actions = env.action_space if own_actions is None else action_space_from_gymnasium(own_actions)
    network = Adapter(
        module.cpu(),
        takes_dict=isinstance(space, Dict),
        bare_output="action" if isinstance(actions, Box) else "logits",
    )
    observations = ObservationSetup(env, space, pipeline)
    source = build_from_outputs(
        type(module).__name__, network, observations, actions, declared("state_size", 0), context
    )
    return replace(source, default_mode=declared("default_mode", "greedy"))
