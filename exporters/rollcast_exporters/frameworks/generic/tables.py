"""From a Q-table to a policy: which table it is, and which of its rows an observation means."""

import re
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.errors import InvalidInputError
from rollcast.policy.spaces import Box, Discrete, MultiDiscrete
from rollcast_client.types import OBSERVATION, Array
from rollcast_exporters.actions import action_grid, discrete_space
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic.bins import bin_edges, saved_edges
from rollcast_exporters.frameworks.generic.blocks import choose_from
from rollcast_exporters.frameworks.generic.network import observation_width, plain_env
from rollcast_exporters.frameworks.generic.saved_layers import words
from rollcast_exporters.frameworks.generic.saved_tables import (
    SparseTable,
    Table,
    find_tables,
    is_named_table,
)
from rollcast_exporters.importer import ImportedPolicy, build_policy, epsilon_greedy
from rollcast_exporters.nn.layers import Tensors, constant
from rollcast_exporters.nn.networks import ActionGrid
from rollcast_exporters.nn.weights import listed
from rollcast_exporters.preprocessing.env import EnvInfo
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import TrainingSetup

_MAX_Q_VALUE = 1e30  # People mark forbidden actions with infinity, which a policy may not give.
# Blackjack's space has room for hands that are bust, and many tables end before those.
_LAST_BLACKJACK_STATE = (21, 10, 1)


class TableNetwork(nn.Module):
    """A lookup in a table. On each axis, the index is the number of edges that have been reached.

    A table with one column holds actions.
    """

    def __init__(self, table: Array, edges: Mapping[int, Array]) -> None:
        super().__init__()
        *sizes, columns = table.shape
        padded = np.full((len(sizes), max(sizes)), np.inf)
        for row, own in zip(padded, edges.values(), strict=True):
            row[: len(own)] = own
        self.axes = nn.Buffer(torch.tensor(list(edges)))
        self.edges = nn.Buffer(torch.tensor(padded))
        self.strides = nn.Buffer(torch.tensor([prod(sizes[at + 1 :]) for at in range(len(sizes))]))
        self.table = constant(_as_float32(table.reshape(-1, columns)))

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        x = inputs[OBSERVATION].unsqueeze(-1).flatten(1)[:, self.axes].double()
        indices = (x.unsqueeze(2) >= self.edges).sum(2)
        row = self.table[(indices * self.strides).sum(1)]
        if row.shape[1] == 1:
            return {"action": row[:, 0].long()}
        return {"q_values": row, "value": row.amax(1)}


def read_table(context: ExportContext) -> ImportedPolicy | None:
    """The policy of the table in a file, or None if what the file holds is no table."""
    env, found = plain_env(context), dict(find_tables(context.checkpoint.content))
    if (name := _choose_table(context, env, found)) is None:
        return None
    saved, space = found.pop(name), env.observation_space
    context.weights.ignore(rf"{re.escape(name)}(\.|$)" if name else "")
    table = _dense(context, env, saved) if isinstance(saved, SparseTable) else saved
    table = _with_actions_last(context, env, table)
    if isinstance(space, Box):
        table = _unflatten_states(context, table, prod(space.shape))
        own = saved_edges(found, table.shape[:-1])
        edges = bin_edges(context, space, env.recipe.id or "", table.shape[:-1], own)
        for key in own:
            context.weights.ignore(rf"{re.escape(key)}(\.|$)")
    else:
        table, edges = _discrete_axes(context, env, table)
    if unread := context.weights.unread:
        holders = list(dict.fromkeys(each.partition(".")[0] for each in unread))
        context.note(f"Left out, because they are not the table: {listed(holders)}.")
        context.weights.ignore()

    columns, actions = table.shape[-1], env.action_space
    network: nn.Module = TableNetwork(table, edges)
    if isinstance(actions, Box):
        network = ActionGrid(network, action_grid(context, actions, columns))
    setup = TrainingSetup(observation_space=space or discrete_space(table.shape[:-1]))
    has_q_values = columns > 1 and not isinstance(actions, Box)
    return build_policy(
        "Q-table" if columns > 1 else "table of actions",
        network,
        infer_preprocessing(context, setup),
        mode="greedy",
        choice=epsilon_greedy(context) if has_q_values else None,
    )


