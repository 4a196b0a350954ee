"""The order of tensors' names, for formats that sort them as text."""

import re


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts `dense_2` before `dense_10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name
