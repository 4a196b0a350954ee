"""Saliency by occlusion: hide one part of the graph's input, and see how far its output moves."""

from collections.abc import Iterator, Mapping
from math import ceil, prod
from typing import Literal, NamedTuple, get_args

import numpy as np

from rollcast.policy import transforms
from rollcast.policy.arrays import ANY_LENGTH, ArraySpec, conform_all
from rollcast.policy.distributions import Categorical, EpsilonGreedy, split_branches
from rollcast.policy.manifest import Manifest
from rollcast.policy.pipeline import InputPipeline
from rollcast.policy.policy import Policy
from rollcast.policy.session import MASK
from rollcast.policy.spaces import Box, leaves
from rollcast_client.types import Array

_MIN_IMAGE_SIDE = 5
_CELLS_PER_SIDE = 21
_MAX_FEATURES = 512
_BATCH_BYTES = 1 << 20

Fill = Literal["usual", "blank", "inverted"]
_FILLS = get_args(Fill)
"""What a hidden part becomes. The next is tried only if no part made any difference."""


class Feature(NamedTuple):
    """Part of an observation that is hidden as one: one element, several, or all of a key."""

    key: str
    elements: range | None


class Saliency(NamedTuple):
    """How far the output moved for each part that was hidden."""

    image: Array | None
    """One score per pixel of the raw image, which is 0 where the network cannot see."""
    features: Array
    """One score per `Occlusion.features`."""


def is_image(shape: tuple[int, ...]) -> bool:
    """Whether an observation of this shape is drawn as a picture, and not as bars."""
    return len(shape) in (2, 3) and sorted(shape)[-2] >= _MIN_IMAGE_SIDE


def is_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether an image's shortest axis is its first."""
    return len(shape) == 3 and shape[0] < shape[2] and shape[0] <= shape[1]


def image_key(manifest: Manifest) -> str | None:
    """The largest image that the network reads, if it reads any."""
    shapes = {key: leaf.spec.shape for key, leaf in leaves(manifest.observation_space).items()}
    read = [key for declared in manifest.pipeline for key in declared.keys]
    images = [key for key in read if is_image(shapes[key])]
    return max(images, key=lambda key: prod(shapes[key]), default=None)


