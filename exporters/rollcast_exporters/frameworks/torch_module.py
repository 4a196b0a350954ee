"""A user's own torch module. docs/own-networks.md has the contract."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from pydantic import ValidationError
from torch import Tensor, nn

from rollcast.envs.spaces import action_space_from_gymnasium, from_gymnasium
from rollcast.errors import InvalidInputError, from_validation
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Box, Dict
from rollcast_client.types import OBSERVATION, Mode
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.module_factory import build_module
from rollcast_exporters.importer import ImportedPolicy, Importer, build_custom_policy, dry_run
from rollcast_exporters.nn.layers import Tensors
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import TrainingSetup

_UNNAMED = "one tensor"


class Adapter(nn.Module):
    """A user's module, adapted to the interface of `ImportedPolicy.network`."""

    def __init__(self, module: nn.Module, *, takes_dict: bool) -> None:
        super().__init__()
        self.module, self.takes_dict = module, takes_dict
        self.bare_output = _UNNAMED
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


def _read(given: nn.Module | str, context: ExportContext) -> ImportedPolicy:
    module = build_module(given, context) if isinstance(given, str) else copy.deepcopy(given)
    own_space = getattr(module, "observation_space", None)
    try:
        setup = TrainingSetup(
            observation_space=None if own_space is None else from_gymnasium(own_space),
            recipe=Recipe.model_validate(getattr(module, "recipe", {})),
            steps=getattr(module, "pipeline", ()),
        )
        with context.naming_invalid_settings():
            observations = infer_preprocessing(context, setup)
    except ValidationError as error:
        raise from_validation(error, "The module's recipe or pipeline") from None
    actions = observations.env.action_space
    if (own_actions := getattr(module, "action_space", None)) is not None:
        actions = action_space_from_gymnasium(own_actions)
    takes_dict = isinstance(observations.observation_space, Dict)
    network = Adapter(module.cpu(), takes_dict=takes_dict)
    if isinstance(actions, Box):
        network.bare_output = "action"
    elif _UNNAMED in dry_run(network, observations):
        reason = "the module returns one tensor, and does not say what it is"
        choices = ("logits", "q_values", "action")
        network.bare_output = context.assume("output", "logits", reason, choices=choices)
    imported = build_custom_policy(type(module).__name__, network, observations, context, actions)
    mode: Mode = getattr(module, "default_mode", "greedy")
    return replace(imported, default_mode=mode, compared_with="own_module")
