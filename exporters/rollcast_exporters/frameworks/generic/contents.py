"""Finding the policy in a file that also holds target networks, optimisers and logs."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.placeholder import attributes, origin_of
from rollcast_exporters.frameworks.generic.heads import fits
from rollcast_exporters.frameworks.generic.hints import NetworkHints
from rollcast_exporters.frameworks.generic.network import observation_width, plain_env, read_network
from rollcast_exporters.frameworks.generic.pickled import hints_from
from rollcast_exporters.frameworks.generic.plain_arrays import with_torch_names
from rollcast_exporters.frameworks.generic.refusal import unknown_network_error
from rollcast_exporters.frameworks.generic.saved_layers import (
    SavedLayer,
    UnknownNetworkError,
    common_scope,
    find_layers,
    first_layers,
    role_of,
    tensors_of,
    without_noise,
    words,
)
from rollcast_exporters.frameworks.generic.tables import read_table
from rollcast_exporters.frameworks.generic.wiring import MAX_CANDIDATES, wirings
from rollcast_exporters.importer import ImportedPolicy
from rollcast_exporters.nn.weights import Weights, listed

_TARGET_WORDS = re.compile(r"\w*target\w*|tgt|targ|tar|old")
_TRAINING_LOG_WORDS = re.compile(
    r"(score|reward|return|episode|epoch|step|timestep|frame|iteration|iter|duration|ret|rew)s?"
    r"|loss(es)?|epsilon|eps|rng|seed|memory|replay|buffer|history|noise|probs|lr|saved"
    r"|scheduler|gamma|temperature|entropy"
)
_MAX_DEPTH = 32
_MAX_LISTED = 6


def read_checkpoint(context: ExportContext) -> ImportedPolicy:
    """The policy in a file of state dicts, pickled modules, plain arrays or tables."""
    nodes = dict(_walk(context.checkpoint.content, "", set()))
    optimisers = [path for path, node in nodes.items() if _is_optimiser(node)]
    weights = context.weights.without(_names_under(context.weights, optimisers))
    if _matrices(weights):
        weights = _without_copies(_one_network(context, weights))
        hints = _hints_from_modules(context, weights, nodes)
        networks = [path for path, node in nodes.items() if _is_state_dict(node)]
    elif table := read_table(context):
        return table
    else:
        arrays, hints = with_torch_names(context)
        weights = _one_network(context, context.track(arrays))
        networks = [""]  # Any array may belong to the network.
    policy = read_network(context, weights, hints)
    _ignore_logs(context, weights, networks)
    if unread := weights.unread:
        raise unknown_network_error(
            context, weights, f"{listed(unread, _MAX_LISTED)} fit no layer that it knows"
        )
    return policy


def _hints_from_modules(
    context: ExportContext, weights: Weights, nodes: dict[str, Any]
) -> NetworkHints:
    """The hints that the pickled modules which hold `weights` record."""
    owners = {name.rpartition(".")[0] for name in weights}
    held = {path: node for path, node in nodes.items() if "_modules" in attributes(node)}
    roots = [path for path in held if path in owners or _names_under(owners, [path])]
    try:
        return hints_from({path: node for path, node in held.items() if _is_in_use(path, roots)})
    except UnknownNetworkError as error:
        raise unknown_network_error(context, weights, str(error)) from None


def _walk(node: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Every dict and pickled object, under the path that its tensors' names start with."""
    if id(node) in seen or path.count(".") > _MAX_DEPTH:
        return
    found = attributes(node)
    children: Iterable[tuple[object, Any]] = found.items()
    if isinstance(node, list | tuple):
        children = enumerate(node)
    elif isinstance(node, dict):
        children = node.items()
    elif not found:
        return
    elif isinstance(modules := found.get("_modules"), dict):
        children = [*modules.items(), *(item for item in children if item[0] != "_modules")]
    seen.add(id(node))
    yield path, node
    for key, child in children:
        yield from _walk(child, f"{path}.{key}" if path else str(key), seen)


def _is_optimiser(node: Any) -> bool:
    has_groups = "param_groups" in (node if isinstance(node, dict) else attributes(node))
    return has_groups or origin_of(node).startswith("torch.optim.")


def _is_state_dict(node: Any) -> bool:
    return "_modules" in attributes(node) or (
        isinstance(node, dict)
        and any("." in str(key) and isinstance(value, np.ndarray) for key, value in node.items())
    )


