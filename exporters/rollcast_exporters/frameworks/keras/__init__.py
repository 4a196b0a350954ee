"""Keras's whole models and weights, in `.h5`, `.weights.h5` and `.keras` files."""

import json

from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.hdf5_file import Group
from rollcast_exporters.frameworks.keras.config import is_model
from rollcast_exporters.frameworks.keras.model import read_model
from rollcast_exporters.frameworks.keras.saved import TRAINING_STATE
from rollcast_exporters.frameworks.keras.weights_only import read_weights
from rollcast_exporters.importer import ImportedPolicy, Importer


def _detect(checkpoint: Checkpoint) -> bool:
    root = checkpoint.content
    return isinstance(root, Group) and (
        bool({"model_config", "layer_names"} & root.attributes.keys()) or "vars" in root
    )


def _read(context: ExportContext) -> ImportedPolicy:
    root: Group = context.checkpoint.content
    context.weights.ignore(TRAINING_STATE)
    config = json.loads(root.attributes.get("model_config", "null"))
    return read_model(context, root, config) if is_model(config) else read_weights(context, root)


IMPORTER = Importer("keras", _detect, _read)
