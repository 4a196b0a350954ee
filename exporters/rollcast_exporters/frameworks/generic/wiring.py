"""Working out from names and shapes which layer feeds which."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from rollcast.errors import InvalidInputError
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic.saved_layers import (
    POLICY_ROLES,
    SavedLayer,
    UnknownNetworkError,
    layer_names,
    words,
)

Chain = tuple[SavedLayer, ...]

MAX_CANDIDATES = 6
_MAX_LAYERS = 64
_MAX_UNNAMED = 10  # Every subset of them is tried as the critic.
_MAX_ORDERS = 200
_FIRST_WORDS = {"in", "input", "first", "shared", "common", "feature", "features", "encoder"}
_LAST_WORDS = {"out", "output", "head", "last", "final"}
_UNKNOWN_WORDS = {"res", "resblock", "resblocks", "residual", "skip", "shortcut", "downsample"}
_UNKNOWN_WORDS |= {"attn", "attention", "transformer", "embedding", "embeddings"}


@dataclass(frozen=True)
class Branch:
    """Layers that branch off the policy's path after its first `fork` layers."""

    fork: int
    layers: Chain


@dataclass(frozen=True)
class Wiring:
    """The path from the observation to the action, and the branches beside it."""

    path: Chain
    value: Branch | None = None
    spread: Branch | None = None
    """A standard deviation, or the second parameter of a Beta distribution."""
    left_out: Chain = ()
    """Layers that the action does not depend on, and that give no value of the state."""

    def __str__(self) -> str:
        chains = [self.path]
        for branch in filter(None, (self.spread, self.value)):
            chains.append(self.path[: branch.fork][-1:] + branch.layers)
        return "; ".join(layer_names(chain, " > ") for chain in chains)


def choose_wiring(context: ExportContext, layers: Sequence[SavedLayer]) -> Wiring:
    """The wiring that the user set, the only one that fits, or the one that plays best."""
    if names := context.setting("layers", ""):
        return _user_wiring(names, layers)
    found = {layer_names(wiring.path, ","): wiring for wiring in wirings(layers)}
    if len(found) == 1:
        return next(iter(found.values()))
    if len(found) > MAX_CANDIDATES:
        raise _ambiguity_error()
    return found[context.choose("layers", list(found), "names and shapes allow several paths")]


def wirings(layers: Sequence[SavedLayer]) -> list[Wiring]:
    """Every wiring that names and shapes allow, the likeliest first. There is at least one."""
    matrices = [layer for layer in layers if layer.is_matrix]
    if len(matrices) > _MAX_LAYERS:
        raise UnknownNetworkError(f"it has {len(matrices)} layers")
    own = [layer for layer in matrices if layer.role in ("shared", *POLICY_ROLES)]
    if unknown := [layer for layer in own if _UNKNOWN_WORDS & set(words(layer.name))]:
        raise UnknownNetworkError(
            f"{unknown[0].name} is named like a residual, attention or embedding layer"
        )
    if found := [_with_branches(path, matrices) for path in _chains(own)]:
        return found
    if found := sorted(_with_unnamed_branch(own, matrices), key=_asymmetry):
        return found
    named = [layer for layer in own if layer.role != "shared"]
    # Some scripts define a first layer that they never call.
    if len(own) == len(named) + 1 and (paths := _chains(named)):
        (spare,) = set(own) - set(named)
        if spare.inputs == paths[0][0].inputs:
            return [_with_branches(path, matrices) for path in paths]
    raise UnknownNetworkError(
        "its layers do not form one path from an observation to an action; if some of them do, "
        "name those with --set layers=FIRST,SECOND,..."
    )


def _user_wiring(names: str, layers: Sequence[SavedLayer]) -> Wiring:
    matrices = {layer.name: layer for layer in layers if layer.is_matrix}
    path = tuple(matrices[name] for name in names.split(",") if name in matrices)
    if layer_names(path, ",") != names or not _is_chain(path):
        raise InvalidInputError(
            f"--set layers takes layers that feed one another, from the observation to the "
            f"action, with commas between. There are: {', '.join(matrices)}."
        )
    return _with_branches(path, list(matrices.values()))


