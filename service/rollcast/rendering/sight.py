"""What a network is shown, worked out from its manifest alone."""

from math import prod

import numpy as np

from rollcast.envs.backends.base import RESET_AGENT
from rollcast.policy.arrays import conform_all
from rollcast.policy.manifest import Manifest
from rollcast.policy.pipeline import Pipeline
from rollcast.rollout.sources import ActiveEnvs
from rollcast_client.types import Array


class Sight:
    """Follows one episode. Of several inputs it shows the largest."""

    def __init__(self, manifest: Manifest) -> None:
        self._pipeline = pipeline = Pipeline(manifest.observation_space, manifest.pipeline)
        self._name = max(pipeline.outputs, key=lambda name: prod(pipeline.outputs[name].shape))
        stack = pipeline.stacks.get(self._name)
        self._frames = 1 + stack.shape[0] if stack else 1
        self._restart()

    def look(self, live: ActiveEnvs) -> Array:
        """A vector, or the newest frame as height, width and one or three channels."""
        if live.infos[0].get(RESET_AGENT):
            self._restart()
        specs = self._pipeline.observations
        inputs = self._pipeline(conform_all(specs, live.batch(specs)), self._steps, self._stacks)
        self._steps += 1
        seen: Array = inputs[self._name][0]
        if seen.ndim not in (2, 3):
            return seen.ravel()
        image = np.atleast_3d(seen)
        if image.shape[0] < image.shape[2]:
            image = np.moveaxis(image, 0, -1)
        return image[..., -3:] if image.shape[2] == 3 * self._frames else image[..., -1:]

    def _restart(self) -> None:
        self._steps = np.zeros(1, np.uint64)
        self._stacks = {name: spec.example() for name, spec in self._pipeline.stacks.items()}
