"""The overlay that shows the network's input."""

from math import prod

import numpy as np

from rollcast.envs.backends.base import RESET_AGENT, Env
from rollcast.policy.arrays import conform_all
from rollcast.policy.manifest import Manifest
from rollcast.policy.pipeline import Pipeline
from rollcast.rollout.episode import Columns
from rollcast.rollout.sources import stack_observations
from rollcast.video.canvas import BLUE, FAINT, MUTED, Canvas
from rollcast.video.overlays.base import Overlay, Step, draw_heading, draw_placeholder
from rollcast_client.types import Array

_MAX_BARS = 110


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
            image = _newest_frame(self._input, self._frames)
            size = f"{image.shape[1]} x {image.shape[0]}"
            draw_heading(canvas, "Observation", size, MUTED).image(_as_rgb(image))
        else:
            body = draw_heading(canvas, "Observation", f"{self._input.size:,} numbers", MUTED)
            _draw_vector(body, self._input.ravel())


def _newest_frame(stack: Array, frames: int) -> Array:
    """The last of a stack's frames, as height, width and 1 or 3 channels."""
    image = np.atleast_3d(stack)
    if image.shape[0] < image.shape[2]:
        image = np.moveaxis(image, 0, -1)
    return image[..., -3:] if image.shape[2] == 3 * frames else image[..., -1:]


def _as_rgb(image: Array) -> Array:
    """Anything but full-range bytes, such as a grid's object codes, is stretched to be visible."""
    if image.dtype != np.uint8 or image.max() < 32:
        above_min = image.astype(np.float32) - image.min((0, 1))
        image = (above_min * 255 / above_min.max((0, 1)).clip(1e-9)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(image, (*image.shape[:2], 3)))


def _draw_vector(body: Canvas, numbers: Array) -> None:
    """Draw one bar per number, squashed, because their scales differ by orders of magnitude."""
    shown, middle = numbers[:_MAX_BARS].astype(float), body.height / 2
    width = body.width / len(shown)
    body.region(0, middle, body.width, 1).fill(FAINT)
    for index, length in enumerate((shown / (1 + abs(shown)) * middle).tolist()):
        bar = body.region((index + 0.15) * width, middle - max(length, 0), 0.7 * width, abs(length))
        bar.fill(BLUE)
