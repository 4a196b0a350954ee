"""Keras weights without a config, given torch's names and layouts for the generic importer."""

from rollcast_client.types import Array
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.hdf5_file import Group
from rollcast_exporters.frameworks.generic import NetworkHints, read_network
from rollcast_exporters.frameworks.keras.saved import saved_model
from rollcast_exporters.importer import ImportedPolicy
from rollcast_exporters.nn.layers import outputs_first
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer

_NORM_EPSILON = 1e-3
_MIN_VARIANCE = 1e-14
# A layer's variables by how many axes each has. Any other layer stays unread, and so is refused.
_PARAMETERS = {
    (2,): ("weight",),
    (2, 1): ("weight", "bias"),
    (4,): ("weight",),
    (4, 1): ("weight", "bias"),
    (1,): ("weight",),
    (1, 1): ("weight", "bias"),
    (1, 1, 1, 1): ("weight", "bias", "running_mean", "running_var"),
}
_NORMALIZATION = (1, 1, 0)


def read_weights(context: ExportContext, root: Group) -> ImportedPolicy:
    """The policy in a file that `save_weights` wrote, or in that of a subclassed model."""
    weights, normalization = context.weights, None
    converted: dict[str, Array] = {}
    for layer, names in saved_model(root).layers():
        axes = tuple(len(weights.shape(name)) for name in names)
        if axes == _NORMALIZATION and not converted and not normalization:
            mean, variance, _ = (weights[name] for name in names)
            step = normalizer(mean, variance.clip(_MIN_VARIANCE), epsilon=0, clip=None)
            normalization = Normalization(step, used=True)
        for parameter, name in zip(_PARAMETERS.get(axes, ()), names, strict=False):
            array = outputs_first(weights[name])
            if array.ndim == 4 and root.attributes.get("backend") == "theano":
                array = array[..., ::-1, ::-1]
            converted[f"{layer}.{parameter}"] = array
    # Wiring the other layers around an unknown one would only give a misleading error.
    context.check_all_read()
    layers = (name.rpartition(".")[0] for name in converted)
    hints = NetworkHints(
        likely_activation="relu",
        normalization=normalization,
        channels_last=True,
        epsilons=dict.fromkeys(layers, _NORM_EPSILON),
    )
    return read_network(context, context.track(converted), hints)
