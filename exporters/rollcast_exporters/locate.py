"""Finding the checkpoint that a user means by a path or a Hugging Face address."""

import glob
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from rollcast.errors import (
    InvalidInputError,
    NotFoundError,
    RollcastError,
    UnavailableError,
    did_you_mean,
    format_error,
)
from rollcast_exporters.formats.tf_bundle import INDEX, index_of
from rollcast_exporters.frameworks import load_importers
from rollcast_exporters.importer import Importer

_CHECKPOINT_FILES = (
    r".*\.(zip|pt|pth|pkl|npz|npy|onnx|index"
    r"|safetensors|h5|hdf5|keras|msgpack|flax|jit|joblib|pickle)(\.(gz|z|bz2|xz|lzma))?"
)
_SIDE_FILES = r"\..*|.*\.(ya?ml|json|txt|csv|md)"
# A path has already lost one of the two slashes.
_ADDRESS = re.compile(r"hf:/+(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/?(?P<file>.*)")
_IGNORED_FILES = ["*.mp4", "*.gif", "*.png", "*tfevents*", "*replay_buffer*", "*metrics.zip"]
# What follows a checkpoint's name in those of its parts: a saver's suffix, weights or a folder.
_PARTS = r"(\.index|\.zip|\.pkl|[._]data[^/]*|/.*)?"
_SETTINGS_FILES = r".*\.(ya?ml|json|txt)|.*(stats|statistics|norm).*\.(pkl|npz)"
_MAX_SIDE_FILE_BYTES = 1 << 26


def locate(path: Path) -> Path:
    """The file that a path means: itself, a bundle's index, or a run's final checkpoint."""
    return (
        _in_folder(path, load_importers().values())
        if path.is_dir()
        else index_of(path) or _with_suffix(path)
    )


def checkpoints_in(folder: Path) -> list[Path]:
    """Every checkpoint that a training run saved in a folder."""
    importers = load_importers().values()
    _, checkpoints = _list_files(folder, importers)
    names = dict.fromkeys(name for importer in importers for name in importer.subfolders)
    subfolders = (folder / name for name in names if (folder / name).is_dir())
    return checkpoints + [file for each in subfolders for file in checkpoints_in(each)]


def download(checkpoint: str) -> Path:
    """Download `hf://owner/repo[@revision][/file]` with its side files. A local path stays."""
    if not checkpoint.startswith("hf:/"):
        return Path(checkpoint)
    address = _ADDRESS.fullmatch(checkpoint)
    if not address or ".." in address["file"].split("/"):
        raise InvalidInputError("Name a repository as hf://owner/repo, or hf://owner/repo/file.")
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    repo, file = address["repo"], address["file"].rstrip("/")
    try:
        return Path(_fetch(repo, address["revision"], file), file)
    except RollcastError:
        raise
    except (RepositoryNotFoundError, RevisionNotFoundError):
        raise NotFoundError(
            f"The Hub has no such repository or revision of {repo}. A private one needs HF_TOKEN."
        ) from None
    except Exception as error:
        raise UnavailableError(f"Cannot download {repo}: {format_error(error)}") from error


def needed_files(file: str, sizes: Mapping[str, int]) -> list[str]:
    """Of a repository's files, those that make up `file` and those that may be its side files."""
    importers = load_importers().values()
    own = re.escape(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", file)) + _PARTS
    if not (parts := [name for name in sizes if re.fullmatch(own, name)]):
        return []
    side = "|".join([_SETTINGS_FILES, *(name for each in importers for name in each.side_files)])
    known = _checkpoint_pattern(importers)
    paths = list(map(PurePosixPath, sizes))
    side_files = [path for path in paths if re.fullmatch(side, path.name)]
    with_checkpoints = {
        path.parent for path in {*paths} - {*side_files} if re.fullmatch(known, path.name)
    }
    above = PurePosixPath(file).parents
    return parts + [
        str(path)
        for path in side_files
        if sizes[str(path)] <= _MAX_SIDE_FILE_BYTES
        # A neighbouring folder with checkpoints of its own is another run.
        and (
            path.parent in above
            or (path.parent.parent in above and path.parent not in with_checkpoints)
        )
    ]


def _fetch(repo: str, revision: str | None, file: str) -> str:
    """Download what `file` needs, or with none the repository. Returns its folder in the cache."""
    from huggingface_hub import HfApi, RepoFile, snapshot_download

    snapshot = partial(snapshot_download, repo, revision=revision, ignore_patterns=_IGNORED_FILES)
    if not file:
        return str(snapshot())
    try:
        tree = list(HfApi().list_repo_tree(repo, revision=revision, recursive=True))
    except Exception:
        with suppress(Exception):  # Without the Hub, an earlier download still serves.
            cached = str(snapshot(allow_patterns=glob.escape(file), local_files_only=True))
            if locate(Path(cached, file)).exists():
                return cached
        raise
    sizes = {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}
    if not (needed := needed_files(file, sizes)):
        raise NotFoundError(f"{repo} has no file {file}.{did_you_mean(file, sizes)}")
    return str(snapshot(allow_patterns=[glob.escape(name) for name in needed]))


def _checkpoint_pattern(importers: Collection[Importer]) -> str:
    return "|".join(
        [_CHECKPOINT_FILES, *(name for each in importers for name in each.checkpoint_files)]
    )


def _in_folder(folder: Path, importers: Collection[Importer]) -> Path:
    files, checkpoints = _list_files(folder, importers)
    for importer in importers:
        if claimed := importer.claim_folder(folder, checkpoints):
            return _in_folder(claimed, importers) if claimed.is_dir() else claimed
    if len(candidates := checkpoints or files) == 1:
        return candidates[0]
    if not files and (beside := _with_suffix(folder)).is_file():
        return beside
    if not checkpoints:
        raise InvalidInputError(f"The folder {folder} holds no checkpoint. Name the file itself.")
    names = ", ".join(file.name for file in checkpoints[:5])
    raise InvalidInputError(f"{folder} holds {len(checkpoints)} checkpoints. Name one: {names}.")


def _list_files(folder: Path, importers: Collection[Importer]) -> tuple[list[Path], list[Path]]:
    """The files that are not side files, and those of them that are named like checkpoints."""
    side = "|".join([_SIDE_FILES, *(name for each in importers for name in each.side_files)])
    known = _checkpoint_pattern(importers)
    files = [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and not re.fullmatch(side, path.name)
    ]
    return files, [file for file in files if re.fullmatch(known, file.name)]


def _with_suffix(path: Path) -> Path:
    """The path, with the suffix that a saver may have added to it."""
    candidates = (Path(f"{path}{suffix}") for suffix in ("", INDEX, ".zip", ".pkl"))
    return next((candidate for candidate in candidates if candidate.is_file()), path)
