"""The backbones of baselines' `models.py`, and the preprocessing that goes with them."""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from rollcast.envs.backends.retro import RetroBackend
from rollcast.policy.transforms import Normalize
from rollcast_exporters.context import ExportContext
from rollcast_exporters.importer import assumed_activation
from rollcast_exporters.nn import tf_layers as tf
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.env import backend_of, is_on_mujoco
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import (
    ImageInput,
    ObservationSetup,
    TrainingSetup,
    VectorInput,
)
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer


class Body(NamedTuple):
    """A network's layers before its heads, and what they take."""

    module: nn.Module
    takes_images: bool
    inputs: int
    """The image's channels or the vector's width; 0 if there are no layers."""


def read_body(weights: Weights, context: ExportContext) -> Body:
    """Build whichever backbone the weights' names show."""
    if kernels := tf.indexed_layers(weights, "c"):
        module = tf.nature_cnn(weights, "c", "fc1", divisor=_image_divisor(context))
    elif kernels := tf.indexed_layers(weights, "convnet/Conv"):
        module = tf.dqn_convolutions(kernels, same=True, divisor=_image_divisor(context))
    elif kernels := tf.indexed_layers(weights, "layer"):
        module = _impala(kernels, _image_divisor(context))
    elif hidden := tf.indexed_layers(weights, "mlp_fc"):
        module = tf.mlp(hidden, assumed_activation(context, "tanh"), tf.layer_norms(weights))
        return Body(module, False, len(hidden[0][0]))
    else:
        return Body(nn.Flatten(), False, 0)
    return Body(module, True, kernels[0][0].shape[2])


def _image_divisor(context: ExportContext) -> float:
    on_retro = isinstance(backend_of(context, None), RetroBackend)
    reason = "run.py did for retro, and for Atari from August to October 2018"
    return 255**2 if context.assume("divide_twice", on_retro, reason) else 255


def preprocessing_for(
    context: ExportContext,
    network_input: VectorInput | ImageInput,
    statistics: Normalize | None = None,
) -> ObservationSetup:
    """The preprocessing of baselines, which always normalises on MuJoCo and may not save how."""
    if isinstance(network_input, ImageInput):
        return infer_preprocessing(context, TrainingSetup(network_input))
    normalization = Normalization(statistics, used=is_on_mujoco(context) or None)
    return infer_preprocessing(context, TrainingSetup(network_input, normalization=normalization))


def running_filter(weights: Weights) -> Normalize | None:
    """The standardisation that ppo1 and trpo keep inside the network."""
    if "runningsum" not in weights:
        return None
    mean, mean_square = (
        (weights[name] / weights["count"]).astype(np.float32)
        for name in ("runningsum", "runningsumsq")
    )
    return normalizer(mean, np.maximum(mean_square - mean**2, 0.01), epsilon=0, clip=5)


class _Residual(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.ReLU(), first, nn.ReLU(), second)

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.layers(x))


def _impala(layers: list[tf.Pair], divisor: float) -> nn.Sequential:
    convolutions = [tf.conv(*each, same=True) for each in layers[:-1]]
    stages: list[nn.Module] = []
    for start in range(0, len(convolutions), 5):
        entry, a, b, c, d = convolutions[start : start + 5]
        pool = [tf.same_padding(3, 2, fill=-1e30), nn.MaxPool2d(3, 2)]
        stages += [entry, *pool, _Residual(a, b), _Residual(c, d)]
    return nn.Sequential(
        tf.convolutional([*stages, nn.ReLU()], divisor=divisor), tf.mlp(layers[-1:], nn.ReLU)
    )
