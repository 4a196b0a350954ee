"""Finding the tensors in a file's content, and telling which of them only training needs."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast_client.types import Array
from rollcast_exporters.formats.placeholder import Placeholder, attributes, origin_of

TRAINING_LOGS = (
    r"(?i)(\w+_)?(rewards?|returns?|scores?|loss|losses|lengths?|steps?|timesteps?|epochs?"
    r"|episodes?|iterations?|updates?|frames|epsilon|rng_state)(_history|_list|_log)?(\.\d+)*$"
)
"""The names of counters and logged arrays that are saved beside a state dict."""
TARGET_NETWORK = r"(?i)([\w.]+[_.])?target(_\w+)?\."
"""The start of the names of a target network's tensors."""

_MAX_DEPTH = 200
_MAX_REPEATED = 100_000
_MODULE_FIELDS = ("_modules", "_parameters", "_buffers")  # A state dict's names leave these out.
_RNN_CACHE = "_flat_weights"  # A second list of a recurrent layer's parameters.
_TENSORFLOW_OPTIMIZER = re.compile(
    r"(.+/(Adam|RMSProp|Momentum|Adagrad|Adadelta)|(.+/)?(beta[12]_power|global_step))(_\d+)?"
)

_Found = list[tuple[tuple[str, ...], Array]]


def named_tensors(content: Any, label: str, *, numbers: bool = False) -> dict[str, Array]:
    """Every array of numbers, however deeply nested, by its path with dots between.

    Only the state of optimisers and of random number generators is left out. With `numbers`,
    a lone number that has a name counts as an array.
    """
    tensors: dict[str, Array] = {}
    for path, array in _Search(label, numbers).find(content, 0):
        name = ".".join(path).removesuffix(":0")
        if tensors.get(name, array) is not array:
            raise InvalidInputError(f"{label} holds two different tensors named {name}.")
        if not _TENSORFLOW_OPTIMIZER.fullmatch(name):
            tensors[name] = array
    return tensors


class _Search:
    """Visits each container once, though a pickle can refer to it often or from within itself."""

    def __init__(self, label: str, numbers: bool) -> None:
        self._label, self._numbers = label, numbers
        self._visited: dict[int, _Found] = {}
        self._repeated = 0

    def find(self, node: Any, depth: int) -> _Found:
        if isinstance(node, np.ndarray) and not node.dtype.hasobject:
            return [] if node.dtype.kind in "SU" else [((), node)]
        if not isinstance(node, dict | list | tuple | np.ndarray | Placeholder):
            return []
        if (found := self._visited.get(id(node))) is not None:
            self._repeated += len(found)
            if self._repeated > _MAX_REPEATED:
                raise InvalidInputError(f"{self._label} refers to the same tensors too many times.")
            return found
        if depth > _MAX_DEPTH:
            raise InvalidInputError(f"{self._label} is nested more than {_MAX_DEPTH} levels deep.")
        self._visited[id(node)], found = [], []
        for key, child in () if _is_training_state(node) else _children(node):
            step = () if key is None or key in _MODULE_FIELDS else (key,)
            is_number = isinstance(child, np.number | float | int) and bool(key)
            # TensorFlow's variables with no axes are saved as numbers.
            if is_number and (self._numbers or str(key).endswith(":0")):
                found.append((step, np.asarray(child)))
            elif key != _RNN_CACHE:
                found += [(step + path, array) for path, array in self.find(child, depth + 1)]
        self._visited[id(node)] = found
        return found


def _is_training_state(node: Any) -> bool:
    fields = node if isinstance(node, dict) else attributes(node)
    return {"state", "param_groups"} <= fields.keys() or origin_of(node).startswith("numpy.random.")


def _children(node: Any) -> Iterable[tuple[str | None, Any]]:
    """What a container holds, with each part's name. A part named None adds nothing to a path."""
    if isinstance(node, Placeholder):
        items = [_named_item(item, index) for index, item in enumerate(node.items)]
        return [(None, node.state), *items, ("args", node.args)]
    if isinstance(node, dict):
        return ((_name(key, index), child) for index, (key, child) in enumerate(node.items()))
    parts = node.flat if isinstance(node, np.ndarray) else node
    return ((str(index), child) for index, child in enumerate(parts))


def _named_item(item: Any, index: int) -> tuple[str, Any]:
    """An item with its name: its key in a dict's subclass, or its index in a list's."""
    match item:
        case (str() as key, value):
            return key, value
    return str(index), item


def _name(key: object, index: int) -> str:
    """A key as part of a path. Objects all print alike, so they are named by their position."""
    return str(index) if isinstance(key, Placeholder) else str(key)
