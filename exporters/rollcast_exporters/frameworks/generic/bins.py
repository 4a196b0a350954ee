"""The bins that turn continuous observations into the indices of a table."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.spaces import Box
from rollcast_client.types import Array
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic.blocks import choose_from
from rollcast_exporters.frameworks.generic.saved_tables import Table, find_tables

# Each gives the edges between an axis's bins, from its limits and its number of bins.
_BINNINGS: dict[str, Callable[[float, float, int], Array]] = {
    "floor": lambda low, high, n: np.linspace(low, high, n + 1)[1:-1],
    "round": lambda low, high, n: np.linspace(low, high, 2 * n - 1)[1::2],
    "round_up_to_n": lambda low, high, n: np.linspace(low, high, 2 * n + 1)[1:-2:2],
    "digitize": lambda low, high, n: np.linspace(low, high, n)[:-1],
    "digitize_minus_one": lambda low, high, n: np.linspace(low, high, n)[1:],
    "digitize_with_overflow": lambda low, high, n: np.linspace(low, high, n - 1),
}
# CartPole's speeds have no bounds, so tutorials pick their own.
_CART_POLE_LIMITS = (
    "2.4,4,0.2095,4",
    "4.8,4,0.418,4",
    "4.8,0.5,0.418879,0.872665",
    "2.4,3,0.2095,3",
    "2.4,3,0.5,2",
    "4.8,3,0.418879,10",
    "2.4,2,0.2095,2",
    "4.8,5,0.418,5",
)
_UNBOUNDED = 1e30  # Older versions of gym gave the largest float32 as a bound.


def bin_edges(
    context: ExportContext,
    space: Box,
    env_id: str,
    sizes: Sequence[int],
    saved: Mapping[str, Array],
) -> dict[int, Array]:
    """For each observation that indexes the table, the edges between its bins.

    `saved` are the edges in the checkpoint, if it has any.
    """
    axes = _axes(context, space.bounds[0].size, len(sizes))
    if file := context.named_file("edges"):
        saved = saved_edges(dict(find_tables(context.read_data(file))), sizes)
        if not saved:
            raise InvalidInputError(
                f"{file} must hold a rising list of edges for each axis of the table, whose sizes "
                f"are {list(sizes)}."
            )
    if saved:
        return dict(zip(axes, _inner_edges(context, _rows(saved), sizes), strict=True))
    reason = "a table does not record how observations were put into bins"
    binning = _BINNINGS[choose_from(context, "binning", None, list(_BINNINGS), reason)]
    limits = _limits(context, space, env_id)
    return {axis: binning(*limits[axis], n) for axis, n in zip(axes, sizes, strict=True)}


def saved_edges(found: Mapping[str, Table], sizes: Sequence[int]) -> dict[str, Array]:
    """The arrays with rising rows, if they give a row of about the right length for each axis."""
    rising = {
        name: array
        for name, array in found.items()
        if isinstance(array, np.ndarray) and array.ndim <= 2
        if array.shape[-1] <= max(sizes) + 1 and (np.diff(array) > 0).all()
    }
    rows = _rows(rising)
    fit = (abs(len(row) - size) <= 1 for row, size in zip(rows, sizes, strict=False))
    return rising if len(rows) == len(sizes) and all(fit) else {}


def _rows(arrays: Mapping[str, Array]) -> list[Array]:
    return [row for array in arrays.values() for row in np.atleast_2d(array)]


def _inner_edges(context: ExportContext, edges: list[Array], sizes: Sequence[int]) -> list[Array]:
    """Saved edges without the outer ones, which separate no two bins."""
    inner = []
    for row, size in zip(edges, sizes, strict=True):
        start = int(len(row) > size)
        if len(row) == size:
            reason = "the saved edges do not say whether 1 was taken from each index"
            choices = ("digitize_minus_one", "digitize")
            start = int(choose_from(context, "binning", None, choices, reason) == choices[0])
        inner.append(row[start : start + size - 1])
    return inner


def _axes(context: ExportContext, width: int, count: int) -> list[int]:
    if count > width:
        raise InvalidInputError(
            f"The table has {count} axes before its actions, and the game emits {width} numbers. "
            "Check --env."
        )
    candidates = [",".join(map(str, range(start, start + count))) for start in (width - count, 0)]
    if count == width:
        text = context.setting("table_axes", candidates[0])
    else:
        reason = f"the table has {count} axes for {width} observations"
        text = context.choose("table_axes", candidates, reason)
    axes = [int(part) for part in text.split(",") if part.strip().isdecimal()]
    if len(set(axes)) != count or len(axes) != count or max(axes) >= width:
        raise InvalidInputError(
            f"--set table_axes takes {count} different positions in the observation, counted "
            f"from 0, such as {candidates[0]}."
        )
    return axes


def _limits(context: ExportContext, space: Box, env_id: str) -> list[tuple[float, float]]:
    """Each observation's lowest and highest value."""
    bounds = np.reshape(space.bounds, (2, -1)).T
    is_bounded = (abs(bounds) < _UNBOUNDED).all()
    guesses = _CART_POLE_LIMITS if env_id.startswith("CartPole") else ("",)
    usual = ("bounds",) if is_bounded else guesses
    text = context.choose("limits", usual, "a table does not record the range of its bins")
    if text == "bounds" and is_bounded:
        return [(low, high) for low, high in bounds]
    with suppress(ValueError):
        parts = [[float(number) for number in part.split(":")] for part in text.split(",")]
        limits = [(low, high) for part in parts for low, high in [[-part[0], *part][-2:]]]
        if len(limits) == len(bounds) and all(-np.inf < a < b < np.inf for a, b in limits):
            return limits
    raise InvalidInputError(
        f"The range of the table's bins is not known. Give --set limits a range for each of the "
        f"{len(bounds)} observations, as in limits=-1.2:0.6,0.07 where 0.07 means -0.07:0.07. Or "
        "give the edges themselves with --set edges=FILE."
    )