def _with_unnamed_branch(own: list[SavedLayer], matrices: list[SavedLayer]) -> Iterator[Wiring]:
    """The wirings in which some layers whose names say nothing are a second branch."""
    unnamed = [layer for layer in own if layer.role == "shared"]
    for size in range(1, len(unnamed) + 1) if len(unnamed) <= _MAX_UNNAMED else ():
        for branch_layers in reversed(list(combinations(unnamed, size))):
            rest = [each for each in matrices if each in branch_layers or each.role == "critic"]
            for path in _chains([layer for layer in own if layer not in branch_layers]):
                branch = _branch(path, rest, POLICY_ROLES)
                if branch and branch.layers[-1].outputs in (1, path[-1].outputs):
                    yield _with_branches(path, matrices)


def _asymmetry(wiring: Wiring) -> int:
    """How much the two branches differ in length. People tend to write them alike."""
    if wiring.value:
        return abs(len(wiring.path) - wiring.value.fork - len(wiring.value.layers))
    return len(wiring.left_out)


def _with_branches(path: Chain, matrices: list[SavedLayer]) -> Wiring:
    rest = [layer for layer in matrices if layer not in path]
    width = path[-1].outputs
    spreads = [layer for layer in rest if layer.role in ("std", "beta")]
    spread = _branch(path, spreads, ("mean",))
    if spreads and not (spread and spread.layers[-1].outputs == width):
        raise UnknownNetworkError(f"{layer_names(spreads)} gives no number for each action")
    critics = [layer for layer in rest if layer.role == "critic"]
    # Beside a single action, one unnamed number could as well be a standard deviation.
    unnamed = [each for each in rest if each in critics or each.role == "shared"]
    value = _branch(path, unnamed, POLICY_ROLES) if critics or width > 1 else None
    value = value or _branch(path, critics, POLICY_ROLES)
    atoms = value.layers[-1].outputs if value else 1
    if atoms > 1 and (atoms == width or width % atoms):
        value = None
    placed = [*spreads, *(value.layers if value else ())]
    return Wiring(path, value, spread, tuple(layer for layer in rest if layer not in placed))


def _branch(path: Chain, layers: list[SavedLayer], own_roles: Sequence[str]) -> Branch | None:
    """The layers as one branch. It leaves the path before the layers with `own_roles`."""
    chains = _chains(layers)
    if not chains:
        return None
    chain = chains[0]
    forks = [
        index
        for index, layer in enumerate(path)
        if (layer.kind, layer.inputs) == (chain[0].kind, chain[0].inputs)
    ]
    if not forks:
        return None
    if own := [index for index, layer in enumerate(path) if layer.role in own_roles]:
        return Branch(max([fork for fork in forks if fork <= own[0]] or forks), chain)
    return Branch(min(forks, key=lambda fork: abs(len(path) - fork - len(chain))), chain)


def _chains(layers: Sequence[SavedLayer]) -> list[Chain]:
    """The plausible orders in which each of the layers feeds the next."""
    orders: list[Chain] = [()] if layers else []
    for _ in layers:
        orders = [(*order, layer) for order in orders for layer in _next_layers(order, layers)]
        if len(orders) > _MAX_ORDERS:
            raise _ambiguity_error()
    least = min(map(_disorder, orders), default=None)
    found = [order for order in orders if _disorder(order) == least]
    saved, names = tuple(layers), [layer.name for layer in layers]
    # Some formats sort their names, and then the saved order says nothing.
    if names != sorted(names) and _is_chain(saved):
        found.insert(0, saved)
    return list(dict.fromkeys(found))


def _next_layers(order: Chain, layers: Sequence[SavedLayer]) -> Iterator[SavedLayer]:
    """The layers that can follow: `fc2` comes after `fc1`, whatever lies between."""
    left = [layer for layer in layers if layer not in order]
    for layer in left:
        if not order or order[-1].feeds(layer):
            family = layer.family
            if not any(each.family == family and each.numbers < layer.numbers for each in left):
                yield layer


