"""Calling the factory that --module names, and giving its module the checkpoint's tensors."""

import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.envs.allow_list import import_allowed
from rollcast.errors import InvalidInputError, format_error
from rollcast.settings import AllowList
from rollcast_exporters.context import ExportContext
from rollcast_exporters.nn.layers import Tensors, state_dict
from rollcast_exporters.nn.weights import Weights, listed
from rollcast_exporters.tensors import TARGET_NETWORK, TRAINING_LOGS

# What scales a critic's targets or weighs a loss, and so has no part in choosing actions.
_TRAINING_ONLY = re.compile(r"(?i)(value|critic|reward|rew|return|ret)_|(log_)?(alpha|ent_coef)\b")


def build_module(entry_point: str, context: ExportContext) -> nn.Module:
    """The module that `package:factory` makes, with the checkpoint's weights in it."""
    module_name, _, name = entry_point.partition(":")
    (python_module,) = import_allowed(AllowList(allow_module=(module_name,)))
    if not callable(factory := getattr(python_module, name, None)):
        raise InvalidInputError(
            f"--module takes package.module:factory, and {entry_point!r} names no factory."
        )

    def call(*arguments: Tensors) -> nn.Module:
        try:
            module = factory(*arguments)
        except Exception as error:
            raise _load_error(entry_point, error) from error
        if not isinstance(module, nn.Module):
            raise InvalidInputError(
                f"{entry_point} returned a {type(module).__name__}, not a module."
            )
        return module

    _apply_ignore_setting(context)
    context.weights.ignore(TRAINING_LOGS)
    context.weights.ignore(TARGET_NETWORK)
    if any(
        each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        for each in inspect.signature(factory).parameters.values()
    ):
        return _call_with_tensors(call, context)
    return _load(call(), entry_point, context)


def _apply_ignore_setting(context: ExportContext) -> None:
    for name in filter(None, map(str.strip, context.setting("ignore", "").split(","))):
        pattern = rf"{re.escape(name)}([./]|$)"
        if not any(re.match(pattern, each) for each in context.weights):
            raise InvalidInputError(f"--set ignore: {context.checkpoint} holds no tensor {name}.")
        context.weights.ignore(pattern)


def _named_prefix(context: ExportContext) -> str | None:
    """The path to the state dict that the user named."""
    if not (name := context.setting("state_dict", "")):
        return None
    if not context.weights.scope(f"{name}."):
        raise InvalidInputError(
            f"--set state_dict: {context.checkpoint} holds no tensors under {name}. "
            f"It holds {listed(_parts(context.weights, ''))}."
        )
    return f"{name}."


def _call_with_tensors(call: Callable[[Tensors], nn.Module], context: ExportContext) -> nn.Module:
    """Give a factory every tensor: the state dict's by their own names, the rest by their paths."""
    weights, checkpoint = context.weights, context.checkpoint
    prefix = _named_prefix(context) or checkpoint.state_dict_prefix
    unused, own = weights.unread, state_dict(weights.scope(prefix))
    if prefix == checkpoint.state_dict_prefix:
        own |= _numbers(checkpoint.content, prefix)
    others = state_dict(weights.renamed(lambda name: None if name.startswith(prefix) else name))
    try:
        module = call(own | {name: each for name, each in others.items() if name not in own})
    except InvalidInputError:
        if not (own and others):
            raise
        module = call(own)  # It may load all that it is given as one state dict.
    held = {_hash_values(each) for each in module.state_dict().values() if isinstance(each, Tensor)}
    saved = state_dict({name: weights[name] for name in unused})
    if unused := [name for name, each in saved.items() if _hash_values(each) not in held]:
        # Those that are not layers come first: they may be statistics that the policy needs.
        unused.sort(key=lambda name: name.endswith(("weight", "kernel", "bias")))
        context.note(
            f"The module holds no copy of {listed(unused)}. "
            "If the policy needs any of them, the factory has to use them."
        )
    return module


def _numbers(content: object, prefix: str) -> Tensors:
    """The single numbers that were saved among the weights."""
    for key in prefix.split(".")[:-1]:
        if isinstance(content, dict | list | tuple):
            content = content[key] if isinstance(content, dict) else content[0]
    entries = content.items() if isinstance(content, dict) else ()
    return {
        str(key).removesuffix(":0"): torch.from_numpy(np.array(value))
        for key, value in entries
        if isinstance(value, np.number | np.bool_ | float)
    }


def _hash_values(tensor: Tensor) -> int:
    """A hash of a tensor's values, whatever their order: a factory may have transposed them."""
    return hash(np.sort(tensor.cpu().float().numpy(), axis=None).tobytes())


