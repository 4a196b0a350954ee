"""Stable Baselines 2 and 3, alone or as the RL Zoo lays a run out."""

from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.archive import Archive
from rollcast_exporters.frameworks.stable_baselines import sb2, zoo
from rollcast_exporters.frameworks.stable_baselines.saved import WEIGHTS_FILE, is_unpacked
from rollcast_exporters.importer import ImportedPolicy, Importer


def _detect_sb3(checkpoint: Checkpoint) -> bool:
    if isinstance(content := checkpoint.content, Archive):
        return "data" in content and WEIGHTS_FILE in content
    return isinstance(content, dict) and is_unpacked(checkpoint.path)


def _read_sb3(context: ExportContext) -> ImportedPolicy:
    # Importing the library takes a second, which other frameworks' exports need not wait.
    from rollcast_exporters.frameworks.stable_baselines import sb3

    return sb3.read(context)


SB2 = Importer(
    "stable-baselines", sb2.detect, sb2.read, zoo.claim_folder, side_files=zoo.SIDE_FILES
)
SB3 = Importer(
    "stable-baselines3", _detect_sb3, _read_sb3, zoo.claim_folder, side_files=zoo.SIDE_FILES
)
