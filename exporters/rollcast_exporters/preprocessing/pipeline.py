"""Inferring the steps from what a game emits to what a network takes.

Every input gets them in this order: the environment's and the run's own steps, flattening, the
time, normalisation, channels first, the frame stack, and normalisation of the whole stack.
"""

from collections.abc import Mapping
from math import prod
from typing import Literal

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.arrays import ArraySpec
from rollcast.policy.pipeline import InputPipeline, Pipeline
from rollcast.policy.spaces import Box, Dict, Discrete, LeafSpace, Space, leaves
from rollcast.policy.transforms import (
    FrameStack,
    OneHot,
    Reshape,
    TimeFeature,
    Timestep,
    Transform,
    Transpose,
)
from rollcast_client.types import OBSERVATION
from rollcast_exporters.context import FRAMEWORK_DEFAULT, EnvNeededError, ExportContext
from rollcast_exporters.preprocessing.env import EnvInfo
from rollcast_exporters.preprocessing.presets import ATARI_SCREEN
from rollcast_exporters.preprocessing.spec import (
    ImageInput,
    ObservationSetup,
    Padding,
    TrainingSetup,
    VectorInput,
)
from rollcast_exporters.preprocessing.statistics import Statistics
from rollcast_exporters.preprocessing.user_pipeline import EXAMPLE

Axis = Literal["first", "last"]
Target = LeafSpace | VectorInput | ImageInput | None


def infer_pipeline(
    context: ExportContext, setup: TrainingSetup, env: EnvInfo, statistics: Mapping[str, Statistics]
) -> ObservationSetup:
    """Find the steps that make `setup.network_input`, or refuse if none do."""
    builder = _PipelineBuilder(context, setup, env)
    if isinstance(setup.network_input, VectorInput):
        inputs = {OBSERVATION: tuple(leaves(builder.space))}
    else:
        inputs = {key: (key,) for key in leaves(builder.space)}
    if setup.network_input is None and statistics.keys() == {OBSERVATION}:
        statistics = dict.fromkeys(inputs, statistics[OBSERVATION])
    if unknown := statistics.keys() - inputs.keys():
        raise InvalidInputError(f"The saved statistics are another agent's: they cover {unknown}.")
    is_given = "pipeline" in context.overrides
    if is_given and isinstance(setup.steps, Mapping) and (unknown := setup.steps.keys() - inputs):
        raise InvalidInputError(f"The pipeline names {unknown}, but the inputs are {list(inputs)}.")
    if builder.time_input and OBSERVATION not in inputs:
        raise InvalidInputError(f"{builder.time_input} needs an input named {OBSERVATION!r}.")
    pipeline = (builder.build(name, keys, statistics.get(name)) for name, keys in inputs.items())
    return ObservationSetup(env, builder.space, tuple(pipeline))


