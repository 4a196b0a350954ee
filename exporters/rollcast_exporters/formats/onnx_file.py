"""ONNX files that keep their weights in other files, as torch writes them by default."""

from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError

from rollcast.errors import InvalidInputError, LimitError
from rollcast.policy.file import external_tensors
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.formats.errors import parsing


def merge_external_data(data: bytes, path: Path, size_limit: SizeLimit) -> bytes:
    """The model at `path` as one file. Bytes that name no other file are returned as they are."""
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        return data
    if not (tensors := external_tensors(model)):
        return data
    total = len(data)
    for tensor in tensors:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = _file_beside(path, entries.get("location", ""))
        with parsing(str(file), "file of ONNX weights"), file.open("rb") as opened:
            size, offset = file.stat().st_size, int(entries.get("offset", 0))
            length = int(entries.get("length", size - offset))
            if min(offset, length) < 0 or offset + length > size:
                raise EOFError(f"{tensor.name} lies outside its {size:,} bytes")
            size_limit.spend(length, str(path))
            if (total := total + length) > onnx.checker.MAXIMUM_PROTOBUF:
                raise LimitError(f"{path} has more weights than one ONNX file can hold (2 GB).")
            opened.seek(offset)
            tensor.raw_data = opened.read(length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return bytes(model.SerializeToString(deterministic=True))


def _file_beside(model: Path, location: str) -> Path:
    """The file that a model names, which must lie in the model's own folder."""
    name = location.removeprefix("./")
    if name in ("", ".", "..") or "\0" in name or PureWindowsPath(name).name != name:
        raise InvalidInputError(
            f"{model} keeps weights in {location!r}, but only files beside it are read."
        )
    file = model.with_name(name)
    if not file.is_file():
        raise InvalidInputError(f"{model} keeps its weights in {name}, which is not beside it.")
    folder, target = model.parent.resolve(), file.resolve()
    if target.parent not in (folder, model.resolve().parent) and not _is_hub_blob(target, folder):
        raise InvalidInputError(f"{file} is a link to another folder. Copy it beside {model}.")
    return file


def _is_hub_blob(target: Path, folder: Path) -> bool:
    """Whether a link leads to the blobs of the Hub's cache, as every file there does."""
    return any(
        target.is_relative_to(owner / "blobs")
        for repository in folder.parents
        if repository.name.startswith("models--")
        for owner in (repository, repository.parent)
    )
