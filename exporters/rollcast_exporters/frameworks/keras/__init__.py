"""Keras's whole models and weights, in `.h5`, `.weights.h5` and `.keras` files."""

import json

from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.hdf5_file import Group
from rollcast_exporters.frameworks.keras.config import is_model
from rollcast_exporters.frameworks.keras.model import read_model
from rollcast_exporters.frameworks.keras.saved import TRAINING_STATE
from rollcast_exporters.importer import ImportedPolicy, Importer


def _detect(checkpoint: Checkpoint) -> bool:
    root = checkpoint.content
    return isinstance(root, Group) and is_model(
        json.loads(root.attributes.get("model_config", "0"))
    )


def _read(context: ExportContext) -> ImportedPolicy:
    root: Group = context.checkpoint.content
    context.weights.ignore(TRAINING_STATE)
    return read_model(context, root, json.loads(root.attributes["model_config"]))


IMPORTER = Importer("keras", _detect, _read)