class Occlusion:
    """Divides a policy's inputs into parts, by where in the raw observation each element came from.

    So a part is hidden in every frame of a stack, and the memory and the mask stay as they were.
    `samples` are a batch of the episode's raw observations, which show what an image usually holds.
    """

    def __init__(self, policy: Policy, samples: Mapping[str, Array] | None = None) -> None:
        self._policy, self._pipeline = policy, policy.pipeline
        self.image_key = image_key(policy.manifest)
        self.features: list[Feature] = []
        self._cells: Array | None = None
        self._cell_count = 0
        declared = policy.manifest.pipeline
        keys = dict.fromkeys(key for each in declared for key in each.keys)
        sources = {self.image_key: self._divide_image(self.image_key)} if self.image_key else {}
        sources |= {key: self._divide(key) for key in keys if key != self.image_key}
        self._parts = {each.name: self._follow(each, sources) for each in declared}
        self._usual = self._usual_inputs(samples) if samples and self.image_key else []

    def __call__(self, inputs: Mapping[str, Array], steps: int = 0) -> Saliency:
        """Score the graph's decision on one row of `inputs`, made `steps` after a reset."""
        usual = self._usual[min(steps, len(self._usual) - 1)] if self._usual else {}
        for fill in _FILLS[not usual :]:
            if (scores := self._scores(inputs, fill, usual)).any():
                break
        image = None if self._cells is None else scores[self._cells]
        return Saliency(image, scores[self._cell_count :])

    def _divide_image(self, key: str) -> Array:
        """Lay a grid over the image, and return each element's cell."""
        shape = self._pipeline.observations[key].shape
        height, width = shape[1:] if is_channels_first(shape) else shape[:2]
        side = ceil(max(height, width) / _CELLS_PER_SIDE)
        declared = next(each for each in self._policy.manifest.pipeline if key in each.keys)
        tall, wide = (max(side, ceil(each)) for each in _pixel_size(declared, height, width))
        ys, xs = np.ogrid[:height, :width]
        self._cells = cells = ys // tall * ceil(width / wide) + xs // wide
        self._cell_count = int(cells.max()) + 1
        is_last = len(shape) == 3 and not is_channels_first(shape)
        return np.broadcast_to(cells[..., None] if is_last else cells, shape)

    def _divide(self, key: str) -> Array:
        """Add a key's features, and return each element's part."""
        spec = self._pipeline.observations[key]
        if not spec.shape or is_image(spec.shape):
            return np.full(spec.shape, self._add(Feature(key, None)))
        size = prod(spec.shape)
        width = ceil(size / _MAX_FEATURES)
        groups = (range(start, min(start + width, size)) for start in range(0, size, width))
        parts = [self._add(Feature(key, elements)) for elements in groups]
        return np.repeat(parts, width)[:size].reshape(spec.shape)

    def _add(self, feature: Feature) -> int:
        self.features.append(feature)
        return self._cell_count + len(self.features) - 1

    def _follow(self, declared: InputPipeline, sources: Mapping[str, Array]) -> Array:
        """Move the parts' numbers through a pipeline, as its transforms move the elements."""
        parts = declared.gather({key: sources[key][None] for key in declared.keys})
        context = transforms.TransformContext(np.zeros(1, np.uint64), np.empty(0))
        for step in declared.steps:
            match step:
                case transforms.Crop() | transforms.Transpose() | transforms.Reshape():
                    parts = step(parts, context)
                case transforms.Grayscale():
                    parts = parts[..., :1]
                case transforms.Resize():
                    for axis, size in enumerate((step.height, step.width), 1):
                        centres = (np.arange(size) + 0.5) * parts.shape[axis] / size
                        parts = parts.take(centres.astype(int), axis)
                case transforms.FrameStack():
                    parts = np.concatenate([parts] * step.frames, 1 if step.axis == "first" else -1)
                case transforms.OneHot():
                    parts = parts[..., None].repeat(step.classes, -1)
                case transforms.TimeFeature() | transforms.Timestep():
                    parts = np.column_stack([parts, [self._add(Feature("time", None))]])
        return np.asarray(parts[0], int)

    def _usual_inputs(self, samples: Mapping[str, Array]) -> list[dict[str, Array]]:
        """The graph's inputs if each pixel always had its median. Walls stay, and sprites go.

        There is one for each step after a reset, until the frame stacks have no padding left.
        """
        pipeline, samples = self._pipeline, conform_all(self._pipeline.observations, samples)
        usual = {key: batch[:1] for key, batch in samples.items()}
        if key := self.image_key:
            usual[key] = np.sort(samples[key], 0)[None, (len(samples[key]) - 1) // 2]
        stacks = {name: spec.example() for name, spec in pipeline.stacks.items()}
        depth = max((spec.shape[0] for spec in pipeline.stacks.values()), default=0)
        return [pipeline(usual, np.array([step], np.uint64), stacks) for step in range(depth + 1)]

    def _scores(self, inputs: Mapping[str, Array], fill: Fill, usual: Mapping[str, Array]) -> Array:
        hidden, changed = {}, set[int]()
        for name, parts in self._parts.items():
            (row,), spec = inputs[name], self._pipeline.outputs[name]
            in_image = parts < self._cell_count
            hidden[name] = _replacement(row, spec, in_image, is_inverted=fill == "inverted")
            if fill == "usual" and in_image.any():
                np.copyto(hidden[name], usual[name][0], "unsafe", in_image)
            changed.update(np.unique(np.broadcast_to(parts, row.shape)[hidden[name] != row]))
        scores = np.zeros(self._cell_count + len(self.features))
        size = max(1, _BATCH_BYTES // sum(batch.nbytes for batch in inputs.values()))
        for chosen in _batches(sorted(changed), size):
            # The first row hides nothing. In the same batch, it is rounded as the others are.
            rows = np.array([-1, *chosen])
            batch = {name: each.repeat(len(rows), 0) for name, each in inputs.items()}
            for name, parts in self._parts.items():
                is_hidden = rows.reshape(-1, *[1] * (batch[name].ndim - 1)) == parts
                np.copyto(batch[name], hidden[name], where=is_hidden)
            outputs = self._policy.session.run(batch, with_value=False)
            scores[chosen] = _distances(outputs, self._policy.manifest, inputs.get(MASK))
        return np.nan_to_num(scores, posinf=0)


def _pixel_size(declared: InputPipeline, height: int, width: int) -> tuple[float, float]:
    """How much of the raw image one of the network's pixels covers. No cell can be smaller."""
    tall = wide = 1.0
    for step in declared.steps:
        if isinstance(step, transforms.Crop):
            height = len(range(height)[step.top : step.bottom])
            width = len(range(width)[step.left : step.right])
        elif isinstance(step, transforms.Resize):
            tall, wide = tall * height / step.height, wide * width / step.width
            height, width = step.height, step.width
    return tall, wide


def _batches(items: list[int], size: int) -> Iterator[list[int]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _replacement(row: Array, spec: ArraySpec, in_image: Array, is_inverted: bool) -> Array:
    """What each element becomes when it is hidden: an image's median colour, or else 0."""
    if spec.shape == (ANY_LENGTH,):  # Token 0 ends a text, and a graph may refuse an empty one.
        return np.minimum(row, 1)
    replacement = np.full_like(row, is_inverted and spec.choices != 1)
    if in_image.any():
        pixels, axes = row[in_image].astype(float), [0]
        if in_image.all() and row.ndim == 3:  # Each channel has a background of its own.
            pixels, axes = row.astype(float), [1, 2] if is_channels_first(row.shape) else [0, 1]
        background = np.quantile(pixels, 0.5, axes, method="lower", keepdims=True)
        if is_inverted:
            low, high = float(pixels.min()), float(pixels.max())
            high = high if high > low else low + 1
            background = np.where(background > (low + high) / 2, low, high)
        np.copyto(replacement, background, "unsafe", in_image)
    return replacement


def _distances(outputs: Mapping[str, Array], manifest: Manifest, mask: Array | None) -> Array:
    """How far each later row's decision is from the first row's."""
    name, *_ = manifest.choice.parameters or ("action",)
    table = outputs[name].reshape(len(outputs[name]), -1).astype(float)
    space = manifest.action_space
    if name == "action" and not isinstance(space, Box):
        return np.asarray((table[1:] != table[0]).sum(1))
    if not isinstance(manifest.choice, Categorical | EpsilonGreedy):
        return np.asarray(np.linalg.norm(table[1:] - table[0], axis=1))
    allowed = np.ones_like(table[:1], bool) if mask is None else mask
    squares = np.zeros(len(table) - 1)
    for logits, flags in zip(
        *(split_branches(each, space) for each in (table, allowed)), strict=True
    ):
        changes = logits[1:, flags[0]] - logits[0, flags[0]]
        # The same change to every logit or Q value changes no decision.
        squares += np.square(changes - changes.mean(1, keepdims=True)).sum(1)
    return np.sqrt(squares)