def _choose_table(context: ExportContext, env: EnvInfo, found: Mapping[str, Table]) -> str | None:
    """The name of the table. One not named like a table counts only if no layers are seen."""
    if "table" in context.overrides:
        return context.setting("table", "", choices=list(found)) if found else None
    says_table = is_named_table(context.checkpoint.path.stem)
    fitting = [name for name, table in found.items() if _may_be_table(context, env, name, table)]
    names = [name for name in fitting if is_named_table(name)]
    names = names or [name for name in fitting if "policy" in words(name)]
    if not names and fitting:
        shapes = [each.shape for each in found.values() if not isinstance(each, SparseTable)]
        matrices = [shape for shape in shapes if len(shape) > 1]
        has_bias = any(shape[-1:] in shapes for shape in matrices)
        is_alone = len(matrices) < 2 or (says_table and len(set(matrices)) == 1)
        names = fitting if is_alone and not has_bias else []
    if len(names) < 2:
        return next(iter(names), None)
    return context.choose("table", names, "the file holds several")


def _may_be_table(context: ExportContext, env: EnvInfo, name: str, table: Table) -> bool:
    if isinstance(table, SparseTable):
        return True
    space, says_table = env.observation_space, is_named_table(f"{context.checkpoint.path} {name}")
    if table.ndim == 1:
        return isinstance(space, Discrete) and _holds_actions(env, table)
    if table.ndim > 2 or isinstance(space, Discrete | MultiDiscrete):
        return True
    if width := observation_width(env):  # Any other matrix is a linear policy.
        rows = len(table)
        is_grid = (
            says_table or "bins" in context.overrides or _integer_root(rows, width) is not None
        )
        return is_grid and rows > width + 1 and table.shape[1] != width
    return context.setting("is_table", says_table)


def _state_sizes(env: EnvInfo) -> tuple[int, ...]:
    space = env.observation_space
    return space.branches if isinstance(space, Discrete | MultiDiscrete) else ()


def _holds_actions(env: EnvInfo, table: Array) -> bool:
    """Whether it has one number for each state, and each is an action."""
    sizes, actions = _state_sizes(env), env.action_space
    if not sizes or table.size != prod(sizes) or not isinstance(actions, Discrete):
        return False
    return bool(np.isin(table, range(actions.n)).all())


def _dense(context: ExportContext, env: EnvInfo, entries: SparseTable) -> Array:
    """A dict's entries as an array, as large as the environment needs."""
    indices, states = entries.indices, _state_sizes(env)
    if (wrong := indices[~((indices >= 0) & (indices % 1 == 0))]).size:
        raise InvalidInputError(
            f"The keys of the table in {context.checkpoint} hold {wrong[0]:g}, which is no index "
            "counted from 0. Write the lookup in torch and give --module."
        )
    *sizes, columns = (int(last) + 1 for last in indices.max(0))
    if isinstance(env.observation_space, Box) and sizes:
        candidates = [_text([max(sizes)] * len(sizes)), _text(sizes)]
        text = context.choose("bins", candidates, "a dict has only the visited states")
        states = _parse_numbers("bins", text)
    if len(states) == len(sizes):
        sizes = list(map(max, sizes, states))
    if len(states) > len(sizes):  # It holds one action for each state.
        columns = max(columns, states[-1])
    elif isinstance(env.action_space, Discrete):
        columns = max(columns, env.action_space.n)
    context.checkpoint.size_limit.spend(8 * prod(sizes) * columns, str(context.checkpoint))
    table = np.zeros((*sizes, columns))
    table[tuple(indices.astype(int).T)] = entries.values
    if missing := table.size - len(indices):
        context.note(
            f"{missing:,} of the table's {table.size:,} entries were not saved, and are 0."
        )
    return table


