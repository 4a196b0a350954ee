"""The weights of NumPy and TensorFlow networks, given torch's names and layouts."""

import re
from collections.abc import Mapping

import numpy as np

from rollcast.policy.distributions import parameter_width
from rollcast_client.files import read_file
from rollcast_client.types import Array
from rollcast_exporters.checkpoint import BUNDLE
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.names import natural_order
from rollcast_exporters.frameworks.generic.blocks import choose_from
from rollcast_exporters.frameworks.generic.hints import NetworkHints
from rollcast_exporters.frameworks.generic.network import observation_width, plain_env
from rollcast_exporters.frameworks.generic.saved_layers import words
from rollcast_exporters.nn.layers import TORCH_ACTIVATIONS, outputs_first

_WEIGHT_WORDS = {"w", "weight", "weights", "kernel", "theta", "coefs"}
_BIAS_WORDS = {"b", "bias", "biases", "intercepts"}
_GENERIC_WORDS = {"arr", "variable", "param", "params", "p"}
_NORM_NAMES = {
    "gamma": "weight",
    "beta": "bias",
    "alpha": "weight",  # A PReLU's slopes.
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_NORM_EPSILON = 1e-3
_VARIABLE = "/.ATTRIBUTES/VARIABLE_VALUE"
_TRAINING_STATE = r".*(\.OPTIMIZER_SLOT|optimizer|save_counter|keras_api/|ExponentialMovingAverage)"


def with_torch_names(context: ExportContext) -> tuple[dict[str, Array], NetworkHints]:
    """The checkpoint's tensors, with the layers' under torch's names, and hints about them."""
    weights, is_tensorflow = context.weights, context.checkpoint.container == BUNDLE
    if is_tensorflow:
        weights.ignore(_TRAINING_STATE)
    names = weights.unread
    arrays = {
        name.removesuffix(_VARIABLE).replace("/", ".") or "policy": weights[name]
        for name in (sorted(names, key=natural_order) if is_tensorflow else names)
    }
    if len(arrays) == 1:
        arrays = _linear_policy(context, *arrays.popitem())
    layouts = ("inputs_first", "outputs_first")
    reason = "nothing says whether a matrix has a row or a column for each input"
    has_kernels = any(name.endswith(".kernel") for name in arrays)
    layout = choose_from(context, "layout", layouts[0] if has_kernels else None, layouts, reason)
    if layout == "inputs_first":
        arrays = {name: outputs_first(array) for name, array in arrays.items()}
    renamed = _as_layers(arrays)
    hints = NetworkHints(
        channels_last=layout == "inputs_first",
        epsilons={name.rpartition(".")[0]: _NORM_EPSILON for name in renamed if is_tensorflow},
        likely_activation=_activation_in_saved_model(context),
        may_be_linear=not is_tensorflow,
    )
    return renamed, hints


def _activation_in_saved_model(context: ExportContext) -> str | None:
    """The commonest activation in the layer configs that Keras saved beside a SavedModel."""
    path = context.checkpoint.path.absolute().parent.with_name("keras_metadata.pb")
    if context.checkpoint.path.name != "variables.index" or not path.is_file():
        return None
    found = re.findall(r'"activation": "(\w+)"', read_file(context.read(path)).decode("latin-1"))
    return max((name for name in found if name in TORCH_ACTIVATIONS), key=found.count, default=None)


def _linear_policy(context: ExportContext, name: str, array: Array) -> dict[str, Array]:
    """The matrix and bias in a file's only array, which may be flat and may end with the bias."""
    env = plain_env(context)
    width, space = observation_width(env), env.action_space
    if not width or not space or (array.ndim > 1 and width + 1 not in array.shape):
        return {name: array}
    if array.ndim > 1:
        array = array if len(array) == width + 1 else array.T
    for outputs in (parameter_width(space), 1):
        if array.size in (width * outputs, (width + 1) * outputs):
            matrix, bias = np.split(array.ravel(), [width * outputs])
            return {"w": matrix.reshape(width, outputs)} | ({"b": bias} if bias.size else {})
    return {name: array}


def _as_layers(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Name matrices and biases as layers. Each matrix in `arrays` has a row for each output."""
    matrices: list[str] = []
    biases: list[str] = []
    for name, array in arrays.items():
        last = set(words(name.rpartition(".")[2]))
        is_vector = array.ndim == 1 or array.shape[1:] == (1,)
        if _BIAS_WORDS & set(words(name)) and array.ndim:
            biases.append(name)
        elif last & _WEIGHT_WORDS and array.ndim:
            matrices.append(name)
        elif array.ndim in (2, 4) and not (is_vector and matrices):
            if not _is_statistic(last):
                matrices.append(name)
        elif is_vector and last <= _GENERIC_WORDS:
            biases.append(name)
    layers = {name: np.atleast_2d(arrays[name]) for name in matrices}
    names = {name: f"{_layer_name(name)}.weight" for name in matrices}
    for name, bias in _match_biases(layers, {name: arrays[name] for name in biases}).items():
        names[bias] = f"{_layer_name(name)}.bias"
    # Augmented random search saves its matrix, and then the mean and deviation of observations.
    if len(matrices) == 1 and len(spare := [name for name in biases if name not in names]) == 2:
        names |= dict(zip(spare, ("mean", "std"), strict=True))
    converted = {}
    for name, array in arrays.items():
        holder, _, last_name = name.rpartition(".")
        if holder and array.ndim == 1 and last_name in _NORM_NAMES:
            names[name] = f"{holder}.{_NORM_NAMES[last_name]}"
        converted[names.get(name, name)] = layers.get(
            name, array.ravel() if name in names else array
        )
    return converted if len(converted) == len(arrays) else dict(arrays)


def _is_statistic(found: set[str]) -> bool:
    return bool(found & {"mean", "var", "std", "logstd", "sigma", "rewards", "scores", "returns"})


def _match_biases(matrices: Mapping[str, Array], biases: Mapping[str, Array]) -> dict[str, str]:
    """Each matrix's bias: the one that is named like it, or else the next that is its size."""
    by_name = {_key(name): name for name in biases if _BIAS_WORDS & set(words(name))}
    pairs = {name: by_name[_key(name)] for name in matrices if _key(name) in by_name}
    left = [name for name in biases if name not in pairs.values()]
    for name, matrix in matrices.items():
        if name not in pairs and left and biases[left[0]].size == len(matrix):
            pairs[name] = left.pop(0)
    return {name: bias for name, bias in pairs.items() if biases[bias].size == len(matrices[name])}


def _key(name: str) -> tuple[str, ...]:
    own = [word for word in words(name) if word not in _WEIGHT_WORDS | _BIAS_WORDS]
    return *own, *re.findall(r"\d+", name)


def _layer_name(name: str) -> str:
    """The layer that a matrix belongs to: `dense` for `dense.kernel`, and `W1` for `W1`."""
    holder, _, last = name.rpartition(".")
    return holder if holder and last.lower() in _WEIGHT_WORDS else name