def _load(module: nn.Module, entry_point: str, context: ExportContext) -> nn.Module:
    """Load the state dict that fits, and account for every tensor beside it."""
    weights, wanted = context.weights, module.state_dict()
    prefix, advice = _named_prefix(context), ""
    if prefix is None:
        prefix = _fitting_prefix(module, context)
    if prefix is None:  # Torch says best what is wrong, and its hooks may rename old weights.
        prefix = context.checkpoint.state_dict_prefix
        advice = (
            f" {context.checkpoint} holds {listed(_parts(weights, prefix))}, and no state dict "
            "there has the module's names and shapes. To see why one does not, name it with "
            "--set state_dict=NAME."
        )
    saved = weights.scope(prefix)
    if not advice and any(name in saved for name in wanted):
        saved = saved.renamed(lambda name: name if name in wanted else None)
    try:
        module.load_state_dict(state_dict(saved))
    except Exception as error:
        raise _load_error(entry_point, error, advice) from error
    _ignore_attributes(module, weights.scope(prefix))
    _ignore_other_networks(prefix, context)
    if unread := weights.unread:
        raise InvalidInputError(
            f"{context.checkpoint} holds tensors that {entry_point} has no place for: "
            f"{listed(unread)}. If the policy needs them, as it does the statistics of its "
            "observations, add them to the module, or give the factory an argument, which "
            "receives every tensor. If it does not, list them with --set ignore=NAME,NAME."
        )
    return module


def _fitting_prefix(module: nn.Module, context: ExportContext) -> str | None:
    """The path to the one state dict that has all of the module's names and shapes."""
    weights = context.weights
    wanted = {
        name: None if nn.parameter.is_lazy(each) else tuple(each.shape)
        for name, each in module.state_dict().items()
        if isinstance(each, Tensor) and not name.endswith("num_batches_tracked")
    }
    if not wanted:
        return None
    first = next(iter(wanted))
    prefixes = (name.removesuffix(first) for name in weights if f".{name}".endswith(f".{first}"))
    fitting = [
        prefix
        for prefix in prefixes
        if all(
            prefix + name in weights and shape in (None, weights.shape(prefix + name))
            for name, shape in wanted.items()
        )
    ]
    if not fitting or context.checkpoint.state_dict_prefix in fitting:
        return context.checkpoint.state_dict_prefix if fitting else None
    online = [prefix for prefix in fitting if not re.match(TARGET_NETWORK, prefix)] or fitting
    names = [prefix.removesuffix(".") for prefix in online]
    if len(names) > 1:
        raise InvalidInputError(
            f"Several state dicts in {context.checkpoint} fit the module: {listed(names)}. "
            "Name one with --set state_dict=NAME."
        )
    context.assume("state_dict", names[0], "it fits the module, and no other but a target does")
    return online[0]


def _ignore_attributes(module: nn.Module, saved: Weights) -> None:
    """Ignore the plain attributes of a pickled module that the new module has too."""
    for name, array in saved.items():
        with suppress(AttributeError):
            own = attrgetter(name)(module)
            if isinstance(own, np.ndarray | Tensor) and own.tolist() == array.tolist():
                saved.ignore(f"{re.escape(name)}$")


def _ignore_other_networks(prefix: str, context: ExportContext) -> None:
    """Leave out, with a note, the critics and other whole networks beside the state dict."""
    weights, left_out = context.weights, []
    for part in _parts(weights.unread, prefix) if prefix else ():
        if part.startswith(prefix):
            continue
        is_network = any(
            name.endswith("weight") and array.ndim > 1
            for name, array in weights.scope(f"{part}.").items()
        )
        if is_network or _TRAINING_ONLY.match(part.rpartition(".")[2]):
            weights.ignore(rf"{re.escape(part)}(\.|$)")
            left_out.append(part)
    if left_out:
        context.note(f"Only {prefix[:-1]} was loaded into the module, and not {listed(left_out)}.")


def _parts(names: Iterable[str], prefix: str) -> list[str]:
    """The top-level parts of a checkpoint: each name, cut where it leaves the path `prefix`."""
    parts = []
    for name in names:
        steps = name.split(".")
        paths = (".".join(steps[: count + 1]) for count in range(len(steps)))
        parts.append(next((path for path in paths if not prefix.startswith(f"{path}.")), name))
    return list(dict.fromkeys(parts))


def _load_error(entry_point: str, error: Exception, advice: str = "") -> InvalidInputError:
    return InvalidInputError(
        f"{entry_point} cannot take these weights: {format_error(error)}{advice}"
    )