def _with_actions_last(context: ExportContext, env: EnvInfo, table: Array) -> Array:
    actions = env.action_space
    if np.isnan(table).any():
        raise InvalidInputError(f"The table in {context.checkpoint} holds NaN.")
    if _holds_actions(env, table):
        return table[..., None]
    if not isinstance(actions, Discrete):
        if table.ndim > 1 and table.shape[-1] > 1 and isinstance(actions, Box | None):
            return table
    elif table.ndim > 1 and actions.n in (table.shape[-1], len(table)):
        return table if table.shape[-1] == actions.n else np.moveaxis(table, 0, -1)
    raise _shape_error(context, env, table)


def _discrete_axes(
    context: ExportContext, env: EnvInfo, table: Array
) -> tuple[Array, dict[int, Array]]:
    """The table with an axis for each discrete observation, and the edges between their values."""
    sizes = table.shape[:-1]
    states = _state_sizes(env) if env.observation_space else sizes
    if prod(sizes) == prod(states) and 1 in (len(sizes), len(states)):
        table, sizes = table.reshape(*states, -1), states  # Rows and columns of a grid world.
    first = [0] * len(sizes)
    if len(sizes) != len(states) or (len(sizes) == 1 and sizes != states):
        raise _shape_error(context, env, table)
    if any(size < n for size, n in zip(sizes, states, strict=True)):
        if not (env.recipe.id or "").startswith("Blackjack"):
            raise _shape_error(context, env, table)
        first = [max(n + 1 - size, 0) for size, n in zip(sizes, _LAST_BLACKJACK_STATE, strict=True)]
        reason = "the table is smaller than the space, and is taken to end at a hand of 21"
        text = context.assume("first_state", _text(first), reason)
        first = list(_parse_numbers("first_state", text, minimum=0))
    starts = enumerate(zip(first, sizes, strict=True))
    return table, {axis: np.arange(start + 1, start + size) for axis, (start, size) in starts}


def _unflatten_states(context: ExportContext, table: Array, width: int) -> Array:
    """Give an axis for each observation to a table that has a row for each combination of bins."""
    if table.ndim > 2 or width == 1:
        return table
    if (root := _integer_root(len(table), width)) is None and "bins" not in context.overrides:
        raise InvalidInputError(
            f"The table in {context.checkpoint} has {len(table)} rows, and does not say how many "
            "bins each observation has. Give them in order, as in --set bins=3,3,6,3."
        )
    reason = "this number of bins for each observation gives the table's rows"
    sizes = _parse_numbers("bins", context.assume("bins", _text([root or 0] * width), reason))
    if prod(sizes) != len(table):
        raise InvalidInputError(
            f"The product of --set bins must be {len(table)}, the table's rows."
        )
    reason = "a table does not record which observation changes fastest from row to row"
    is_last = choose_from(context, "fastest_axis", None, ("last", "first"), reason) == "last"
    return table.reshape(*sizes, -1, order="C" if is_last else "F")


def _integer_root(number: int, degree: int) -> int | None:
    root: int = round(number ** (1 / degree))
    return root if root**degree == number else None


def _text(sizes: Sequence[int]) -> str:
    return ",".join(map(str, sizes))


def _parse_numbers(key: str, text: str, minimum: int = 1) -> tuple[int, ...]:
    parts = text.split(",")
    if not all(part.strip().isdecimal() and int(part) >= minimum for part in parts):
        raise InvalidInputError(
            f"Give --set {key} a whole number for each observation that indexes the table, "
            f"as in {key}=3,3,6,3."
        )
    return tuple(map(int, parts))


def _as_float32(table: Array) -> Array:
    """The table in float32, with the same best action even where rounding makes a tie."""
    rounded = table.astype(float).clip(-_MAX_Q_VALUE, _MAX_Q_VALUE).astype(np.float32)
    rows = np.flatnonzero(rounded.argmax(1) != table.argmax(1))
    rounded[rows, table[rows].argmax(1)] = np.nextafter(rounded[rows].max(1), np.inf)
    return rounded


def _shape_error(context: ExportContext, env: EnvInfo, table: Array) -> InvalidInputError:
    game = f"{env.recipe.id} emits {env.observation_space} and takes {env.action_space}"
    return InvalidInputError(
        f"The table in {context.checkpoint} has the shape {list(table.shape)}, and "
        f"{game if env.action_space else 'no environment says what that means'}. Check --env, "
        "and give a game's own arguments as in --set env.map_name=8x8."
    )
