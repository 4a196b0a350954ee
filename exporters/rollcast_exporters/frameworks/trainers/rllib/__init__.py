"""RLlib: an algorithm's checkpoint folder, a module's, or a policy's of the old API."""

import re
from math import prod
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rollcast.policy.distributions import Gaussian
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Box, Discrete
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.trainers.rllib.networks import NetworkReader
from rollcast_exporters.frameworks.trainers.rllib.saved import (
    ALGORITHM_STATE,
    MODULE_STATE,
    POLICY_STATE,
    policy_files,
    read_policy,
    unsupported,
)
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import TrainingSetup, VectorInput


def _detect(checkpoint: Checkpoint) -> bool:
    content = checkpoint.content
    return isinstance(content, dict) and (
        checkpoint.path.name in (ALGORITHM_STATE, MODULE_STATE)
        or {"weights", "policy_spec"} <= content.keys()
    )


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    if len(files := policy_files(folder)) == 1:
        return next(iter(files.values()))
    for name in (ALGORITHM_STATE, MODULE_STATE, POLICY_STATE):
        if (folder / name).is_file():
            return folder / name
    # A trial of Ray Tune numbers its checkpoints.
    numbered = [file.parent for file in folder.glob(f"checkpoint_[0-9]*/{ALGORITHM_STATE}")]
    return max(numbered, key=lambda each: (len(each.name), each.name), default=None)


def _read(context: ExportContext) -> ImportedPolicy:
    context.weights.ignore()  # The policy's own are tracked apart, as they may be in another file.
    saved = read_policy(context)
    network, space = NetworkReader(context, saved).network(), saved.observation_space
    if not isinstance(space, Box | Discrete):
        raise unsupported(context, f"observations of {space}")
    setup = TrainingSetup(
        VectorInput(space.n if isinstance(space, Discrete) else prod(space.shape)),
        observation_space=space if isinstance(space, Discrete) or len(space.shape) != 1 else None,
        recipe=_recipe(context, saved.config),
        normalization=saved.normalization,
    )
    is_squashed = saved.algorithm == "SAC" and isinstance(saved.action_space, Box)
    return build_policy(
        saved.algorithm,
        network,
        infer_preprocessing(context, setup),
        mode="greedy" if saved.algorithm == "DQN" else "sample",
        choice=Gaussian(squashed=True) if is_squashed else None,
        action_space=saved.action_space,
    )


def _recipe(context: ExportContext, config: dict[str, Any]) -> Recipe:
    if not isinstance(name := config.get("env"), str):
        return Recipe()
    if arguments := config.get("env_config"):
        # Any other name is of a function that the training script registered.
        if re.search(r"-v\d+$", name):
            try:
                return Recipe(id=name, arguments=arguments)
            except ValidationError:
                pass
        context.note(
            "The run's env_config is not applied. Give its values as --set env.NAME=VALUE."
        )
    return Recipe(id=name)


IMPORTER = Importer("rllib", _detect, _read, claim_folder=_claim_folder)
