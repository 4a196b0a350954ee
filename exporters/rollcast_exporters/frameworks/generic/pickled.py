"""What a module that was pickled whole records about its network."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rollcast_exporters.formats.placeholder import attributes, class_name
from rollcast_exporters.frameworks.generic.hints import NetworkHints
from rollcast_exporters.frameworks.generic.saved_layers import UnknownNetworkError
from rollcast_exporters.nn.pickled import is_from_torch, pickled_activation

_NO_EFFECT = {"Dropout", "Dropout2d", "AlphaDropout", "Flatten", "Identity"}
_SUPPORTED_LAYERS = {
    "Linear",
    "Conv2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "LayerNorm",
    "RMSNorm",
    "PReLU",
}
_CONTAINERS = {"Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"}
_OUTPUT_ACTIVATIONS = {"softmax", "softplus", "sigmoid", "tanh"}
_SCALE_ATTRIBUTES = ("max_action", "action_scale", "action_bound", "act_limit", "action_limit")


def hints_from(modules: Mapping[str, Any]) -> NetworkHints:
    """The hints in pickled modules, which are given by their dotted paths."""
    activations: dict[str, str] = {}
    paddings: dict[str, Any] = {}
    strides, epsilons = {}, {}
    loose: list[str] = []
    scale = None
    for path, module in modules.items():
        kind, found = class_name(module), attributes(module)
        _check_readable(path, module)
        if kind == "Conv2d":
            strides[path], padding = found["stride"][0], found["padding"]
            paddings[path] = {"same": "same", "valid": 0}.get(padding, padding[0])
        elif kind in _SUPPORTED_LAYERS and found.get("eps"):
            epsilons[path] = float(found["eps"])
        elif kind == "Sequential" and _is_in_no_sequential(path, modules):
            activations |= _activations_in(list(_flattened(path, module)))
        elif not is_from_torch(module):
            own = [*found.get("_modules", {}).values(), *found.values()]
            loose += [name for each in own if (name := pickled_activation(each))]
            scale = scale or _action_scale(found)
    hidden = set(loose) - _OUTPUT_ACTIVATIONS
    hints = NetworkHints(
        activations=activations, strides=strides, paddings=paddings, epsilons=epsilons
    )
    if len(hidden) == 1:
        hints = replace(hints, activation=hidden.pop())
    elif likely := [name for name in (*loose, *activations.values()) if name != "softmax"]:
        hints = replace(hints, likely_activation=likely[0])
    return replace(hints, action_scale=scale)


def _is_in_no_sequential(path: str, modules: Mapping[str, Any]) -> bool:
    return not path or class_name(modules.get(path.rpartition(".")[0])) != "Sequential"


def _check_readable(path: str, module: Any) -> None:
    """Refuse a layer of torch's that weights alone would not show."""
    kind, found = class_name(module), attributes(module)
    is_plain = kind in _SUPPORTED_LAYERS | _NO_EFFECT | _CONTAINERS or bool(
        pickled_activation(module)
    )
    if not is_from_torch(module) or kind.endswith(("Loss", "Parallel", "OptimizedModule")):
        return
    if kind == "Conv2d":
        is_square = len(set(found["stride"])) == 1 and (
            isinstance(found["padding"], str) or len(set(found["padding"])) == 1
        )
        is_plain = is_square and set(found["dilation"]) == {1} == {found["groups"]}
        is_plain = is_plain and found.get("padding_mode", "zeros") == "zeros"
    elif "Norm" in kind:
        has_tensors = any(
            each is not None
            for field in ("_parameters", "_buffers")
            for each in found[field].values()
        )
        is_plain = is_plain and has_tensors and found.get("track_running_stats", True)
    if not is_plain:
        raise UnknownNetworkError(f"{path} is a {kind} that Rollcast cannot rebuild")


def _flattened(path: str, module: Any) -> Iterator[tuple[str, Any]]:
    for key, child in attributes(module)["_modules"].items():
        name = f"{path}.{key}".removeprefix(".")
        yield from _flattened(name, child) if class_name(child) == "Sequential" else [(name, child)]


def _activations_in(steps: list[tuple[str, Any]]) -> dict[str, str]:
    """The activation after each layer of a Sequential. What follows the Sequential is unknown."""
    activations: dict[str, str] = {}
    last = None
    for name, step in steps:
        if class_name(step) in _NO_EFFECT:
            continue
        if activation := pickled_activation(step):
            if last is None or last in activations:
                raise UnknownNetworkError(f"the activation {name} follows no layer")
            activations[last] = activation
            continue
        found = attributes(step)
        if not (is_from_torch(step) or found.get("_parameters") or found.get("_modules")):
            raise UnknownNetworkError(f"{name} is a {class_name(step)}, whose code is not saved")
        if last is not None and not found.get("_modules"):
            activations.setdefault(last, "identity")
        last = name
    return activations


def _action_scale(found: Mapping[str, Any]) -> str | None:
    numbers = (found.get(key) for key in _SCALE_ATTRIBUTES)
    return next((str(float(n)) for n in numbers if isinstance(n, int | float | np.number)), None)
