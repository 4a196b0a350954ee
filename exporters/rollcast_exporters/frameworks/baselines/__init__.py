"""OpenAI baselines. Each algorithm family has its own names, and the oldest files have none."""

from pathlib import Path
from typing import cast

from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.tf_bundle import latest_bundle
from rollcast_exporters.frameworks.baselines import actor_critic, deepq, legacy_list, ppo1
from rollcast_exporters.importer import ImportedPolicy, Importer

_FAMILIES = (deepq, actor_critic, ppo1, legacy_list)
_SUBFOLDER = "checkpoints"


def _detect(checkpoint: Checkpoint) -> bool:
    return any(family.detect(checkpoint) for family in _FAMILIES)


def _read(context: ExportContext) -> ImportedPolicy:
    family = next(family for family in _FAMILIES if family.detect(context.checkpoint))
    return cast(ImportedPolicy, family.read(context))


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    """The latest of its TensorFlow bundles, or of the files that it names by their update."""
    numbered = (file for file in checkpoints if file.name.isdecimal())
    if latest := latest_bundle(folder) or max(
        numbered, key=lambda file: int(file.name), default=None
    ):
        return latest
    # Other frameworks use this subfolder too, beside a zip of the final model.
    has_final_model = any(file.suffix == ".zip" for file in checkpoints)
    return folder / _SUBFOLDER if (folder / _SUBFOLDER).is_dir() and not has_final_model else None


IMPORTER = Importer(
    "baselines", _detect, _read, _claim_folder, checkpoint_files=(r"\d+",), subfolders=(_SUBFOLDER,)
)
