"""Home-made networks and Q-tables, rebuilt from the names and shapes of their arrays."""

from pathlib import Path

from rollcast_exporters.checkpoint import TORCHSCRIPT, Checkpoint
from rollcast_exporters.frameworks.generic.contents import read_checkpoint
from rollcast_exporters.frameworks.generic.hints import NetworkHints
from rollcast_exporters.frameworks.generic.network import pixel_scaling, read_network
from rollcast_exporters.frameworks.generic.saved_tables import find_tables
from rollcast_exporters.importer import Importer

__all__ = ["IMPORTER", "NetworkHints", "pixel_scaling", "read_network"]


def _detect(checkpoint: Checkpoint) -> bool:
    has_numbers = bool(checkpoint.tensors) or any(find_tables(checkpoint.content))
    return has_numbers and checkpoint.container != TORCHSCRIPT


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    """The variables of a TensorFlow SavedModel."""
    variables = folder / "variables" / "variables.index"
    return variables if variables.is_file() else None


IMPORTER = Importer("generic", _detect, read_checkpoint, _claim_folder)
