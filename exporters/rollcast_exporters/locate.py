"""Finding the checkpoint that a user means by a path or a Hugging Face address."""

import re
from pathlib import Path

from rollcast.errors import InvalidInputError, NotFoundError, UnavailableError, format_error
from rollcast_client.files import read_file

INDEX = ".index"
"""A TensorFlow bundle goes by the path of this one of its files."""

_SUFFIXES = (".zip", ".pt", ".pth", ".pkl", ".npz", ".npy", ".model", ".cleanrl_model", ".onnx")
_SIDE_FILES = re.compile(
    r".*(vec_?normalize|obs_rms|ret_rms|replay_buffer).*\.pkl|evaluations\.npz"
    r"|train_eval_metrics\.zip|.*\.(ya?ml|json|txt|csv|md|stats)"
)
# A path has already lost one of the two slashes.
_ADDRESS = re.compile(r"hf:/+(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/?(?P<file>.*)")
_IGNORED_FILES = ["*.mp4", "*.gif", "*.png", "*tfevents*", "*replay_buffer*", "*metrics.zip"]
_RUN_SUBFOLDERS = ("checkpoints", "policy_checkpoints")


def locate(path: Path) -> Path:
    if path.is_dir():
        return _in_folder(path)
    if path.name == "checkpoint" and (latest := _latest_bundle(path.parent)):
        return latest
    if part := re.fullmatch(r"(.+)\.(data-\d+-of-\d+|meta)", path.name):
        return path.with_name(part[1] + INDEX)
    # Savers that are given a name add their own suffix.
    with_suffix = (path.with_name(path.name + suffix) for suffix in ("", INDEX, ".zip", ".pkl"))
    return next((candidate for candidate in with_suffix if candidate.is_file()), path)


def checkpoints_in(folder: Path) -> list[Path]:
    """Every one that a training run saved, where `locate` wants the one that it ended on."""
    found = [
        file
        for file in sorted(folder.iterdir())
        if file.is_file() and (file.suffix in (*_SUFFIXES, INDEX) or file.name.isdecimal())
        if not (file.name.startswith(".") or _SIDE_FILES.fullmatch(file.name))
    ]
    subfolders = [folder / name for name in _RUN_SUBFOLDERS if (folder / name).is_dir()]
    return found + [file for each in subfolders for file in checkpoints_in(each)]


def _in_folder(folder: Path) -> Path:
    if latest := _latest_bundle(folder):
        return latest
    files = sorted(
        file
        for file in folder.iterdir()
        if file.is_file() and not file.name.startswith(".") and not _SIDE_FILES.fullmatch(file.name)
    )
    if numbered := [file for file in files if file.name.isdecimal()]:
        return max(numbered, key=_step)
    for name in _RUN_SUBFOLDERS:
        if (folder / name).is_dir() and not any(file.suffix == ".zip" for file in files):
            return _in_folder(folder / name)
    likely = [file for file in files if file.suffix in _SUFFIXES]
    # A zoo names its final model like the folder of its settings.
    final = [file for file in likely if file.with_suffix("").is_dir() or file.name == "model.pt"]
    beside = [file for suffix in _SUFFIXES if (file := Path(f"{folder}{suffix}")).is_file()]
    for candidates in (likely, final, files, [] if files else beside):
        if len(candidates) == 1:
            return candidates[0]
    if not likely:
        raise InvalidInputError(f"The folder {folder} holds no checkpoint. Name the file itself.")
    names = ", ".join(file.name for file in likely[:5])
    raise InvalidInputError(f"{folder} holds {len(likely)} checkpoints. Name one: {names}.")


def _latest_bundle(folder: Path) -> Path | None:
    if (folder / "checkpoint").is_file():
        text = read_file(folder / "checkpoint")[:4096].decode(errors="replace")
        # Only the name counts: the rest of the path is from the machine that trained it.
        named = re.search(r'^\W?model_checkpoint_path: *"(?:.*[/\\])?([^"]+)"', text, re.M)
        if named and (index := folder / (named[1] + INDEX)).is_file():
            return index
    return max(sorted(folder.glob(f"*{INDEX}")), key=_step, default=None)


def _step(file: Path) -> int:
    return int(["0", *re.findall(r"\d+", file.name)][-1])


def download(checkpoint: str) -> Path:
    """`hf://owner/repo[@revision][/file]` is downloaded, with its side files. A path stays."""
    if not checkpoint.startswith("hf:/"):
        return Path(checkpoint)
    address = _ADDRESS.fullmatch(checkpoint)
    if not address or ".." in address["file"].split("/"):
        raise InvalidInputError("Name a repository as hf://owner/repo, or hf://owner/repo/file.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    repo = address["repo"]
    try:
        folder = snapshot_download(
            repo, revision=address["revision"], ignore_patterns=_IGNORED_FILES
        )
    except (RepositoryNotFoundError, RevisionNotFoundError):
        raise NotFoundError(
            f"The Hub has no such repository or revision of {repo}. A private one needs HF_TOKEN."
        ) from None
    except Exception as error:
        raise UnavailableError(f"Cannot download {repo}: {format_error(error)}") from error
    return Path(folder, address["file"])