class _PipelineBuilder:
    def __init__(self, context: ExportContext, setup: TrainingSetup, env: EnvInfo) -> None:
        self.context, self.setup, self.env, self.target = context, setup, env, setup.network_input
        self.frames = context.setting("frame_stack", setup.frame_stack)
        if self.frames < 1:
            raise InvalidInputError(f"--set frame_stack={self.frames}: It must be at least 1.")
        self.time_input = self._known_time_input()
        self.space = setup.observation_space or self._emitted_space()

    def build(
        self, name: str, keys: tuple[str, ...], statistics: Statistics | None
    ) -> InputPipeline:
        """The pipeline of one input, which is made from the observations under `keys`."""
        target, own = self.target, self.setup.steps
        target = target.spaces[name] if isinstance(target, Dict) else target
        wanted = _shape_of(target)
        steps = [*self.env.steps, *(own.get(name, ()) if isinstance(own, Mapping) else own)]

        def output() -> ArraySpec:
            so_far = InputPipeline(keys=keys, steps=tuple(steps))
            return Pipeline(self.space, [so_far]).outputs[OBSERVATION]

        def shape() -> tuple[int, ...]:
            return output().shape

        is_flat = isinstance(target, VectorInput) or (
            isinstance(target, Box) and len(target.shape) == 1 and len(shape()) > 1
        )
        if isinstance(target, VectorInput) and isinstance(self.space, Discrete) and not shape():
            steps.append(OneHot(classes=self.space.n))
        elif is_flat and len(shape()) != 1:
            steps.append(Reshape(shape=(prod(shape()),)))
        elif wanted and len(wanted) == 2 and shape()[2:] == (1,):  # Gray without its channel axis.
            steps.append(Reshape(shape=shape()[:2]))
        elif isinstance(target, ImageInput) and len(shape()) == 2:
            steps.append(Reshape(shape=(*shape(), 1)))
        self._infer_from_sizes(shape(), statistics)
        if self.time_input and name == OBSERVATION:
            steps.append(self._time_step())
        frame = shape()
        if statistics and statistics.fits(frame):
            steps.append(statistics.step)
            statistics = None
        channels_first = _is_channels_first(target)
        has_own_axis = False
        if channels_first and _needs_transpose(frame, wanted):
            steps.append(Transpose(axes=(2, 0, 1)))
        elif wanted and wanted != frame and _is_stack_of(wanted, frame):
            steps.append(Reshape(shape=(1, *wanted[1:])))
            has_own_axis = True
        if self.frames > 1:
            axis: Axis = "first" if channels_first or has_own_axis else "last"
            padding = self._padding(target, has_own_axis)
            steps.append(FrameStack(frames=self.frames, axis=axis, padding=padding))
        if wanted is not None and shape() != wanted:
            raise InvalidInputError(
                f"The network takes {target}, but {self.context.env_name(self.env.recipe)} "
                f"gives it the shape {list(shape())}. {self._advice(frame, wanted)}"
            )
        if _is_unit_image(target) and output().dtype == np.uint8 and not statistics:
            raise InvalidInputError(
                "The network takes pixels no larger than 1, but would be given bytes. Give the "
                "steps of training with --set pipeline, such as {step: scale, divisor: 255}."
            )
        if statistics and target and not statistics.fits(shape()):
            raise InvalidInputError(
                f"The saved statistics are another agent's: they have shape "
                f"{list(statistics.shape)}, and this network takes {list(shape())}."
            )
        if statistics:
            steps.append(statistics.step)
        return InputPipeline(name=name, keys=keys, steps=(*steps, *self.setup.final_steps))

    def _known_time_input(self) -> str | None:
        """The kind that the user asks for, or else the one that the run's files name."""
        context, setup = self.context, self.setup
        asked = [key for key in ("timestep", "time_feature") if context.setting(key, False)]
        if len(asked) > 1:
            raise InvalidInputError("Give --set timestep or --set time_feature, not both.")
        if asked:
            return asked[0]
        return setup.time_input if context.setting(setup.time_input, setup.has_time_input) else None

    def _emitted_space(self) -> Space:
        target, emitted = self.target, self.env.observation_space
        if isinstance(target, VectorInput):
            return emitted or Box(shape=(target.width,))
        if isinstance(target, ImageInput):
            if emitted and not (isinstance(emitted, Box) and len(emitted.shape) == 3):
                raise InvalidInputError(
                    f"The network takes images, but {self.env.recipe.id} emits {emitted}."
                )
            return emitted or ATARI_SCREEN
        read = target or self.setup.default_space or emitted
        if read is None:
            raise EnvNeededError("Give --env, or give the module an `observation_space`.")
        known = leaves(emitted) if emitted else {}
        spaces = {
            key: known.get(key) or (self._infer_raw_space(key, leaf) if target else leaf)
            for key, leaf in leaves(read).items()
        }
        return Dict(spaces=spaces) if isinstance(read, Dict) else spaces[OBSERVATION]

    def _infer_raw_space(self, key: str, target: LeafSpace) -> LeafSpace:
        """The space that the game must emit, for an environment that is not installed."""
        timed = self.time_input is not None and key == OBSERVATION
        if self.env.recipe.atari:
            return ATARI_SCREEN
        if _is_channels_first(target):
            channels, height, width = target.spec.shape
            image = Box.image(height, width, channels // self.frames)
            return image.model_copy(update={"either_layout": True})
        if not isinstance(target, Box) or (self.frames == 1 and not timed):
            return target
        has_own_axis = len(target.shape) > 1 and target.shape[0] == self.frames > 1
        if has_own_axis and self.setup.stack_padding != "zeros":
            low, high = (bound[0, ..., : bound.shape[-1] - timed] for bound in target.bounds)
            return Box.between(low, high, target.dtype)
        width = target.shape[-1] // self.frames - timed
        low, high = (bound[..., :width] for bound in target.bounds)
        return Box.between(low, high, target.dtype)

    def _infer_from_sizes(self, frame: tuple[int, ...], statistics: Statistics | None) -> None:
        """Infer a frame stack from a multiple of the size, and the time from one extra number."""
        context, target, size = self.context, self.target, prod(frame)
        if isinstance(target, ImageInput):
            channels = frame[0] if _has_channels_first(frame) else prod(frame[2:])
            if target.channels % channels:
                raise InvalidInputError(
                    f"The network takes {target.channels} channels, and each frame has {channels}. "
                    f"{self._advice(frame, frame)}"
                )
            self.frames = context.setting("frame_stack", target.channels // channels)
            return
        if isinstance(target, VectorInput):
            total, emitted = target.width, str(size)
        elif isinstance(target, Box) and isinstance(self.space, Box):
            total, emitted = prod(target.shape), str(self.space)
        else:
            return
        reason = f"the network takes {target} and the environment emits {emitted}"
        # Statistics from inside the stack show the width of one frame.
        width = len(statistics.step.mean) if statistics else total
        has_spare = frame == (width - 1,) and total % (self.frames * width) == 0
        evidence = self.setup.time_evidence
        if (
            has_spare
            and evidence
            and not self.time_input
            and context.assume(self.setup.time_input, True, f"{reason}, and {evidence}")
        ):
            self.time_input = self.setup.time_input
        frames, remainder = divmod(total, size + bool(self.time_input))
        if frames > 1 and not remainder and self.frames == 1 and _may_be_stack(target, frames):
            self.frames = context.assume("frame_stack", frames, reason)

    def _time_step(self) -> Transform:
        if self.time_input == "timestep":
            return Timestep()
        if horizon := self.setup.time_horizon or self.env.max_steps:
            return TimeFeature(horizon=self.context.setting("time_horizon", horizon))
        horizon = self.setup.default_time_horizon
        reason = "the environment's step limit is not known here"
        return TimeFeature(horizon=self.context.assume("time_horizon", horizon, reason))

    def _padding(self, target: Target, has_own_axis: bool) -> Padding:
        """The stack's padding: Gymnasium repeats the first observation, and a VecEnv has zeros."""
        known, reason = self.setup.stack_padding, FRAMEWORK_DEFAULT
        default: Padding = target.padding if isinstance(target, ImageInput) else "zeros"
        by_frame, by_element = _bounds_repeat(target, self.frames)
        if has_own_axis or (by_frame and not by_element):
            default, reason = "repeat", "the input is laid out as by FrameStackObservation"
        elif by_element and not by_frame:
            known = known or "zeros"
        elif isinstance(target, Box):
            reason = "VecFrameStack pads with zeros; after FrameStackObservation, set it to repeat"
        if not known:
            self.context.assume("stack_padding", default, reason)
        return self.context.setting("stack_padding", known or default, choices=("zeros", "repeat"))

    def _advice(self, frame: tuple[int, ...], wanted: tuple[int, ...]) -> str:
        if len(frame) == 3:
            return f"Check --env, or give the wrappers of training as steps or a file: {EXAMPLE}."
        if prod(wanted) <= prod(frame):
            return "Check --env, --set frame_stack and --set pipeline."
        return (
            f"Check --env. If one extra input is the time, --set {self.setup.time_input}=true; if "
            "frames were stacked, --set frame_stack=N. If a wrapper added something else, such as "
            "the last action, give it with --env-wrappers, or leave --env out and "
            "let the game send the whole observation."
        )


def _bounds_repeat(target: Target, frames: int) -> tuple[bool, bool]:
    """Whether a vector's bounds repeat frame by frame, and whether element by element.

    Gymnasium's flattened stack has the first order and VecFrameStack the second.
    Where the bounds cannot tell, both hold.
    """
    if not isinstance(target, Box) or len(target.shape) != 1 or target.shape[0] % frames:
        return True, True
    by_frame, by_element = (
        np.reshape(target.bounds, s) for s in [(2, frames, -1), (2, -1, frames)]
    )
    return bool((by_frame == by_frame[:, :1]).all()), bool(
        (by_element == by_element[..., :1]).all()
    )


def _may_be_stack(target: Target, frames: int) -> bool:
    return any(_bounds_repeat(target, frames))


def _is_stack_of(wanted: tuple[int, ...], frame: tuple[int, ...]) -> bool:
    """Whether frames lie along a first axis of their own. A gray one may lose its channel axis."""
    return wanted[1:] == frame or (frame[2:] == (1,) and wanted[1:] == frame[:2])


def _has_channels_first(frame: tuple[int, ...]) -> bool:
    return len(frame) == 3 and frame[0] < min(frame[1:])


def _needs_transpose(frame: tuple[int, ...], wanted: tuple[int, ...] | None) -> bool:
    if wanted is None:
        return not _has_channels_first(frame)
    return len(frame) == 3 and frame[:2] == wanted[1:] != frame[1:]


def _is_unit_image(target: Target) -> bool:
    if not isinstance(target, Box) or len(target.shape) < 2:
        return False
    return target.dtype.startswith("float") and target.high == 1


def _shape_of(target: Target) -> tuple[int, ...] | None:
    if isinstance(target, ImageInput | None):
        return None
    return (target.width,) if isinstance(target, VectorInput) else target.spec.shape


def _is_channels_first(target: Target) -> bool:
    if isinstance(target, Box):
        return (
            target.dtype == "uint8"
            and len(target.shape) == 3
            and target.shape[0] == min(target.shape)
        )
    return isinstance(target, ImageInput) and target.layout == "first"
