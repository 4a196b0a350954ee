"""The observation pipeline that a user gives with `--set pipeline`, inline or as a file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from rollcast.errors import InvalidInputError, format_error, from_validation
from rollcast.policy.spaces import Box
from rollcast.policy.transforms import FrameStack, ImageTransform, Transform
from rollcast_client.files import read_file
from rollcast_exporters.context import EnvNeededError, ExportContext
from rollcast_exporters.preprocessing.env import EnvInfo
from rollcast_exporters.preprocessing.spec import TrainingSetup

Steps = Sequence[Transform] | Mapping[str, Sequence[Transform]]

EXAMPLE = "--set 'pipeline=[gray, {step: resize, height: 48, width: 48}]'"


def user_steps(context: ExportContext) -> Steps | None:
    """The user's steps, for every input or by key. A bare name is a step with no arguments."""
    text: str | bytes
    if not (text := context.setting("pipeline", "").strip()):
        return None
    if not text.startswith(("[", "{")) and (file := context.named_file("pipeline")):
        text = read_file(file)
    try:
        listed = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise InvalidInputError(
            f"--set pipeline is neither YAML nor JSON: {format_error(error)}"
        ) from None
    if isinstance(listed, dict):
        return {key: _validated(steps) for key, steps in listed.items()}
    return _validated(listed)


def with_user_steps(
    context: ExportContext, setup: TrainingSetup, env: EnvInfo, steps: Steps
) -> TrainingSetup:
    """`setup`, with the user's steps in place of the run's own."""
    lists = steps.values() if isinstance(steps, Mapping) else [steps]
    every = [step for each in lists for step in each]
    # A space that was copied from the network's input is what the steps end in.
    space = setup.observation_space if setup.network_input is None else None
    if not (space or env.observation_space or env.recipe.atari):
        space = _given_space(context, any(isinstance(step, ImageTransform) for step in every))
    is_stacked = any(isinstance(step, FrameStack) for step in every)
    return replace(
        setup,
        steps=steps,
        observation_space=space,
        frame_stack=1 if is_stacked else setup.frame_stack,
    )


def _validated(listed: Any) -> list[Transform]:
    if not isinstance(listed, list):
        raise InvalidInputError(f"A pipeline is a list of steps, as in {EXAMPLE}.")
    try:
        return TypeAdapter(list[Transform]).validate_python(
            [{"step": step} if isinstance(step, str) else step for step in listed]
        )
    except ValidationError as error:
        raise from_validation(error, "--set pipeline") from None


def _given_space(context: ExportContext, is_image: bool) -> Box | None:
    """The space that the game emits, from the setting `observation_shape`."""
    if not (text := context.setting("observation_shape", "")):
        if is_image:
            raise EnvNeededError(
                "The pipeline changes images, so the size of the game's own is unknown. "
                "Give --env, or its height, width and channels: --set observation_shape=96,96,3."
            )
        return None
    try:
        shape = tuple(int(size) for size in text.strip("[]()").split(","))
        return Box.image(*shape) if is_image else Box(shape=shape)
    except ValueError:
        raise InvalidInputError(
            f"--set observation_shape takes sizes such as 96,96,3, not {text!r}."
        ) from None
