"""What the RL Zoo's environment wrappers mean, as a recipe and pipeline steps."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from rollcast.errors import InvalidInputError
from rollcast.policy.recipe import RepeatAction
from rollcast.policy.transforms import Grayscale, Resize, ToUint8, Transform, ZeroIndices
from rollcast_exporters.context import ExportContext
from rollcast_exporters.preprocessing.env import guess_env_id
from rollcast_exporters.preprocessing.presets import atari_wrapper
from rollcast_exporters.preprocessing.spec import Padding, TrainingSetup

_VELOCITIES = {
    "CartPole": (1, 3),
    "LunarLander": (2, 3, 5),
    "LunarLanderContinuous": (2, 3, 5),
    "MountainCar": (1,),
    "MountainCarContinuous": (1,),
    "Pendulum": (2,),
}
# Step limits of environments that the zoo trained on and that are rarely installed.
_HORIZONS = {"PandaStack": 100, "Panda|Fetch": 50, "ReacherBullet": 150}
_ENDLESS_HORIZON = 2**62
_PADDINGS: dict[str, Padding] = {"reset": "repeat", "zero": "zeros"}
_TRAINING_ONLY = re.compile(r".*(Reward|Monitor|OnSuccess|ActionNoise|Record|CheckNan).*")
_SUPPORTED = (
    "AtariWrapper, FlattenObservation, FrameSkip, FrameStackObservation, GrayscaleObservation, "
    "MaskVelocityWrapper, ResizeObservation, TimeFeatureWrapper, TimeLimit, VecFrameStack, and "
    "MiniGrid's FlatObsWrapper and ImgObsWrapper"
)


def with_wrappers(
    setup: TrainingSetup, listed: Iterable[tuple[str, Any]], context: ExportContext
) -> TrainingSetup:
    """`setup` with a run's wrappers. Those that the user gives stay part of the environment."""
    in_pipeline = []
    for dotted_name, arguments in listed:
        name, before = dotted_name.rpartition(".")[2], setup
        given = None if context.function else context.own_wrapper(name, arguments or {})
        if not (given or name in context.function_env.wrappers):
            setup = with_wrapper(setup, dotted_name, arguments or {}, context)
            if _pipeline_of(setup) != _pipeline_of(before):
                in_pipeline.append(name)
        elif in_pipeline and not _TRAINING_ONLY.fullmatch(name):
            raise InvalidInputError(
                f"The run applied {name} after {in_pipeline[0]}, and would now apply it before. "
                f"Give {in_pipeline[0]} in --env-wrappers too."
            )
        elif given:
            wrappers = (*setup.recipe.wrappers, given)
            setup = replace(setup, recipe=setup.recipe.model_copy(update={"wrappers": wrappers}))
    return setup


def with_wrapper(
    setup: TrainingSetup, dotted_name: str, arguments: dict[str, Any], context: ExportContext
) -> TrainingSetup:
    """`setup` with one more wrapper around its environment."""
    recipe, steps = setup.recipe, list[Transform]()
    match name := dotted_name.rpartition(".")[2]:
        case "AtariWrapper":
            return replace(setup, atari_wrapper=atari_wrapper(**arguments))
        case "TimeFeatureWrapper":
            return _with_time_feature(setup, arguments, context.env or recipe.id or "")
        case "VecFrameStack":
            return replace(setup, frame_stack=int(arguments["n_stack"]), stack_padding="zeros")
        case "FrameStackObservation" | "FrameStack":
            frames = arguments.get("num_stack") or arguments["stack_size"]
            padding = _PADDINGS.get(str(arguments.get("padding_type", "reset")))
            if padding is None or setup.frame_stack > 1:
                raise InvalidInputError(
                    f"{name} is supported as the only stack, with the padding 'reset' or 'zero'."
                )
            return replace(setup, frame_stack=int(frames), stack_padding=padding)
        case "FrameSkip":
            wrappers = (*recipe.wrappers, RepeatAction(frames=arguments.get("skip", 4)))
            recipe = recipe.model_copy(update={"wrappers": wrappers})
        case "TimeLimit":
            recipe = recipe.model_copy(update={"max_steps": int(arguments["max_episode_steps"])})
        case "MaskVelocityWrapper":
            game = str(recipe.id or guess_env_id(context)).partition("-")[0]
            steps = [ZeroIndices(indices=_VELOCITIES[game])]
        case "ResizeObservation" | "YAMLCompatResizeObservation":
            shape = arguments["shape"]
            height, width = (shape, shape) if isinstance(shape, int) else shape
            steps = [Resize(height=height, width=width)]
        case "GrayScaleObservation":
            steps = [Grayscale()]
        case "GrayscaleObservation":  # Gymnasium 1.0 changed the weights with the spelling.
            steps = [Grayscale(weights=(0.2125, 0.7154, 0.0721)), ToUint8()]
        case "FlatObsWrapper" | "ImgObsWrapper":
            pass  # The network's input size shows which wrapper, and which MiniGrid version.
        case "FlattenObservation":
            pass  # The network's shape shows it.
        case _ if _TRAINING_ONLY.fullmatch(name):
            context.note(f"{name} only shaped training, so it is left out. Returns are raw.")
        case _ if context.setting("ignore_unknown_wrappers", False):
            context.note(f"{name} is left out: the game must apply it.")
        case _ if context.setting("pipeline", ""):
            context.note(f"{name} is left out: the given pipeline stands for it.")
        case _:
            raise InvalidInputError(
                f"The run used the wrapper {dotted_name}, which is not supported. These are: "
                f"{_SUPPORTED}. Give its class with --env-wrappers module:{name}. "
                "If your game applies it itself, "
                "use --set ignore_unknown_wrappers=true; if it only changes observations, "
                "give the steps of all such wrappers with --set pipeline."
            )
    assert not isinstance(setup.steps, Mapping)
    return replace(setup, recipe=recipe, steps=[*setup.steps, *steps])


def _pipeline_of(setup: TrainingSetup) -> tuple[object, ...]:
    return len(setup.steps), setup.atari_wrapper, setup.has_time_input, setup.frame_stack


def _with_time_feature(
    setup: TrainingSetup, arguments: dict[str, Any], env_id: str
) -> TrainingSetup:
    known = (limit for pattern, limit in _HORIZONS.items() if re.match(pattern, env_id))
    return replace(
        setup,
        has_time_input=True,
        time_horizon=_ENDLESS_HORIZON
        if arguments.get("test_mode")
        else None,  # The feature stays at 1.
        default_time_horizon=next(known, int(arguments.get("max_steps", 1000))),
    )
