"""The layers in a state dict: what kind each is, and what its name says that it is for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

from rollcast.errors import InvalidInputError
from rollcast_exporters.nn.weights import Weights

Kind = Literal["linear", "conv", "batch_norm", "layer_norm", "scale"]
"""A `scale` is one vector with no bias: a PReLU's slopes, or a norm without a shift."""
Role = Literal["shared", "actor", "advantage", "mean", "std", "beta", "critic", "q"]
POLICY_ROLES = ("actor", "advantage", "mean")

# The first that matches a word counts.
_ROLE_WORDS: dict[Role, str] = {
    "advantage": r"\w*adv\w*",
    "std": r"\w*(std|sigma)\w*|(log)?(var|sig)|variance|scale",
    "beta": r"beta",
    "q": r"q|qf|qs|qnet\w*|qval\w*|qfunc\w*",
    "critic": r"\w*(critic|value)\w*|v|vf|val|vals|vnet|fcv|cri|crit|baseline",
    "mean": r"\w*mean\w*|mu|mus|loc|alpha",
    "actor": r"\w*((?<!extr)(?<!f)actor|policy|logit)\w*|actions?|pi|pol|a|fca|probs?",
}
_NOISY_MEAN = re.compile(r"(?:(?:mu|u|mean)_(w|b)[a-z]*|(w|b)[a-z]*_(?:mu|mean))$", re.IGNORECASE)
_NOISE = r"\w*(sig|eps|noise|std)\w*|s_[wb]"


class UnknownNetworkError(InvalidInputError):
    """The layers form no network that the importer knows. The message is the reason alone."""


@dataclass(frozen=True)
class SavedLayer:
    """A layer's name and sizes. A convolution's sizes are its channels."""

    name: str
    kind: Kind
    inputs: int
    outputs: int
    role: Role = "shared"

    @property
    def is_matrix(self) -> bool:
        """Whether it is a linear layer or a convolution, and not a norm or an activation."""
        return self.kind in ("linear", "conv")

    @property
    def family(self) -> str:
        """The name without its numbers, which `fc1` and `fc2` share."""
        return re.sub(r"[_.]?\d+", "", self.name)

    @property
    def numbers(self) -> tuple[int, ...]:
        """The numbers in the name."""
        return tuple(int(number) for number in re.findall(r"\d+", self.name))

    def feeds(self, following: "SavedLayer") -> bool:
        """Whether its output has the size that another layer takes."""
        if self.kind == following.kind:
            return self.outputs == following.inputs
        return self.kind == "conv" and following.inputs % self.outputs == 0


def words(name: str) -> list[str]:
    """The words of a name in lower case, without numbers."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def layer_names(layers: Iterable[SavedLayer], separator: str = ", ") -> str:
    """The layers' names, joined into one string."""
    return separator.join(layer.name for layer in layers)


def first_layers(matrices: Sequence[SavedLayer]) -> list[SavedLayer]:
    """The layers that no other feeds. Some formats sort by name, so these need not come first."""
    found = [each for each in matrices if not any(other.feeds(each) for other in matrices)]
    return found or list(matrices[:1])


def common_scope(names: Sequence[str]) -> str:
    """The dotted prefix that all the names have, with its last dot."""
    columns = zip(*(name.split(".")[:-1] for name in names), strict=False)
    return "".join(f"{same[0]}." for same in takewhile(lambda each: len(set(each)) == 1, columns))


def role_of(name: str) -> Role:
    """The role that a layer's dotted name suggests. Everything inside a critic is the critic's."""
    roles = [role for part in name.split(".") if (role := _role_of_part(part)) != "shared"]
    innermost: Role = roles[-1] if roles else "shared"
    return next((role for role in roles if role in ("critic", "q")), innermost)


def _role_of_part(part: str) -> Role:
    found = words(part)
    roles = [
        role
        for role, pattern in _ROLE_WORDS.items()
        if any(re.fullmatch(pattern, word) for word in found)
    ]
    if roles[:1] == ["critic"] and "actor" in roles:
        return "advantage" if "action" in found else "shared"  # action_value, or actor_critic
    return roles[0] if roles else "shared"


def without_noise(weights: Weights) -> Weights:
    """A view in which noisy layers are plain ones with their mean weights, as in evaluation."""

    def rename(name: str) -> str:
        layer, dot, last = name.rpartition(".")
        if match := _NOISY_MEAN.match(last):
            return layer + dot + ("weight" if (match[1] or match[2]) in "wW" else "bias")
        return name

    plain = weights.renamed(rename)
    noise = [
        name
        for name in plain
        for layer, _, last in [name.rpartition(".")]
        if f"{layer}.weight" in plain and re.fullmatch(_NOISE, last)
    ]
    return plain.without(noise)


def tensors_of(weights: Weights, layers: Iterable[SavedLayer]) -> list[str]:
    """The names of the layers' tensors."""
    owners = {layer.name for layer in layers}
    return [name for name in weights if name.rpartition(".")[0] in owners]


def find_layers(weights: Weights) -> list[SavedLayer]:
    """The layers that the tensors belong to, in saved order."""
    names = dict.fromkeys(name.rpartition(".")[0] for name in weights)
    layers = [layer for name in names if (layer := _layer(weights, name))]
    scope = common_scope([layer.name for layer in layers if layer.is_matrix])
    layers = [replace(layer, role=role_of(layer.name.removeprefix(scope))) for layer in layers]
    if any(layer.role in POLICY_ROLES for layer in layers):
        return layers
    # With no actor, "q" or "value" layers that give many numbers are the Q-network itself.
    critics = {layer.role for layer in layers if layer.is_matrix and layer.outputs == 1}
    unused = {"critic", "q"} - critics
    return [replace(each, role="shared") if each.role in unused else each for each in layers]


def _layer(weights: Weights, name: str) -> SavedLayer | None:
    has_weight = f"{name}.weight" in weights
    if f"{name}.running_var" in weights and (
        has_weight or f"{name}.num_batches_tracked" in weights
    ):
        width = weights.shape(f"{name}.running_var")[0]
        return SavedLayer(name, "batch_norm", width, width)
    match weights.shape(f"{name}.weight") if has_weight else ():
        case shape if 0 in shape:
            return None
        case (outputs, inputs):
            return SavedLayer(name, "linear", inputs, outputs)
        case (outputs, inputs, _, _):
            return SavedLayer(name, "conv", inputs, outputs)
        case (width,):
            kind: Kind = "layer_norm" if f"{name}.bias" in weights else "scale"
            return SavedLayer(name, kind, width, width)
    return None
