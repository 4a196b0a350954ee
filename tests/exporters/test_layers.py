"""Layers made from saved arrays give what torch's own layers gave."""

import pytest
import torch
from torch import nn

from rollcast.errors import InvalidInputError
from rollcast_exporters.nn import layers


@pytest.mark.parametrize(
    ("name", "table", "slope"),
    [
        ("leaky_relu", layers.TORCH_ACTIVATIONS, 0.01),
        ("leaky_relu", layers.ACTIVATIONS, 0.2),
        ("leaky_relu:0.1", layers.ACTIVATIONS, 0.1),
    ],
)
def test_leaky_relu_has_the_slope_of_its_framework_or_its_name(name, table, slope):
    assert layers.activation_named(name, table)()(torch.tensor(-1.0)) == pytest.approx(-slope)


@pytest.mark.parametrize("name", ["rleu", "relu:0.1", "leaky_relu:", "leaky_relu:nan"])
def test_an_unknown_activation_is_refused(name):
    with pytest.raises(InvalidInputError, match="There is no activation"):
        layers.activation_named(name)


@pytest.mark.parametrize(
    ("original", "build"),
    [
        (nn.Linear(3, 2, bias=False), layers.linear),
        (nn.LayerNorm(3), layers.layer_norm),
        (nn.PReLU(3), layers.prelu),
        (nn.BatchNorm1d(3), lambda *a: layers.batch_norm(*a[:4], epsilon=1e-5, images=False)),
    ],
)
def test_a_layer_from_arrays_matches_the_original(original, build):
    torch.manual_seed(0)
    saved = [t.uniform_(0.5, 2) for t in original.state_dict().values() if t.is_floating_point()]
    x = torch.randn(4, 3)
    torch.testing.assert_close(build(*(t.numpy() for t in saved))(x), original.eval()(x))