def _disorder(order: Chain) -> tuple[int, int]:
    """How often an order goes against the names, and how often it changes between families."""
    stages = [_stage(layer) for layer in order]
    return (
        sum(first > second for first, second in combinations(stages, 2)),
        sum(first.family != second.family for first, second in pairwise(order)),
    )


def _stage(layer: SavedLayer) -> tuple[bool, int]:
    found = set(words(layer.name))
    place = bool(found & _LAST_WORDS or layer.role == "mean") - bool(found & _FIRST_WORDS)
    return layer.role != "shared", place


def _is_chain(layers: Chain) -> bool:
    return all(first.feeds(second) for first, second in pairwise(layers))


def _ambiguity_error() -> UnknownNetworkError:
    return UnknownNetworkError(
        "its layers fit together in too many ways; name those from the observation to the action "
        "with --set layers=FIRST,SECOND,..."
    )


def place_layers(
    context: ExportContext, key: str, extras: Sequence[SavedLayer], chain: Chain, *, first: int
) -> dict[int, SavedLayer] | None:
    """The norms or PReLUs, each keyed by the number of layers before it; None if none fits.

    `extras` is every layer in saved order, with only those of one kind that is not a matrix.
    """
    own = sorted((each for each in extras if not each.is_matrix), key=lambda each: each.numbers)
    widths = [chain[0].inputs, *(layer.outputs for layer in chain)]
    saved = list(extras)
    if (names := [layer.name for layer in saved]) == sorted(names):
        saved = []
    options: list[tuple[int, ...]] = [()]
    for index, extra in enumerate(own):
        slots = _slots_in_sequential(extra, chain) or range(first, len(widths))
        same_family = [earlier for earlier in range(index) if own[earlier].family == extra.family]
        options = [
            (*option, slot)
            for option in options
            for slot in slots
            if slot not in option and all(option[earlier] < slot for earlier in same_family)
            if widths[slot] == extra.inputs or (extra.kind, extra.inputs) == ("scale", 1)
        ][:_MAX_ORDERS]
    by_number = tuple(_slot_by_number(extra, chain) for extra in own)
    by_order = tuple(_slot_by_order(extra, chain, saved) for extra in own)
    options = [option for option in options if option in (by_number, by_order)] or options
    if not 0 < len(options) <= MAX_CANDIDATES:
        return None
    after = ["input", *(layer.name for layer in chain)]
    found = {",".join(after[slot] for slot in option): option for option in options}
    chosen = next(iter(found))
    if len(found) > 1:
        chosen = context.choose(key, list(found), f"{layer_names(own)} could follow several layers")
    if chosen not in found:
        raise InvalidInputError(f"--set {key} takes one of {list(found)}, not {chosen!r}.")
    return dict(zip(found[chosen], own, strict=True))


def _slots_in_sequential(extra: SavedLayer, chain: Chain) -> list[int]:
    """The one place of a layer in a Sequential that also holds layers of the chain."""
    holder, _, index = extra.name.rpartition(".")
    siblings = {
        slot: int(own_index)
        for slot, layer in enumerate(chain)
        for own_holder, _, own_index in [layer.name.rpartition(".")]
        if own_holder == holder and own_index.isdecimal()
    }
    if not index.isdecimal() or not siblings:
        return []
    earlier = [slot + 1 for slot, own_index in siblings.items() if own_index < int(index)]
    return [max(earlier, default=min(siblings))]


def _slot_by_number(extra: SavedLayer, chain: Chain) -> int | None:
    """The place that equal numbers suggest: `bn1` follows `fc1`."""
    slots = [
        slot
        for slot, layer in enumerate(chain, 1)
        if (layer.numbers, layer.outputs) == (extra.numbers, extra.inputs)
    ]
    return slots[0] if len(slots) == 1 and extra.numbers else None


def _slot_by_order(extra: SavedLayer, chain: Chain, saved: list[SavedLayer]) -> int | None:
    """The place that the saved order suggests: after the layer that was defined just before."""
    if extra not in saved:
        return None
    before = saved[: saved.index(extra)]
    return 0 if not before else chain.index(before[-1]) + 1 if before[-1] in chain else None
