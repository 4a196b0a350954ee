"""Finding the Q-tables in a file, which are arrays, or dicts from states to values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast_client.types import Array
from rollcast_exporters.formats.placeholder import attributes, origin_of
from rollcast_exporters.frameworks.generic.saved_layers import words

_MAX_DEPTH = 3
_TABLE_WORDS = re.compile(r"q|q[ab]|q?table|qvalues?|qmatrix")
# JSON's keys are text, such as "(12, 3, False)", or "(np.int64(4), np.int64(7))" from NumPy 2.
_KEY_PART = re.compile(r"(?<![a-z\d.])-?\d+(?:\.\d+)?|true|false")
_KEY_FILLER = re.compile(r"np\.[a-z]+\d*|[\s,;_|()\[\]]")
_NUMBERS = (int, float, np.number, np.bool_)


@dataclass(frozen=True)
class SparseTable:
    """A table that was saved as a dict: its values, each with an index of state and action."""

    indices: Array
    values: Array


Table = Array | SparseTable


def is_named_table(name: str) -> bool:
    """Whether a name is one that people give to Q-tables."""
    return any(map(_TABLE_WORDS.fullmatch, words(name)))


def find_tables(node: Any, path: str = "") -> Iterator[tuple[str, Table]]:
    """Yield everything that could be a table, with the path that its tensors' names start with."""
    if origin_of(node).startswith("pandas."):
        raise InvalidInputError(
            "The checkpoint holds a pickled pandas object, which is not read. Save the table "
            "with `to_csv`, or save what `to_numpy` gives."
        )
    if (table := _as_table(node)) is not None:
        yield path, table
    elif path.count(".") < _MAX_DEPTH:
        fields = node if isinstance(node, dict) else attributes(node)
        for key, child in enumerate(node) if isinstance(node, list | tuple) else fields.items():
            yield from find_tables(child, f"{path}.{key}" if path else str(key))


def _as_table(node: Any) -> Table | None:
    if isinstance(node, np.ndarray):
        return node if node.ndim and node.size and node.dtype.kind in "biuf" else None
    if isinstance(node, list | tuple) and node:
        if all(isinstance(each, _NUMBERS) for each in node):
            return np.array(node, float)
        # Whole matrices in a list are the layers of a network, or several tables.
        is_row = (isinstance(each, list | tuple) or np.ndim(each) == 1 for each in node)
        rows = [_as_table(each) for each in node] if all(is_row) else [None]
        shapes = {getattr(row, "shape", None) for row in rows}
        return np.array(rows) if len(shapes) == 1 and None not in shapes else None
    return _as_entries(node) if isinstance(node, dict) and node else None


def _as_entries(table: dict[Any, Any]) -> SparseTable | None:
    indices, values = [], []
    for key, child in table.items():
        if (state := _key_parts(key)) is None:
            return None
        if isinstance(child, _NUMBERS):
            indices.append(np.array([state]))
            values.append(np.array([child], float))
        elif (row := _as_table(child)) is not None:
            if not isinstance(row, SparseTable):
                row = SparseTable(np.indices(row.shape).reshape(row.ndim, -1).T, row.ravel())
            indices.append(np.hstack([np.tile(state, (len(row.values), 1)), row.indices]))
            values.append(row.values)
        elif not isinstance(child, dict) or child:  # A defaultdict leaves empty ones behind.
            return None
    if len({each.shape[1] for each in indices}) != 1:
        return None
    return SparseTable(np.concatenate(indices), np.concatenate(values))


def _key_parts(key: Any) -> list[float] | None:
    """The numbers that a key is made of, if it is nothing else."""
    if isinstance(key, _NUMBERS):
        return [float(key)]
    if isinstance(key, tuple):
        parts = [_key_parts(part) for part in key]
        return None if None in parts else [n for part in parts for n in part or ()] or None
    if not isinstance(key, str) or _KEY_FILLER.sub("", _KEY_PART.sub("", text := key.lower())):
        return None
    flags = {"true": 1, "false": 0}
    return [float(flags.get(part, part)) for part in _KEY_PART.findall(text)] or None
