"""Finding the statistics of a home-made observation normaliser."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast_client.files import read_file
from rollcast_client.types import Array
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.text_file import read_json
from rollcast_exporters.frameworks.generic.saved_layers import words
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer
from rollcast_exporters.tensors import named_tensors

_SIDE_FILES = r"(?i:.*(rms|norm(?!al[^i])|scaler|stats|statistics|mean_?std).*\.(npz|npy|pkl|pth?))"
_MAX_JSON_BYTES = 1 << 16

_MEANS = ("mean", "mu", "avg", "m")
_VARIANCES, _DEVIATIONS = ("var", "variance"), ("std", "stddev", "sigma", "scale")
_SQUARES = ("s", "m2")  # Welford's sum of squared differences from the mean.
_NOT_OBSERVATIONS = re.compile(r"rets?|returns?|rew|rewards?|values?|actions?|scores?|adv")
_ACCUMULATORS = r".*(count|sum|sumsq|eps|epsilon|seen|_diff)_?|(.*_)?(n|s|m2|num)"
_USUAL_CLIP, _Z_FILTER_CLIP = 10.0, 5.0


class _Moments(NamedTuple):
    """A normaliser's statistics, and the name of its mean."""

    name: str
    mean: Array
    variance: Array
    epsilon: float
    usual_clip: float


def find_normalizer(
    context: ExportContext, weights: Weights, layer_tensors: set[str], width: int
) -> tuple[Normalization, Weights]:
    """The normaliser among the weights or in a file beside them, and the weights without it."""
    loose = weights.renamed(lambda name: None if name in layer_tensors else name)
    found = list(_moments(loose, context.checkpoint.content, width))
    if not found and not {"statistics", "normalize"} & context.overrides.keys():
        found = list(_moments_beside(context, width))
        if found:
            context.assume("normalize", True, "statistics that fit the network lie beside it")
    if not found:
        return Normalization(), weights
    first = found[0]
    is_unclear = any(not np.array_equal(each.mean, first.mean) for each in found)
    if is_unclear and "statistics" not in context.overrides:
        raise InvalidInputError(
            f"{context.checkpoint} comes with several normalisers: "
            f"{', '.join(each.name for each in found)}. Give --set statistics=FILE."
        )
    context.note(f"Observations are normalised with {first.name} and its variance.")
    reason = "the normaliser's clipping is not recorded; 0 turns it off"
    clip = context.assume("normalize_clip", first.usual_clip, reason)
    step = normalizer(first.mean, first.variance, epsilon=first.epsilon, clip=clip)
    holders = {each.name.rpartition(".")[0] for each in found}
    own = [
        name
        for name in loose
        for holder, _, last in [name.rpartition(".")]
        if holder in holders and (re.fullmatch(_ACCUMULATORS, last.lower()) or _is_moment(last))
        if "log" not in last
    ]
    return Normalization(step, used=True), weights.without(own)


def _is_moment(name: str) -> bool:
    found = set(words(name))
    return bool(found & {*_MEANS, *_VARIANCES, *_DEVIATIONS}) and "action" not in found


def _without_word(name: str, options: tuple[str, ...]) -> tuple[str, ...] | None:
    """What is left of a name without one of these words, if it has one."""
    holder, _, last = name.rpartition(".")
    found = words(last)
    if last.lower().endswith("m2"):
        found[-1] = "m2"
    if any(map(_NOT_OBSERVATIONS.fullmatch, words(name))) or not set(found) & set(options):
        return None
    return holder, *(word for word in found if word not in options)


def _named_alike(name: str, among: Mapping[str, Array], options: tuple[str, ...]) -> str | None:
    """The array whose name is that of the mean `name`, with one of `options` in place of "mean"."""
    key = _without_word(name, _MEANS)
    return next((each for each in among if key and _without_word(each, options) == key), None)


def _moments(arrays: Weights, content: Any, width: int) -> Iterator[_Moments]:
    """Each mean that has a spread. `content` is the file, which may hold a count as a number."""
    # Statistics may be those of one frame in a stack.
    vectors = arrays.renamed(
        lambda name: name if (size := prod(arrays.shape(name))) and width % size == 0 else None
    )
    for name in vectors:
        size = prod(vectors.shape(name))
        for kind in (_VARIANCES, _DEVIATIONS, _SQUARES):
            spread = _named_alike(name, vectors, kind)
            if spread is None or prod(vectors.shape(spread)) != size:
                continue
            values = vectors[spread].astype(float)
            if kind is _VARIANCES:
                yield _Moments(name, vectors[name], values, 1e-8, _USUAL_CLIP)
            elif kind is _DEVIATIONS:
                yield _Moments(name, vectors[name], values**2, 1e-16, _USUAL_CLIP)
            else:
                numbers = named_tensors(content, name, numbers=True)
                if (count := _named_alike(name, numbers, ("n", "count"))) is None:
                    raise InvalidInputError(f"The normaliser's {spread} comes with no count.")
                variance = values / max(numbers[count].max() - 1, 1)
                yield _Moments(name, vectors[name], variance, 1e-16, _Z_FILTER_CLIP)
            break


def _moments_beside(context: ExportContext, width: int) -> Iterator[_Moments]:
    """The statistics in files beside the checkpoint that are named like statistics, or are JSON."""
    checkpoint = context.checkpoint.path
    for path in sorted(checkpoint.parent.iterdir()):
        if path.name == checkpoint.name or any(map(_NOT_OBSERVATIONS.fullmatch, words(path.stem))):
            continue
        if re.fullmatch(_SIDE_FILES, path.name) and path.is_file():
            yield from _moments_in_file(path, context.read_data(path), width)
        elif path.suffix == ".json" and path.is_file() and path.stat().st_size < _MAX_JSON_BYTES:
            with suppress(InvalidInputError):  # Most JSON files have nothing to do with it.
                for each in _moments_in_file(path, read_json(read_file(path), str(path)), width):
                    if each.mean.size == width:
                        context.read(path)
                        yield each


def _moments_in_file(path: Path, data: Any, width: int) -> Iterator[_Moments]:
    content = {path.stem: data}
    return _moments(Weights(named_tensors(content, str(path))), content, width)
