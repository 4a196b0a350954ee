"""Comparing what is there now with what was released. Additions pass, and nothing else does.

The files in `recorded/` were written from the first release. Add to them when more is released.
Changing or removing a line means breaking somebody's program.
"""

from pathlib import Path

import pytest

RECORDED = Path(__file__).parent / "recorded"
FORMAT_1 = Path(__file__).parent / "format-1"


def sections(name):
    """A file of `[heading]` lines, each with the lines that follow it."""
    found = {}
    for line in (RECORDED / name).read_text().splitlines():
        if line.startswith("# ") or not line:
            continue
        if line.startswith("[") and line.endswith("]"):
            lines = found[line[1:-1]] = []
        else:
            lines.append(line)
    return found


def lost(released, now):
    assert released, "nothing is recorded"
    return [each for each in released if each not in now]


def changes(then, now, where=""):
    """Where one JSON document differs from another, new fields aside."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [
            change
            for name, value in then.items()
            for change in (
                changes(value, now[name], f"{where}.{name}")
                if name in now
                else [f"{where}.{name} is gone"]
            )
        ]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [c for n, each in enumerate(then) for c in changes(each, now[n], f"{where}[{n}]")]
    expected = pytest.approx(then, rel=1e-9) if isinstance(then, float) else then
    same = type(now) is type(then) and now == expected
    return [] if same else [f"{where} was {then!r}, and is {now!r}"]
