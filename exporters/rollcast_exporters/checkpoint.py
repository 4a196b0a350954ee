"""Finding the checkpoint that a user means, and opening it by what its bytes say it is."""

import hashlib
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollcast.errors import InvalidInputError
from rollcast.files import read_file
from rollcast_exporters.containers.archive import ZIP_MAGIC, Archive, Budget
from rollcast_exporters.containers.torch_file import (
    is_torch_archive,
    is_torch_stream,
    read_torch,
    read_torch_archive,
)
from rollcast_exporters.containers.unpickle import unpickle

_CHECKPOINT_SUFFIXES = (".zip", ".pt", ".pth")
_POINTER_MAGIC = b"version https://git-lfs"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    sha256: str
    container: str
    content: Any
    """Arrays, plain data and stand-ins; an `Archive` for a zip of no known kind."""
    budget: Budget

    def __str__(self) -> str:
        return str(self.path)


def open_checkpoint(path: Path, max_bytes: int) -> Checkpoint:
    path = _locate(path)
    budget = Budget(max_bytes)
    data = read_file(path)
    container, content = _decode(data, str(path), budget)
    return Checkpoint(path, hashlib.sha256(data).hexdigest(), container, content, budget)


def _decode(data: bytes, label: str, budget: Budget) -> tuple[str, Any]:
    if data.startswith(ZIP_MAGIC):
        archive = Archive(data, label, budget)
        if is_torch_archive(archive):
            return "torch file", read_torch_archive(archive, budget)
        return "zip archive", archive
    if is_torch_stream(data):
        return "torch file", read_torch(data, label, budget)
    if data.startswith(pickle.PROTO) or re.match(rb"c[\w.]+\n[\w.]+\n|\([dl]p\d", data):
        return "pickle", unpickle(data, label)
    if not data:
        raise InvalidInputError(f"{label} is empty.")
    if data.startswith(_POINTER_MAGIC):
        raise InvalidInputError(f"{label} is only a Git LFS pointer. Fetch it with `git lfs pull`.")
    return "file of no known kind", None


def _locate(path: Path) -> Path:
    if not path.is_dir():
        zipped = path.with_name(path.name + ".zip")  # `model.save("name")` adds the suffix.
        return zipped if zipped.is_file() and not path.exists() else path
    found = sorted(file for file in path.iterdir() if file.suffix in _CHECKPOINT_SUFFIXES)
    if not found and (beside := path.with_name(path.name + ".zip")).is_file():
        return beside
    # An RL Zoo run names its final model like the folder that holds its settings.
    final = [file for file in found if file.with_suffix("").is_dir()]
    for candidates in (found, final):
        if len(candidates) == 1:
            return candidates[0]
    if not found:
        raise InvalidInputError(f"The folder {path} holds no checkpoint. Name the file itself.")
    names = ", ".join(file.name for file in found[:5])
    raise InvalidInputError(f"The folder {path} holds {len(found)} checkpoints. Name one: {names}.")
