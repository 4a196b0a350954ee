"""Tables of numbers that were saved as text: JSON, CSV, and what `numpy.savetxt` writes."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from rollcast_client.files import read_file
from rollcast_exporters.formats.errors import parsing

_BOM = rb"(\xef\xbb\xbf)?"
JSON_START = re.compile(_BOM + rb'\s*(\[\s*[-\d\[{]|\{\s*")')
# A line that ends in a number, after a header or comments.
TABLE_START = re.compile(_BOM + rb'([^\0\n]{0,999}\n){0,9}?([^\0\n]*[\s,;"])?-?\d[-+.\deE]*"?\r?\n')


def read_json(data: bytes, label: str) -> Any:
    """The data in a JSON file, with its lists of numbers as arrays."""
    with parsing(label, "JSON file"):
        return _with_arrays(json.loads(data))


def read_json_config(path: Path) -> Any:
    """The plain data in a JSON side file, whose lists stay lists."""
    with parsing(str(path), "JSON file"):
        return json.loads(read_file(path))


def _with_arrays(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _with_arrays(child) for key, child in node.items()}
    if not isinstance(node, list) or not node:
        return node
    if all(isinstance(child, int | float) for child in node):
        return np.array(node, float)
    children = [_with_arrays(child) for child in node]
    shapes = {getattr(child, "shape", None) for child in children}
    return np.array(children) if len(shapes) == 1 and None not in shapes else children


def read_table(data: bytes, label: str) -> Any:
    """An array; or each row by its label, if the first column holds labels, as pandas writes it."""
    with parsing(label, "table of numbers"):
        lines = [line.strip(" ") for line in data.decode("utf-8-sig").splitlines()]
        lines = [line for line in lines if line.strip() and not line.startswith("#")]
        delimiter = next((each for each in ";\t," if each in lines[-1]), " ")
        first, *rest = rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        if len({len(row) for row in rows}) > 1:
            raise ValueError("its rows differ in length")
        if rest and (not _is_number(first[-1]) or first[0] == "" or _counts_up(first)):
            rows = rest
        labels = [row[0] for row in rows]
        is_labelled = first[0].strip().lower() in ("", "state") or _counts_up(labels)
        if len(first) > 1 and (is_labelled or not _is_number(labels[0])):
            if len(set(labels)) < len(labels):
                raise ValueError("a state has several rows; save one row for each")
            return dict(zip(labels, np.array([row[1:] for row in rows], float), strict=True))
        return np.squeeze(np.array(rows, float))


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?(\.?\d[-+.\de]*|inf|nan)", text.strip().lower()) is not None


def _counts_up(cells: list[str]) -> bool:
    return len(cells) > 1 and cells == [str(index) for index in range(len(cells))]