def _names_under(names: Iterable[str], paths: Iterable[str]) -> list[str]:
    prefixes = tuple(f"{path}." if path else "" for path in paths)
    return [name for name in names if name.startswith(prefixes)]


def _is_in_use(path: str, roots: list[str]) -> bool:
    """Whether a module has tensors that are in use, or is a child of one that has."""
    return path in roots or path.rpartition(".")[0] in roots


def _matrices(weights: Weights) -> list[SavedLayer]:
    return [layer for layer in find_layers(without_noise(weights)) if layer.is_matrix]


def _one_network(context: ExportContext, weights: Weights) -> Weights:
    """The weights without target networks, and without other policies if there are several."""
    if named := context.setting("state_dict", ""):
        return _select_state_dict(weights, named)
    targets = {name for name in weights if any(map(_TARGET_WORDS.fullmatch, words(name)))}
    if any(f"{layer.name}.weight" not in targets for layer in _matrices(weights)):
        weights = weights.without(targets)
    matrices = _matrices(weights)
    scope, groups = common_scope([layer.name for layer in matrices]), dict[str, list[SavedLayer]]()
    for layer in matrices:
        groups.setdefault(scope + layer.name.removeprefix(scope).split(".")[0], []).append(layer)
    if len(groups) < 2 or min(map(len, groups.values())) < 2 or "layers" in context.overrides:
        return weights
    with suppress(UnknownNetworkError):
        if len(wirings(matrices)) == 1:
            return weights
    names = [
        name
        for name in groups
        if role_of(name.removeprefix(scope)) != "critic" and _is_policy(context, weights, name)
    ]
    if not 0 < len(names) <= MAX_CANDIDATES:
        return weights
    reason = "it is the only network in the file that fits"
    if len(names) == 1:
        return _select_state_dict(weights, context.assume("state_dict", names[0], reason))
    return _select_state_dict(
        weights, context.choose("state_dict", names, "the file holds several that fit")
    )


def _is_policy(context: ExportContext, weights: Weights, path: str) -> bool:
    """Whether the layers under a path lead from the environment's observation to its action."""
    env = plain_env(context)
    with suppress(UnknownNetworkError):
        chain = wirings(_matrices(weights.scope(f"{path}.")))[0].path
        first, last = chain[0], chain[-1]
        takes = first.kind == "conv" or observation_width(env) in (None, first.inputs)
        return takes and (env.action_space is None or fits(last.outputs, env.action_space))
    return False


def _select_state_dict(weights: Weights, path: str) -> Weights:
    """One state dict, and the tensors outside it that belong to no other network."""
    layers = find_layers(without_noise(weights))
    own = set(_names_under(weights, [path]))
    if not own:
        holders = dict.fromkeys(layer.name.partition(".")[0] for layer in layers)
        paths = listed(list(holders), _MAX_LISTED)
        raise InvalidInputError(f"--set state_dict takes a path such as {paths}.")
    depth = path.count(".") + 1
    others = {".".join(layer.name.split(".")[:depth]) for layer in layers} - {path}
    return weights.without(set(_names_under(weights, others)) - own)


def _without_copies(weights: Weights) -> Weights:
    """The weights without second copies of layers that are both attributes and in a Sequential."""
    layers = [each for each in _matrices(weights) if f"{each.name}.weight" in weights]
    copies = [
        layer
        for index, layer in enumerate(layers)
        if any(
            (first.inputs, first.outputs, first.role) == (layer.inputs, layer.outputs, layer.role)
            and first.family != layer.family
            and np.array_equal(weights[f"{first.name}.weight"], weights[f"{layer.name}.weight"])
            for first in layers[:index]
        )
    ]
    return weights.without(tensors_of(weights, copies))


def _ignore_logs(context: ExportContext, weights: Weights, state_dicts: list[str]) -> None:
    """Ignore what is named like a record of training, or lies outside every state dict.

    What has the size of an observation could be a normaliser, so only its name can excuse it.
    """
    inside, matrices = set(_names_under(weights, state_dicts)), _matrices(weights)
    widths = {layer.inputs for layer in (matrices[0], *first_layers(matrices))}
    logs = [
        name
        for name in weights.unread
        if (name not in inside and prod(weights.shape(name)) not in widths)
        or ("alpha" in words(name) and prod(weights.shape(name)) == 1)
        or (
            any(map(_TRAINING_LOG_WORDS.fullmatch, words(name)))
            and not re.search("weight|bias", name)
        )
    ]
    if logs:
        weights.without(logs)
        context.note(f"Left out as records of training: {listed(logs, _MAX_LISTED)}.")
