"""The activations of modules that were pickled whole."""

from typing import Any

from rollcast_exporters.formats.placeholder import Placeholder, attributes, class_name, origin_of
from rollcast_exporters.nn.layers import TORCH_ACTIVATIONS

_NAMES = {name.replace("_", ""): name for name in TORCH_ACTIVATIONS if name != "identity"}
_NAMES |= {"softmax": "softmax", "logsoftmax": "softmax"}
_PARAMETERS = {"leaky_relu": "negative_slope", "elu": "alpha", "celu": "alpha"}
_USUAL = {"hardtanh": {"min_val": -1, "max_val": 1}, "softplus": {"beta": 1, "threshold": 20}}


def pickled_activation(thing: Any) -> str | None:
    """The name of an activation that is a module or one of torch's functions."""
    kind = class_name(thing)
    if kind == "getattr" and isinstance(thing, Placeholder):  # As torch.tanh is pickled.
        kind = str(thing.args[-1])
    elif isinstance(thing, Placeholder) and "_modules" not in attributes(thing):
        return None
    name, found = _NAMES.get(kind.lower().replace("_", "")), attributes(thing)
    if any(found.get(key, value) != value for key, value in _USUAL.get(str(name), {}).items()):
        return None
    if name == "gelu" and found.get("approximate") == "tanh":
        return "gelu_tanh"
    parameter = found.get(_PARAMETERS.get(str(name), ""))
    return name if parameter is None else f"{name}:{parameter}"


def is_from_torch(thing: object) -> bool:
    """Whether a pickled object's class is one of torch's own."""
    return origin_of(thing).startswith("torch.")
