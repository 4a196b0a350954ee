"""Building each saved layer as a torch module, with the norm and activation that follow it."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import nn

from rollcast.errors import InvalidInputError
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic.convolutions import convolutions
from rollcast_exporters.frameworks.generic.hints import NetworkHints
from rollcast_exporters.frameworks.generic.saved_layers import (
    SavedLayer,
    UnknownNetworkError,
    layer_names,
)
from rollcast_exporters.frameworks.generic.wiring import Branch, Chain, Wiring, place_layers
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.weights import Weights

_ACTIVATIONS = ("relu", "tanh", "leaky_relu", "elu")
_NORM_ORDERS = ("before_activation", "after_activation")
_SCALE_KINDS = ("prelu", "rms_norm", "layer_norm")
_TORCH_EPSILON = 1e-5


def choose_from(
    context: ExportContext, key: str, recorded: str | None, candidates: Sequence[str], reason: str
) -> str:
    """One of `candidates`: the user's, or else `recorded`, or else the one that plays best."""
    value = recorded or context.choose(key, candidates, reason)
    return context.setting(key, value, choices=candidates)


class Blocks:
    """A builder of one wiring's blocks. A block is a layer with its norm and activation."""

    def __init__(
        self,
        context: ExportContext,
        weights: Weights,
        hints: NetworkHints,
        saved: Sequence[SavedLayer],
        wiring: Wiring,
        shape: tuple[int, ...],
    ) -> None:
        """`shape` is that of one input of the network."""
        self._context, self._weights, self._hints = context, weights, hints
        self._saved, self._wiring, self._shape = saved, wiring, shape

    def path(self) -> list[nn.Module]:
        """One block for each layer from the observation to the action."""
        blocks = self._build(self._wiring.path, 0, ("shared", "actor", "advantage", "mean"))
        if blocks is None:
            extras = layer_names(layer for layer in self._saved if not layer.is_matrix)
            raise UnknownNetworkError(f"names and shapes do not say where {extras} belong")
        return blocks

    def branch(self, branch: Branch) -> nn.Module | None:
        """A branch from its fork on, or None if its norms have no clear place."""
        chain = self._wiring.path[: branch.fork] + branch.layers
        roles = {layer.role for layer in branch.layers} - {"shared"}
        blocks = self._build(chain, branch.fork, tuple(roles))
        return None if blocks is None else nn.Sequential(*blocks)

    def _build(self, chain: Chain, start: int, roles: Sequence[str]) -> list[nn.Module] | None:
        own, suffix = chain[start:], "" if chain == self._wiring.path else "_in_branch"
        extras = [layer for layer in self._saved if not layer.is_matrix and layer.role in roles]
        slopes = [layer for layer in extras if layer.kind == "scale" and self._is_prelu(layer)]
        if self._shared_prelu:
            extras, slopes = [layer for layer in extras if layer not in slopes], []

        def placed(key: str, group: list[SavedLayer], first: int) -> dict[int, SavedLayer] | None:
            in_order = [layer for layer in self._saved if layer.is_matrix or layer in group]
            return place_layers(self._context, key + suffix, in_order, own, first=first)

        norms = placed("norms_after", [layer for layer in extras if layer not in slopes], 0)
        prelus = placed("prelus_after", slopes, 1)
        if norms is None or prelus is None:
            return None
        matrices = {}
        if own[0].kind == "conv":
            size = self._shape[1:]
            matrices = convolutions(self._context, self._weights, self._hints, chain, size)
        blocks: list[nn.Module] = []
        for slot, layer in enumerate(own, 1):
            block = nn.Sequential()
            if slot == 1 and 0 in norms:
                block.append(self._norm(norms[0], images=layer.kind == "conv"))
            block.append(matrices.get(layer.name) or layers.read_linear(self._weights, layer.name))
            if slot < len(own):
                block.extend(self._after(layer, norms.get(slot), prelus.get(slot), start + slot))
            elif slot in prelus:
                return None
            elif slot in norms:
                block.append(self._norm(norms[slot], images=False))
            if layer.kind == "conv" and own[slot].kind == "linear":
                if self._hints.channels_last:
                    block.append(layers.Lambda(lambda x: x.permute(0, 2, 3, 1)))
                block.append(nn.Flatten())
            blocks.append(block)
        return blocks

    def _after(
        self, layer: SavedLayer, norm: SavedLayer | None, prelu: SavedLayer | None, depth: int
    ) -> nn.Sequential:
        """What follows a hidden layer, which is the `depth`th from the observation."""
        named = self._hints.activations
        before_norm = named.get(layer.name)
        after_norm = named.get(norm.name) if norm else None
        if slopes := prelu or self._shared_prelu:
            activation: nn.Module = layers.prelu(self._weights[f"{slopes.name}.weight"])
        else:
            recorded = (
                before_norm if before_norm not in (None, "identity") or not norm else after_norm
            )
            is_overridden = "activation" in self._context.overrides
            if before_norm == after_norm == "identity" or (recorded and not is_overridden):
                name = recorded or "identity"
            else:
                name = self._activations[min(depth, len(self._activations)) - 1]
            activation = layers.activation_named(name)()
        if norm is None:
            return nn.Sequential(activation)
        module = self._norm(norm, images=layer.kind == "conv")
        if before_norm not in (None, "identity") and after_norm not in (None, "identity"):
            return nn.Sequential(activation, module, layers.activation_named(str(after_norm))())
        order = None
        if before_norm not in (None, "identity") or (prelu and _are_adjacent(layer, prelu)):
            order = "after_activation"
        elif before_norm or _are_adjacent(layer, norm):
            order = "before_activation"
        reason = "weights do not record whether a norm or its activation comes first"
        if (
            choose_from(self._context, "norm_order", order, _NORM_ORDERS, reason)
            == "after_activation"
        ):
            return nn.Sequential(activation, module)
        return nn.Sequential(module, activation)

    @cached_property
    def _activations(self) -> list[str]:
        """The names of the activations: one for all hidden layers, or one for each."""
        hints, wiring = self._hints, self._wiring
        if hints.activation:
            return self._context.setting("activation", hints.activation).split(",")
        # PPO with a separate critic or a fixed deviation descends from code that used tanh.
        has_own_critic = wiring.value and not wiring.value.fork and not wiring.spread
        likeliest = hints.likely_activation or ("tanh" if has_own_critic else "relu")
        rare = ("sigmoid", "identity") if hints.may_be_linear else ()
        candidates = list(dict.fromkeys((likeliest, *_ACTIVATIONS, *rare)))
        names = self._context.choose("activation", candidates, "weights do not record it")
        if names.count(",") not in (0, len(wiring.path) - 2):
            hidden = layer_names(wiring.path[:-1])
            raise InvalidInputError(
                f"--set activation takes one name, or one for each of {hidden}."
            )
        return names.split(",")

    @cached_property
    def _shared_prelu(self) -> SavedLayer | None:
        """The PReLU that all layers share, which is a lone one without a number in its name."""
        scales = [layer for layer in self._saved if layer.kind == "scale"]
        is_lone = len(scales) == 1 and scales[0].inputs == 1 and not scales[0].numbers
        return scales[0] if is_lone else None

    def _is_prelu(self, layer: SavedLayer) -> bool:
        return self._scale_kind(layer) == "prelu"

    def _scale_kind(self, layer: SavedLayer) -> str:
        name = layer.name.lower()
        if (
            layer.inputs == 1
            or "relu" in name
            or self._hints.activations.get(layer.name) == "prelu"
        ):
            return "prelu"
        kinds = _SCALE_KINDS[1:] if re.search("norm|ln|rms", name) else _SCALE_KINDS
        reason = f"{layer.name} has one vector and no bias, as all of these do"
        return choose_from(self._context, "vector_layers", None, kinds, reason)

    def _norm(self, norm: SavedLayer, *, images: bool) -> nn.Module:
        weights, epsilon = self._weights.scope(f"{norm.name}."), self._hints.epsilons.get(norm.name)
        scale = weights.get("weight", np.ones(norm.inputs))
        shift = weights.get("bias", np.zeros(norm.inputs))
        if norm.kind == "batch_norm":
            weights.ignore("num_batches_tracked")
            moments = weights["running_mean"], weights["running_var"]
            return layers.batch_norm(
                scale, shift, *moments, epsilon=epsilon or _TORCH_EPSILON, images=images
            )
        if images:
            raise UnknownNetworkError(f"{norm.name} normalises groups of channels of unknown size")
        if norm.kind == "scale" and self._scale_kind(norm) == "rms_norm":
            rms = nn.RMSNorm(norm.inputs, epsilon)
            rms.weight = layers.constant(scale)
            return rms
        return layers.layer_norm(scale, shift, epsilon=epsilon or _TORCH_EPSILON)


def _are_adjacent(layer: SavedLayer, following: SavedLayer) -> bool:
    """Whether nothing lies between two layers of a Sequential."""
    holder, dot, index = layer.name.rpartition(".")
    return index.isdecimal() and following.name == f"{holder}{dot}{int(index) + 1}"
