"""The overlay that shows the network's input."""

from math import prod

import numpy as np

from rollcast.envs.backends.base import RESET_AGENT, Env
from rollcast.policy.arrays import conform_all
from rollcast.policy.manifest import Manifest
from rollcast.policy.pipeline import Pipeline
from rollcast.rollout.episode import Columns
from rollcast.rollout.sources import stack_observations
from rollcast.video.canvas import MUTED, Canvas
from rollcast.video.observations import as_rgb, draw_bars, newest_frame
from rollcast.video.overlays.base import Overlay, Step, draw_heading, draw_placeholder


class ObservationOverlay(Overlay):
    """The network's largest input, after preprocessing.

    It runs the manifest's pipeline itself, so a replay shows it without the policy.
    """

    min_height = 120

    def __init__(self, env: Env, seed: int, manifest: Manifest | None) -> None:
        super().__init__(env, seed, manifest)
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
        stack = pipeline.stacks.get(name)
        self._input, self._frames = inputs[name][0], 1 + stack.shape[0] if stack else 1

    def draw(self, canvas: Canvas, history: Columns) -> None:
        if not self._pipeline:
            draw_placeholder(draw_heading(canvas, "Observation"), "There is no network.")
        elif self._input.ndim in (2, 3):
            image = newest_frame(self._input, self._frames)
            size = f"{image.shape[1]} x {image.shape[0]}"
            draw_heading(canvas, "Observation", size, MUTED).image(as_rgb(image))
        else:
            body = draw_heading(canvas, "Observation", f"{self._input.size:,} numbers", MUTED)
            numbers = self._input.ravel().astype(float)
            # Squashed, because their scales differ by orders of magnitude.
            draw_bars(body, numbers / (1 + abs(numbers)))
