"""The observation pipeline: from what a game emits to what a network takes."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from rollcast.errors import InvalidInputError, format_error
from rollcast.policy.arrays import ANY_LENGTH, ArraySpec
from rollcast.policy.spaces import MAX_ELEMENTS, Space, leaves
from rollcast.policy.transforms import FrameStack, Tokenize, Transform, TransformContext
from rollcast.utils.model import FrozenModel
from rollcast_client.types import OBSERVATION, Array

_NO_FRAMES = np.empty(0)
_CHUNK_BYTES = 2 << 20


class InputPipeline(FrozenModel):
    """The transforms that make one input of the graph.

    Several `keys` are flattened and joined first.
    """

    name: str = OBSERVATION
    keys: Annotated[tuple[str, ...], Field(min_length=1)] = (OBSERVATION,)
    steps: Annotated[tuple[Transform, ...], Field(max_length=32)] = ()

    def gather(self, observations: Mapping[str, Array]) -> Array:
        if len(self.keys) == 1:
            return observations[self.keys[0]]
        parts = [observations[key] for key in self.keys]
        return np.concatenate([part.reshape(len(part), -1) for part in parts], 1, dtype=np.float32)


class Pipeline:
    """Runs the declared transforms. It learns their shapes by running them once on zeros."""

    def __init__(self, space: Space, inputs: Sequence[InputPipeline]) -> None:
        self._inputs = inputs
        self.observations = {key: leaf.spec for key, leaf in leaves(space).items()}
        self.stacks: dict[str, ArraySpec] = {}
        self.outputs: dict[str, ArraySpec] = {}
        self.row_bytes = 0
        """What one agent's observations come to, at every step together."""
        for declared in inputs:
            try:
                self.outputs[declared.name] = self._infer_spec(declared)
            except Exception as error:
                raise InvalidInputError(
                    f"The pipeline for {declared.name!r} cannot run on {space}: "
                    f"{format_error(error)}"
                ) from error
        self.is_empty = all(each.keys == (each.name,) and not each.steps for each in inputs)
        self.chunk_rows = 1 << (_CHUNK_BYTES // 2 // self.row_bytes).bit_length()
        """How many rows fit a processor's cache. A GPU would pad any but a power of two."""

    def __call__(
        self, observations: Mapping[str, Array], steps: Array, stacks: Mapping[str, Array]
    ) -> dict[str, Array]:
        """The graph's inputs. `stacks` is moved on by one frame, in place."""
        inputs = {}
        for declared in self._inputs:
            context = TransformContext(steps, stacks.get(declared.name, _NO_FRAMES))
            batch = declared.gather(observations)
            for step in declared.steps:
                batch = step(batch, context)
            inputs[declared.name] = batch
        return inputs

    def _infer_spec(self, declared: InputPipeline) -> ArraySpec:
        batch = declared.gather({key: self.observations[key].example() for key in declared.keys})
        context = TransformContext(np.zeros(1, np.uint64), _NO_FRAMES)
        self.row_bytes += batch.nbytes
        for step in declared.steps:
            if isinstance(step, FrameStack):
                context = context._replace(frames=self._add_stack(declared.name, step, batch))
            batch = step(batch, context)
            self.row_bytes += batch.nbytes
        if declared.steps and isinstance(last := declared.steps[-1], Tokenize):
            return ArraySpec(batch.dtype, (ANY_LENGTH,), len(last.vocabulary) + 2)
        untouched = not declared.steps and len(declared.keys) == 1
        choices = self.observations[declared.keys[0]].choices if untouched else None
        dtype = np.dtype(np.float32) if batch.dtype.kind == "f" else batch.dtype
        return ArraySpec(dtype, batch.shape[1:], choices)

    def _add_stack(self, name: str, step: FrameStack, batch: Array) -> Array:
        if name in self.stacks or step.frames * batch.size > MAX_ELEMENTS:
            raise ValueError(f"an input may have one stack, of {MAX_ELEMENTS:,} elements at most")
        self.stacks[name] = ArraySpec(batch.dtype, (step.frames - 1, *batch.shape[1:]))
        return self.stacks[name].example()
