"""The policies that a command is given: policy files, or checkpoints to export on the way."""

import json
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollcast.cli.terminal import progress_bar
from rollcast.errors import InvalidInputError, MissingPackageError
from rollcast.settings import AllowList
from rollcast.utils.tempdir import temp_dir

if TYPE_CHECKING:
    from rollcast.policy.policy import Policy

SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", envvar="ROLLCAST_SET", metavar="KEY=VALUE", help="Change an export's assumption."
    ),
]

_MAX_SETTINGS_BYTES = 1 << 26


@contextmanager
def export_extra(needed_by: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingPackageError.for_extra(needed_by, "export") from error


def parse_settings(texts: Sequence[str] | None) -> dict[str, str]:
    settings = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise InvalidInputError(f"--set takes KEY=VALUE, not {text!r}.")
        settings[key.strip().replace("-", "_")] = value.strip()
    return settings


def load_policy(
    path: Path, env: str | None, settings: dict[str, str], allow_list: AllowList
) -> "Policy":
    from rollcast.policy.file import NoManifestError, NotOnnxError
    from rollcast.policy.policy import Policy

    is_checkpoint = (
        (NoManifestError,) if path.suffix == ".onnx" else (NoManifestError, NotOnnxError)
    )
    if path.is_file() or path.suffix == ".onnx":
        with suppress(*is_checkpoint):
            return Policy.load(path)
    with progress_bar() as show, temp_dir() as folder:
        show("Loading torch")
        with export_extra(f"{path} is not a policy file, and exporting it"):
            from rollcast_exporters import export_checkpoint

        manifest = export_checkpoint(
            path,
            folder / "policy.onnx",
            env=env,
            settings=settings,
            allow_modules=allow_list.allow_module,
            allow_folders=allow_list.allow_folder,
            on_stage=lambda stage: show(f"{path.name}: {stage}"),
        )
        for each in manifest.provenance.assumed:
            print(f"{path.name}: assumed {each.key}={each.value} ({each.reason})", file=sys.stderr)
        return Policy.load(folder / "policy.onnx")


def with_folders_opened(paths: Sequence[Path]) -> list[Path]:
    """A folder of several checkpoints stands for them all, in the order of training."""
    opened = []
    for path in paths:
        inside = _inside(path) if path.is_dir() else []
        opened += sorted(inside, key=lambda file: training_step(file) or 0) or [path]
    return opened


def training_step(path: Path) -> int | None:
    """As Stable-Baselines3 records it, or else the last number in the name that is no version."""
    with (
        suppress(OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError),
        zipfile.ZipFile(path) as archive,
        archive.open("data") as settings,
    ):
        return int(json.loads(settings.read(_MAX_SETTINGS_BYTES))["num_timesteps"])
    numbers = re.findall(r"(?<![v\d])\d+", path.name)
    return int(numbers[-1]) if numbers else None


def _inside(folder: Path) -> list[Path]:
    if policy_files := sorted(folder.glob("*.onnx")):
        return policy_files
    with export_extra(f"{folder} holds no policy file, and exporting"):
        from rollcast_exporters import checkpoints_in
    return checkpoints_in(folder)
