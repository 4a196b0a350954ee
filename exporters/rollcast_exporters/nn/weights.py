"""A checkpoint's tensors by name, with a record of which ones an importer has read."""

import re
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from copy import copy

import numpy as np

from rollcast_client.types import Array

_MAX_LISTED = 12


class Weights(Mapping[str, Array]):
    """A checkpoint's tensors by name. Getting one marks it as read; `shape` does not.

    Nor do `items` and `values`, or else a loop that picks some tensors would mark them all.
    `scope` and `renamed` give views that share the record.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = arrays
        self._saved_names = {name: name for name in arrays}
        self._accounted: set[str] = set()

    def __getitem__(self, name: str) -> Array:
        saved_name = self._saved_names[name]
        self._accounted.add(saved_name)
        return self._arrays[saved_name]

    def __contains__(self, name: object) -> bool:
        return name in self._saved_names

    def __iter__(self) -> Iterator[str]:
        return iter(self._saved_names)

    def __len__(self) -> int:
        return len(self._saved_names)

    def items(self) -> ItemsView[str, Array]:
        return {name: self._arrays[saved] for name, saved in self._saved_names.items()}.items()

    def values(self) -> ValuesView[Array]:
        return dict(self.items()).values()

    def shape(self, name: str) -> tuple[int, ...]:
        """A tensor's shape, without reading it."""
        return self._arrays[self._saved_names[name]].shape

    def renamed(self, rename: Callable[[str], str | None]) -> "Weights":
        """A view under other names. It leaves out the tensors for which `rename` gives None."""
        view = copy(self)
        names = ((rename(name), saved) for name, saved in self._saved_names.items())
        view._saved_names = {name: saved for name, saved in names if name is not None}
        return view

    def scope(self, prefix: str) -> "Weights":
        """A view of the tensors whose names start with `prefix`, without it."""
        return self.renamed(lambda name: name[len(prefix) :] if name.startswith(prefix) else None)

    def without(self, names: Iterable[str]) -> "Weights":
        """A view that lacks the named tensors, which are marked as ignored."""
        unwanted = set(names)
        self._accounted |= {saved for name, saved in self._saved_names.items() if name in unwanted}
        return self.renamed(lambda name: None if name in unwanted else name)

    def ignore(self, pattern: str = "") -> None:
        """Mark as not needed the tensors whose names start with this regular expression."""
        self._accounted |= {
            saved for name, saved in self._saved_names.items() if re.match(pattern, name)
        }

    def mark_tracked(self, arrays: Mapping[str, Array]) -> None:
        """Mark the tensors among `arrays`, in any shape, as tracked by another `Weights`."""
        tracked = {_buffer_key(array) for array in arrays.values()}
        self._accounted |= {
            name for name, each in self._arrays.items() if _buffer_key(each) in tracked
        }

    @property
    def unread(self) -> list[str]:
        """The saved names of this view's tensors that were neither read nor ignored."""
        return [saved for saved in self._saved_names.values() if saved not in self._accounted]


def _buffer_key(array: Array) -> tuple[int, int]:
    return np.asarray(array).ctypes.data, np.size(array)


def listed(names: Sequence[str], limit: int = _MAX_LISTED) -> str:
    """Tensors' names for a message: the first few, and how many more there are."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more or "no tensors"
