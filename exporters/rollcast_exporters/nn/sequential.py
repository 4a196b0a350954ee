"""Reading a saved `nn.Sequential` of linear layers and norms."""

import re

from torch import nn

from rollcast.errors import InvalidInputError
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.layers import Activation
from rollcast_exporters.nn.weights import Weights


def read_norm(weights: Weights, layer: str) -> nn.Module:
    """The batch norm or layer norm that was saved under a name."""
    scale, shift = layers.weight_and_bias(weights, layer)
    if f"{layer}.running_mean" not in weights:
        return layers.layer_norm(scale, shift)
    weights.ignore(re.escape(f"{layer}.num_batches_tracked"))
    moments = (weights[f"{layer}.running_{name}"] for name in ("mean", "var"))
    return layers.batch_norm(scale, shift, *moments, epsilon=1e-5, images=False)


def read_sequential(
    weights: Weights, prefix: str, activation: Activation, *, activated: bool = False
) -> nn.Sequential:
    """A saved `nn.Sequential` of linear layers and norms, with an activation in each gap.

    If it is `activated`, its last linear layer has an activation too.
    """
    pattern = re.compile(rf"{re.escape(prefix)}\.(\d+)\.weight")
    indices = sorted(int(match[1]) for name in weights if (match := pattern.fullmatch(name)))
    parts, previous, is_pending = nn.Sequential(), -1, False
    for index in indices:
        if index > previous + 1 and is_pending:
            parts.append(activation())
            is_pending = False
        layer, previous = f"{prefix}.{index}", index
        if (rank := len(weights.shape(f"{layer}.weight"))) == 2:
            parts.append(layers.read_linear(weights, layer))
            is_pending = True
        elif rank == 1 and f"{layer}.bias" in weights:
            parts.append(read_norm(weights, layer))
        else:
            raise InvalidInputError(
                f"The layer {layer} is neither linear nor a norm. "
                "Write the network in torch and give --module."
            )
    return parts.append(activation()) if activated and is_pending else parts
