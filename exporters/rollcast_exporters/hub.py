"""Checkpoints on the Hugging Face Hub."""

import re
from pathlib import Path

from rollcast.errors import InvalidInputError, NotFoundError, UnavailableError, format_error

# A path has already lost one of the two slashes.
_ADDRESS = re.compile(r"hf:/+(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/?(?P<file>.*)")
_NEVER_NEEDED = ["*.mp4", "*.gif", "*.png", "*tfevents*", "*replay_buffer*", "*metrics.zip"]


def fetched(checkpoint: str) -> Path:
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
            repo, revision=address["revision"], ignore_patterns=_NEVER_NEEDED
        )
    except (RepositoryNotFoundError, RevisionNotFoundError):
        raise NotFoundError(
            f"The Hub has no such repository or revision of {repo}. A private one needs HF_TOKEN."
        ) from None
    except Exception as error:
        raise UnavailableError(f"Cannot download {repo}: {format_error(error)}") from error
    return Path(folder, address["file"])
