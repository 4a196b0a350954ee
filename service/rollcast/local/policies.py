"""Finding, exporting and loading the policies that a caller names by path."""

import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

from rollcast.errors import MissingPackageError
from rollcast.local.options import AnyPath, Callbacks
from rollcast.policy.file import ExternalDataError, NoManifestError, NotOnnxError
from rollcast.policy.policy import Policy
from rollcast.settings import DEFAULT_CHECKPOINT_BYTES, AllowList

_MAX_SB3_DATA_BYTES = 1 << 26


def export(
    checkpoint: AnyPath,
    output: AnyPath,
    *,
    allow_list: AllowList = AllowList(),
    max_checkpoint_bytes: int = DEFAULT_CHECKPOINT_BYTES,
    callbacks: Callbacks = Callbacks(),
    **options: Any,
) -> Policy:
    """Export a checkpoint to the policy file `output`, and return that policy.

    `options` are `env`, `framework`, `module`, `settings` and `allow_torchscript`, as in
    `export_checkpoint`.
    """
    callbacks.on_stage("Loading torch")
    with needs_export_extra(f"Exporting {checkpoint} to a policy file"):
        from rollcast_exporters import export_checkpoint

    export_checkpoint(
        checkpoint,
        output,
        allow_modules=allow_list.allow_module,
        allow_folders=allow_list.allow_folder,
        max_bytes=max_checkpoint_bytes,
        on_stage=callbacks.on_stage,
        **options,
    )
    return Policy.load(output)


def load_policy(
    path: Path,
    folder: Path,
    env: str | None,
    settings: Mapping[str, object] | None,
    allow_list: AllowList,
    callbacks: Callbacks,
    **options: Any,
) -> tuple[Policy, Path]:
    """Load a policy file, or export anything else into `folder`, with `export`'s `options`.

    Return the policy and its file.
    """
    if policy := _policy_file(path):
        for option in filter(options.get, ("framework", "module")):
            callbacks.on_notice(f"{path.name} is a policy file, so --{option} does not apply to it")
        return policy, path
    stages = Callbacks(on_stage=lambda stage: callbacks.on_stage(f"{path.name}: {stage}"))
    file = folder / f"{token_hex(8)}.onnx"
    policy = export(
        path, file, env=env, settings=settings, allow_list=allow_list, callbacks=stages, **options
    )
    for each in policy.manifest.provenance.assumed:
        callbacks.on_notice(f"{path.name}: assumed {each.key}={each.value} ({each.reason})")
    for note in policy.manifest.provenance.notes:
        callbacks.on_notice(f"{path.name}: {note}")
    if warning := policy.manifest.warning:
        callbacks.on_notice(f"{path.name}: warning: {warning}")
    return policy, file


def policy_names(files: Sequence[Path]) -> list[str]:
    """Name each file by its stem or, if stems clash, by the part of its path that differs."""
    if len({file.stem for file in files}) == len(set(files)):
        return [file.stem for file in files]
    shared = os.path.commonpath([file.absolute().parent for file in files])
    return [str(file.absolute().relative_to(shared)).removesuffix(".onnx") for file in files]


def expand_directories(paths: Sequence[Path]) -> list[Path]:
    """Replace each folder with its policy files or checkpoints, in the order of training."""
    expanded = []
    for path in paths:
        files = _policies_in(path) if path.is_dir() else []
        expanded += sorted(files, key=lambda file: training_step(file) or 0) or [path]
    return expanded


def training_step(path: Path) -> int | None:
    """Return the step that Stable-Baselines3 recorded, or else the last number in the name.

    A version, as in CartPole-v1, does not count as a number.
    """
    with (
        suppress(OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError),
        zipfile.ZipFile(path) as archive,
        archive.open("data") as data,
    ):
        return int(json.loads(data.read(_MAX_SB3_DATA_BYTES))["num_timesteps"])
    numbers = re.findall(r"(?<![v\d])\d+", path.name)
    return int(numbers[-1]) if numbers else None


@contextmanager
def needs_export_extra(needed_by: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says how to install the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingPackageError.for_extra(needed_by, "export") from error


def _policy_file(path: Path) -> Policy | None:
    if path.suffix == ".onnx":  # Another tool's model is exported, but a damaged one is an error.
        with suppress(ExternalDataError, NoManifestError):
            return Policy.load(path)
    elif path.is_file():
        with suppress(ExternalDataError, NoManifestError, NotOnnxError):
            return Policy.load(path)
    return None


def _policies_in(folder: Path) -> list[Path]:
    if policy_files := sorted(folder.glob("*.onnx")):
        return policy_files
    with needs_export_extra(f"{folder} holds no policy file, and exporting"):
        from rollcast_exporters import checkpoints_in
    return checkpoints_in(folder)
