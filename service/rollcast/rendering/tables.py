"""A result's rows as CSV."""

import csv
import io
from collections.abc import Sequence

from rollcast.utils.model import FrozenModel

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def as_csv(rows: Sequence[FrozenModel]) -> str:
    documents = [row.model_dump() for row in rows]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(documents[0])
    writer.writerows(map(_inert, document.values()) for document in documents)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet shows text after an apostrophe, and does not run it."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_STARTS_A_FORMULA) else cell
