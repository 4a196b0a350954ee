"""A Stable-Baselines3 model in memory. It may be in the middle of training, and is only read."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv
from torch.overrides import TorchFunctionMode

from rollcast.envs.spaces import action_space_from_gymnasium, from_gymnasium
from rollcast.errors import InvalidInputError
from rollcast.policy.spaces import Space, leaves
from rollcast.policy.transforms import FrameStack, Normalize
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.stable_baselines import SB3
from rollcast_exporters.frameworks.stable_baselines.saved import ModelData
from rollcast_exporters.frameworks.stable_baselines.sb3 import imported_policy
from rollcast_exporters.frameworks.stable_baselines.training_env import training_recipe
from rollcast_exporters.frameworks.stable_baselines.vec_env import (
    read_snapshots,
    read_space,
    read_steps,
)
from rollcast_exporters.frameworks.stable_baselines.zoo import time_evidence
from rollcast_exporters.importer import ImportedPolicy, Importer
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.presets import ATARI_SCREEN
from rollcast_exporters.preprocessing.spec import ObservationSetup, TrainingSetup
from rollcast_exporters.preprocessing.statistics import Normalization

# The settings that would replace or repeat each kind of step.
_SETTINGS = {
    Normalize: ("VecNormalize", ("normalize", "statistics", "pipeline")),
    FrameStack: ("VecFrameStack", ("frame_stack", "stack_padding", "pipeline")),
}


def importer_for(model: BaseAlgorithm) -> Importer:
    """An importer that reads this model in place of a checkpoint."""
    return Importer(SB3.name, lambda _: True, partial(_read, model))


def _read(model: BaseAlgorithm, context: ExportContext) -> ImportedPolicy:
    data = ModelData(vars(model))
    data.observation_space = from_gymnasium(model.observation_space)
    data.action_space = action_space_from_gymnasium(model.action_space)
    if (venv := model.get_env()) is None:
        observations = infer_preprocessing(context, _setup_without_env(data))
    else:
        observations = _observations(context, data, venv)
    env = observations.env
    if env.action_space not in (None, data.action_space):
        raise InvalidInputError(
            f"The model chooses from {data.action_space!r}, but {context.env_name(env.recipe)} "
            f"takes {env.action_space!r}.",
            field="env",
        )
    model_copy = copy.copy(
        model
    )  # A subclass of the algorithm may act otherwise than its policy does.
    model_copy.policy = _copy_policy(model)
    return imported_policy(model_copy.policy, data, observations, model_copy)


def _setup_without_env(data: ModelData) -> TrainingSetup:
    """The setup of a model that has no environment, as for a checkpoint with no side files."""
    return TrainingSetup(
        data.observation_space,
        guess_env=False,
        time_input="time_feature",
        time_evidence=time_evidence(data.observation_space) if data.may_have_time_feature() else "",
        normalization=_normalization(data),
    )


def _observations(context: ExportContext, data: ModelData, venv: VecEnv) -> ObservationSetup:
    steps = read_steps(context, venv)
    kinds = {type(step) for each in steps.values() for step in each}
    for kind, (wrapper, keys) in _SETTINGS.items():
        if kind in kinds and (given := [key for key in keys if key in context.overrides]):
            raise InvalidInputError(
                f"--set {given[0]} does not apply: the model's own {wrapper} is exported."
            )
    emitted, snapshots = read_space(venv), read_snapshots(venv)
    setup = TrainingSetup(
        data.observation_space,
        observation_space=emitted,
        guess_env=False,
        steps=steps,
        time_input="time_feature",
        normalization=_normalization(data),
    )
    if not context.function:
        recipe, preset = training_recipe(context, snapshots)
        emitted = ATARI_SCREEN if preset else emitted
        setup = replace(setup, recipe=recipe, atari_wrapper=preset, observation_space=emitted)
    observations = infer_preprocessing(context, setup)
    env = observations.env
    if env.observation_space and not _covers(env.observation_space, observations.observation_space):
        raise InvalidInputError(
            f"The model's environment emits {emitted}, but {context.env_name(env.recipe)} emits "
            f"{env.observation_space}. Give the wrappers of training in env_wrappers, or give a "
            "function that applies them as env.",
            field="env",
        )
    if context.function and snapshots:
        names = [each.name for each in snapshots[0].wrappers]
        if missing := [name for name in names if name not in context.function_env.wrappers]:
            context.note(f"{context.function.id} lacks training's {', '.join(missing)}.")
    return observations


def _covers(emitted: Space, observed: Space) -> bool:
    shapes = {key: leaf.spec.shape for key, leaf in leaves(emitted).items()}
    return all(shapes.get(key) == leaf.spec.shape for key, leaf in leaves(observed).items())


def _normalization(data: ModelData) -> Normalization:
    """Whether the model was trained under a VecNormalize that it no longer has."""
    used: bool | None
    if data["_vec_normalize_env"] is not None:
        used = False
    elif "buffer_size" not in data and data["_last_original_obs"] is not None:
        used = True  # Loading with an environment forgets `_last_obs`, but keeps this.
    elif data["env"] is not None and (data["_last_obs"] is not None or not data["num_timesteps"]):
        used = False  # It is new, or has trained in the environment that it has.
    else:
        used = data.used_vec_normalize()
    reason = "the model has no VecNormalize"
    return Normalization(None, used, f"{reason}; if it had one, --set statistics=FILE", reason)


class _DetachedCopies(TorchFunctionMode):
    """Lets `deepcopy` take tensors that a forward pass left behind, such as gSDE's noise."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.Tensor.__deepcopy__:
            return args[0].detach().to("cpu", copy=True)
        return func(*args, **kwargs or {})


def _copy_policy(model: BaseAlgorithm) -> Any:
    """A copy on the CPU, without the optimisers."""
    policy = getattr(model.policy, "_orig_mod", model.policy)  # What torch.compile has wrapped.
    members = (value for module in policy.modules() for value in vars(module).values())
    memo = {id(each): None for each in members if isinstance(each, torch.optim.Optimizer)}
    with _DetachedCopies():
        copied = copy.deepcopy(policy, memo)
    copied.cpu().set_training_mode(False)
    return copied.requires_grad_(False)
