"""What a file records about its network, beyond the weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from torch import nn

from rollcast_exporters.preprocessing.statistics import Normalization


@dataclass(frozen=True, kw_only=True)
class NetworkHints:
    """What a file records about its network. The rest is inferred, assumed or chosen by play."""

    activation: str | None = None
    """The activation of every hidden layer which `activations` does not name."""
    activations: Mapping[str, str] = field(default_factory=dict)
    """Activations by the name of the layer or norm that each follows; "identity" for none.

    After the last layer, "softmax" says that it gives logits and "tanh" that it is squashed.
    """
    likely_activation: str | None = None
    """The first candidate to play, where the activation is not known."""
    may_be_linear: bool = False
    """Whether having no activation at all is a candidate."""
    action_scale: str | None = None
    """A number, or "bounds"."""
    value_units: Sequence[nn.Module] = ()
    """The layers that turn the critic's output into the units of returns."""
    normalization: Normalization | None = None
    """With None, statistics are looked for among the weights and beside the file."""
    channels_last: bool = False
    """Whether the last convolution is flattened as height, width, channel, as in Keras and Flax."""
    strides: Mapping[str, int] = field(default_factory=dict)
    paddings: Mapping[str, int | Literal["same"]] = field(default_factory=dict)
    """The padding of the convolutions in `strides`, where it is not 0. "same" is TensorFlow's."""
    epsilons: Mapping[str, float] = field(default_factory=dict)
    """The norms' epsilons, where they are not torch's default."""
