"""The overlay that shows the network's input."""

from math import prod

import numpy as np

from rollcast.envs.backends.base import RESET_AGENT
from rollcast.policy.arrays import conform_all
from rollcast.policy.pipeline import Pipeline
from rollcast.rollout.episode import Columns
from rollcast.rollout.sources import stack_observations
from rollcast.video.bars import draw_rows, draw_upright_bars, row_capacity, signed_rows
from rollcast.video.canvas import Canvas
from rollcast.video.observations import as_rgb, newest_frame
from rollcast.video.overlays.base import (
    EpisodeContext,
    Overlay,
    Step,
    draw_heading,
    draw_placeholder,
)


class ObservationOverlay(Overlay):
    """The network's largest input, after preprocessing.

    It runs the manifest's pipeline itself, so a replay shows it without the policy.
    """

    min_height = 136

    def __init__(self, context: EpisodeContext) -> None:
        super().__init__(context)
        manifest = context.manifest
        self._pipeline = manifest and Pipeline(manifest.observation_space, manifest.pipeline)

    def observe(self, step: Step) -> None:
        if not (pipeline := self._pipeline):
            return
        if step.number == 0 or step.info.get(RESET_AGENT):
            self._steps = np.zeros(1, np.uint64)
            self._stacks = {name: spec.example() for name, spec in pipeline.stacks.items()}
        specs = pipeline.observations
        batch = conform_all(specs, stack_observations([step.observation], specs))
        inputs = pipeline(batch, self._steps, self._stacks)
        self._steps += 1
        name = max(pipeline.outputs, key=lambda name: prod(pipeline.outputs[name].shape))
        stack, self._labels = pipeline.stacks.get(name), self.context.names.features.get(name, ())
        self._input, self._frames = inputs[name][0], 1 + stack.shape[0] if stack else 1

    def draw(self, canvas: Canvas, history: Columns) -> None:
        if not self._pipeline:
            draw_placeholder(draw_heading(canvas, "Observation"), "There is no network.")
        elif self._input.ndim in (2, 3):
            image = newest_frame(self._input, self._frames)
            size = f"{image.shape[1]} x {image.shape[0]}"
            draw_heading(canvas, "Observation", size).image(as_rgb(image))
        else:
            body = draw_heading(canvas, "Observation", f"{self._input.size:,} numbers")
            numbers = self._input.ravel().astype(float)
            # Squashed, because their scales differ by orders of magnitude.
            lengths = numbers / (1 + abs(numbers))
            if len(self._labels) == len(numbers) <= row_capacity(body):
                draw_rows(body, signed_rows(self._labels, numbers, lengths))
            else:
                draw_upright_bars(body, lengths)
