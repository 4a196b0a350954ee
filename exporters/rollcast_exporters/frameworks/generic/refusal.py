"""The refusal of a network: what the file looks like, and a module to start from."""

from itertools import pairwise

from rollcast.errors import InvalidInputError
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic.saved_layers import common_scope, words
from rollcast_exporters.nn.weights import Weights

_MAX_LISTED = 40
_WORDS_BY_KIND = {
    "a recurrent network": {"lstm", "gru", "rnn", "hh"},
    "a network with attention": {"attn", "attention", "transformer"},
    "a residual network": {"res", "resblock", "resblocks", "residual", "downsample"},
    "a network with embeddings": {"embed", "embedding", "embeddings"},
}
_SKELETON = """\
import torch
from torch.nn import functional as F


class Network(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.weights = dict(weights)

    def layer(self, name, function, x, **options):
        def saved(end):
            found = [key for key in self.weights if f".{{key}}".endswith(f".{{name}}.{{end}}")]
            return self.weights[found[0]].float() if found else None

        return function(x, saved("weight"), saved("bias"), **options)

    def forward(self, observation):
        x = observation.float()
{body}
        return x
"""


def unknown_network_error(
    context: ExportContext, weights: Weights, reason: str
) -> InvalidInputError:
    """The error for a network that cannot be read from its names and shapes."""
    found = {word for name in weights for word in words(name)}
    has_kernels = any(len(weights.shape(name)) == 4 for name in weights)
    plain = "a convolutional network" if has_kernels else "a network"
    kind = next((kind for kind, signs in _WORDS_BY_KIND.items() if signs & found), plain)
    names = [name for name in weights if not name.endswith(".bias")]
    lines = [
        f"  {name.removesuffix('.weight')} {list(weights.shape(name))}"
        for name in names[:_MAX_LISTED]
    ]
    if len(names) > _MAX_LISTED:
        lines.append(f"  and {len(names) - _MAX_LISTED} more")
    listing = "\n".join(lines)
    return InvalidInputError(
        f"{context.checkpoint} looks like {kind} in a {context.checkpoint.container}, and "
        f"Rollcast cannot rebuild it: {reason}. It holds:\n{listing}\n"
        "Save this as network.py, make `forward` do what yours does, and give "
        f"--module network:Network.\n\n{_skeleton(weights)}"
    )


def critic_error(context: ExportContext, width: int) -> InvalidInputError:
    """The error for a file that holds only a critic. It points at the actors beside it."""
    path = context.checkpoint.path
    actors = [
        each.name
        for each in sorted(path.parent.iterdir())
        if each.suffix == path.suffix and each.name != path.name
        if {"actor", "policy", "pi"} & (found := set(words(each.name)))
        if not {"critic", "target", "optimizer"} & found
    ]
    advice = f"the actor beside it: {', '.join(actors[:5])}" if actors else "the actor's file"
    return InvalidInputError(
        f"{context.checkpoint} looks like a critic: it takes {width} numbers and gives one value, "
        f"so it chooses no action. Export {advice}."
    )


def _skeleton(weights: Weights) -> str:
    """A module that calls each layer in saved order, with those that do not fit commented out."""
    shapes = {
        name.removesuffix(".weight"): weights.shape(name)
        for name in weights
        if name.endswith(".weight") and len(weights.shape(name)) in (2, 4)
    }
    scope, used = common_scope(list(shapes)), list(shapes)[:1]
    for name, shape in list(shapes.items())[1:_MAX_LISTED]:
        last = shapes[used[-1]]
        if shape[1] == last[0] or (len(last) == 4 and len(shape) == 2):
            used.append(name)
    following = dict(pairwise(used))
    lines = []
    for name, shape in list(shapes.items())[:_MAX_LISTED]:
        call = f"self.layer({name.removeprefix(scope)!r}, "
        call += "F.conv2d, x, stride=1)" if len(shape) == 4 else "F.linear, x.flatten(1))"
        line = f"x = torch.relu({call})" if name in following else f"x = {call}"
        lines.append(f"{'' if name in used else '# '}{line}  # {shape[1]} to {shape[0]}")
    return _SKELETON.format(body="\n".join(f"        {line}" for line in lines))
