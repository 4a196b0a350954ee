"""Finding the statistics of a home-made observation normaliser."""

import re
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic.saved_layers import without, words
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer

_SIDE_FILES = r"(?i:.*(rms|norm(?!al[^i])|scaler|stats|statistics|mean_?std).*\.(npz|npy|pkl|pth?))"

_MEANS = ("mean", "mu", "avg")
_SPREADS = ("var", "variance", "std", "stddev", "sigma", "scale")
_NOT_OBSERVATIONS = re.compile(r"rets?|returns?|rew|rewards?|values?|actions?|scores?|adv")
_ACCUMULATORS = r".*(count|sum|sumsq|eps|epsilon|seen|_diff)_?|_?(n|s|m2|num)"
_USUAL_CLIP = 10.0


def find_normalizer(
    context: ExportContext, weights: Weights, layer_tensors: set[str], width: int
) -> tuple[Normalization, Weights]:
    """The normaliser among the weights or in a file beside them, and the weights without it."""
    loose = weights.renamed(lambda name: None if name in layer_tensors else name)
    found = [(loose, *pair) for pair in _pairs(loose, width)]
    if not found and not {"statistics", "normalize"} & context.overrides.keys():
        found = [(each, *pair) for each in _side_files(context) for pair in _pairs(each, width)]
        if found:
            reason = "statistics that fit the network lie beside it"
            context.assume("normalize", True, reason)
    if not found:
        return Normalization(), weights
    source, mean, spread = found[0]
    is_unclear = any(not np.array_equal(each[name], source[mean]) for each, name, _ in found)
    if is_unclear and "statistics" not in context.overrides:
        raise InvalidInputError(
            f"{context.checkpoint} comes with several normalisers: "
            f"{', '.join(name for _, name, _ in found)}. Give --set statistics=FILE."
        )
    is_variance = any(word.startswith("var") for word in words(spread.rpartition(".")[2]))
    variance = source[spread].astype(float) ** (1 if is_variance else 2)
    reason = "the normaliser's limit was not saved; 0 is none"
    clip = context.assume("normalize_clip", _USUAL_CLIP, reason)
    step = normalizer(source[mean], variance, epsilon=1e-8 if is_variance else 1e-16, clip=clip)
    holders = {name.rpartition(".")[0] for _, name, _ in found}
    own = [
        name
        for name in loose
        for holder, _, last in [name.rpartition(".")]
        if holder in holders and (re.fullmatch(_ACCUMULATORS, last.lower()) or _is_moment(last))
        if "log" not in last
    ]
    return Normalization(step, used=True), without(weights, own)


def _is_moment(name: str) -> bool:
    found = words(name)
    return any(word in (*_MEANS, *_SPREADS) for word in found) and "action" not in found


def _pairs(weights: Weights, width: int) -> list[tuple[str, str]]:
    """The names of each mean and its variance or deviation, which differ in one word."""

    def rest(name: str, moment: tuple[str, ...]) -> tuple[str, ...] | None:
        holder, _, last = name.rpartition(".")
        found = words(last)
        if any(map(_NOT_OBSERVATIONS.fullmatch, words(name))) or not set(found) & set(moment):
            return None
        return holder, *(word for word in found if word not in moment)

    # Statistics may be those of one frame in a stack.
    sizes = {name: prod(weights.shape(name)) for name in weights}
    vectors = [name for name, size in sizes.items() if size and width % size == 0]
    spreads = {
        key: name
        for moment in reversed(_SPREADS)
        for name in vectors
        if (key := rest(name, (moment,)))
    }
    return [
        (name, spreads[key])
        for name in vectors
        if (key := rest(name, _MEANS)) and key in spreads and sizes[name] == sizes[spreads[key]]
    ]


def _side_files(context: ExportContext) -> list[Weights]:
    """The tensors of the files beside the checkpoint that are named like statistics."""
    checkpoint = context.checkpoint
    paths = [
        path
        for path in sorted(checkpoint.path.parent.iterdir())
        if re.fullmatch(_SIDE_FILES, path.name) and path.name != checkpoint.path.name
        if path.is_file() and not any(map(_NOT_OBSERVATIONS.fullmatch, words(path.stem)))
    ]

    def tensors(path: Path) -> Weights:
        content = {path.stem: context.read_data(path)}
        return Weights(replace(checkpoint, content=content).tensors)

    return [tensors(path) for path in paths]
