"""Inferring the steps from what a game emits to what a network takes.

Every input gets them in this order: the environment's and the run's own steps, flattening, the
time, normalisation, channels first, the frame stack, and normalisation of the whole stack.
"""

from collections.abc import Mapping
from math import prod

from rollcast.errors import InvalidInputError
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
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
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
    if builder.time_input and OBSERVATION not in inputs:
        raise InvalidInputError(f"{builder.time_input} needs an input named {OBSERVATION!r}.")
    pipeline = (builder.build(name, keys, statistics.get(name)) for name, keys in inputs.items())
    return ObservationSetup(env, builder.space, tuple(pipeline))


class _PipelineBuilder:
    def __init__(self, context: ExportContext, setup: TrainingSetup, env: EnvInfo) -> None:
        self.context, self.setup, self.env, self.target = context, setup, env, setup.network_input
        self.frames = context.setting("frame_stack", setup.frame_stack)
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

        def shape() -> tuple[int, ...]:
            so_far = InputPipeline(keys=keys, steps=tuple(steps))
            return Pipeline(self.space, [so_far]).outputs[OBSERVATION].shape

        if isinstance(target, VectorInput) and isinstance(self.space, Discrete):
            steps.append(OneHot(classes=self.space.n))
        elif isinstance(target, VectorInput) and len(shape()) != 1:
            steps.append(Reshape(shape=(prod(shape()),)))
        elif wanted and len(wanted) == 2 and shape()[2:] == (1,):  # Gray without its channel axis.
            steps.append(Reshape(shape=shape()[:2]))
        self._infer_from_sizes(shape(), statistics)
        if self.time_input and name == OBSERVATION:
            steps.append(self._time_step())
        frame = shape()
        if statistics and statistics.fits(frame):
            steps.append(statistics.step)
            statistics = None
        channels_first = _is_channels_first(target)
        if channels_first and (wanted is None or frame[:2] == wanted[1:] != frame[1:]):
            steps.append(Transpose(axes=(2, 0, 1)))
        if self.frames > 1:
            steps.append(self._frame_stack(channels_first))
        if wanted is not None and shape() != wanted:
            raise InvalidInputError(
                f"The network takes {target}, but {self.env.recipe.id or 'the game'} gives it the "
                f"shape {list(shape())}. Check --env, or --set frame_stack."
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
            raise InvalidInputError("Give --env, or give the module an `observation_space`.")
        known = leaves(emitted) if emitted else {}
        spaces = {
            key: known.get(key) or (self._infer_raw_space(key, leaf) if target else leaf)
            for key, leaf in leaves(read).items()
        }
        return Dict(spaces=spaces) if isinstance(read, Dict) else spaces[OBSERVATION]

    def _infer_raw_space(self, key: str, target: LeafSpace) -> LeafSpace:
        """What the game must emit, where its environment is not here to ask."""
        timed = self.time_input is not None and key == OBSERVATION
        if self.env.recipe.atari:
            return ATARI_SCREEN
        if _is_channels_first(target):
            channels, height, width = target.spec.shape
            image = Box.image(height, width, channels // self.frames)
            return image.model_copy(update={"either_layout": True})
        if not isinstance(target, Box) or (self.frames == 1 and not timed):
            return target
        width = target.shape[-1] // self.frames - timed
        low, high = (bound[..., :width] for bound in target.bounds)
        return Box.between(low, high, target.dtype)

    def _infer_from_sizes(self, frame: tuple[int, ...], statistics: Statistics | None) -> None:
        """One number to spare is the time, and a multiple of the frame's size is a frame stack."""
        context, target, size = self.context, self.target, prod(frame)
        if isinstance(target, ImageInput):
            self.frames = context.setting("frame_stack", target.channels // prod(frame[2:]))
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
        if (
            has_spare
            and not self.time_input
            and context.assume(self.setup.time_input, True, reason)
        ):
            self.time_input = self.setup.time_input
        frames, remainder = divmod(total, size + bool(self.time_input))
        if frames > 1 and not remainder and self.frames == 1:
            self.frames = context.assume("frame_stack", frames, reason)

    def _time_step(self) -> Transform:
        if self.time_input == "timestep":
            return Timestep()
        if horizon := self.setup.time_horizon or self.env.max_steps:
            return TimeFeature(horizon=self.context.setting("time_horizon", horizon))
        horizon, reason = (
            self.setup.default_time_horizon,
            "the environment's step limit is not known here",
        )
        return TimeFeature(horizon=self.context.assume("time_horizon", horizon, reason))

    def _frame_stack(self, channels_first: bool) -> FrameStack:
        target, known = self.target, self.setup.stack_padding
        default: Padding = known or (target.padding if isinstance(target, ImageInput) else "zeros")
        padding = self.context.setting("stack_padding", default, choices=("zeros", "repeat"))
        if not known:
            self.context.assume("stack_padding", default, FRAMEWORK_DEFAULT)
        return FrameStack(
            frames=self.frames,
            axis="first" if channels_first else "last",
            padding=padding,
        )


def _shape_of(target: LeafSpace | VectorInput | ImageInput | None) -> tuple[int, ...] | None:
    if isinstance(target, ImageInput | None):
        return None
    return (target.width,) if isinstance(target, VectorInput) else target.spec.shape


def _is_channels_first(target: LeafSpace | VectorInput | ImageInput | None) -> bool:
    if isinstance(target, Box):
        return (
            target.dtype == "uint8"
            and len(target.shape) == 3
            and target.shape[0] == min(target.shape)
        )
    return isinstance(target, ImageInput) and target.layout == "first"
