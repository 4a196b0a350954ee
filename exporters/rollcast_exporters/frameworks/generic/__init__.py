"""Home-made networks, rebuilt from the names and shapes of their weights."""

from rollcast_exporters.checkpoint import TORCHSCRIPT, Checkpoint
from rollcast_exporters.frameworks.generic.contents import read_state_dict
from rollcast_exporters.frameworks.generic.known import Known
from rollcast_exporters.frameworks.generic.network import pixel_scaling, read_network
from rollcast_exporters.importer import Importer

__all__ = ["IMPORTER", "Known", "pixel_scaling", "read_network"]


def _detect(checkpoint: Checkpoint) -> bool:
    has_matrix = any(array.ndim > 1 for array in checkpoint.tensors.values())
    return has_matrix and checkpoint.container != TORCHSCRIPT


IMPORTER = Importer("generic", _detect, read_state_dict)
