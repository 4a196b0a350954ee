"""A user's own torch module. docs/own-networks.md has the contract."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from pydantic import ValidationError
from torch import Tensor, nn

from rollcast.envs.allow_list import import_allowed
from rollcast.envs.spaces import action_space_from_gymnasium, from_gymnasium
from rollcast.errors import InvalidInputError, format_error, from_validation
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Box, Dict
from rollcast.settings import AllowList
from rollcast_client.types import OBSERVATION, Mode
from rollcast_exporters.context import ExportContext
from rollcast_exporters.importer import ImportedPolicy, Importer, build_custom_policy
from rollcast_exporters.nn.layers import Tensors, state_dict
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import TrainingSetup


class Adapter(nn.Module):
    """A user's module, called as an `ImportedPolicy.network`."""

    def __init__(self, module: nn.Module, *, takes_dict: bool, bare_output: str) -> None:
        super().__init__()
        self.module, self.takes_dict, self.bare_output = module, takes_dict, bare_output
        self.state_size = getattr(module, "state_size", 0)

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        observation = inputs if self.takes_dict else inputs[OBSERVATION]
        result = self.module(observation) if state is None else self.module(observation, state)
        if not isinstance(result, Tensor | Mapping):
            raise InvalidInputError(
                f"The module returns a {type(result).__name__}. Return one tensor, or a dict of "
                "tensors by name, such as 'logits' and 'value'."
            )
        return {self.bare_output: result} if isinstance(result, Tensor) else dict(result)


def importer_for(module: nn.Module | str) -> Importer:
    """An importer of a module that has its weights, or of one that `package:factory` builds."""
    return Importer("own module", lambda _: True, partial(_read, module))


def _build(entry_point: str, context: ExportContext) -> nn.Module:
    module_name, _, name = entry_point.partition(":")
    (home,) = import_allowed(AllowList(allow_module=(module_name,)))
    if not callable(factory := getattr(home, name, None)):
        raise InvalidInputError(
            f"--module takes package.module:factory, and {entry_point!r} is none."
        )
    weights = state_dict(context.state_dict)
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


def _read(given: nn.Module | str, context: ExportContext) -> ImportedPolicy:
    module = _build(given, context) if isinstance(given, str) else copy.deepcopy(given)
    own_space = getattr(module, "observation_space", None)
    try:
        setup = TrainingSetup(
            observation_space=None if own_space is None else from_gymnasium(own_space),
            recipe=Recipe.model_validate(getattr(module, "recipe", {})),
            steps=getattr(module, "pipeline", ()),
        )
        observations = infer_preprocessing(context, setup)
    except ValidationError as error:
        raise from_validation(error, "The module's recipe or pipeline") from None
    actions = observations.env.action_space
    if (own_actions := getattr(module, "action_space", None)) is not None:
        actions = action_space_from_gymnasium(own_actions)
    network = Adapter(
        module.cpu(),
        takes_dict=isinstance(observations.observation_space, Dict),
        bare_output="action" if isinstance(actions, Box) else "logits",
    )
    imported = build_custom_policy(type(module).__name__, network, observations, context, actions)
    mode: Mode = getattr(module, "default_mode", "greedy")
    return replace(imported, default_mode=mode, compared_with="own_module")
