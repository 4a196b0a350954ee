"""The policy file: one ONNX model, with its manifest as JSON in the model's metadata."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import onnx
from google.protobuf.message import DecodeError, Message
from pydantic import ValidationError

from rollcast.errors import InvalidInputError, from_validation
from rollcast.policy.manifest import FORMAT_VERSION, Manifest

METADATA_KEY = "rollcast"

_VERSION_DIGITS = 16

Part = TypeVar("Part", bound=Message)


class NotOnnxError(InvalidInputError):
    """The file is not ONNX, so it may be a checkpoint."""


class NoManifestError(InvalidInputError):
    """The file is ONNX, but not yet a policy file."""


class ExternalDataError(InvalidInputError):
    """The file is ONNX with weights in other files, which only an export merges."""


def version_of(data: bytes) -> str:
    """A policy's version: the start of its file's SHA-256."""
    return hashlib.sha256(data).hexdigest()[:_VERSION_DIGITS]


def version_of_file(path: Path) -> str:
    """The same as `version_of`, without holding the file in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_VERSION_DIGITS]


def with_manifest(model: onnx.ModelProto, manifest: Manifest) -> bytes:
    """The bytes of a policy file: the model, with the manifest in its metadata."""
    onnx.helper.set_model_props(model, {METADATA_KEY: manifest.model_dump_json()})
    return bytes(model.SerializeToString(deterministic=True))


def parse_model(data: bytes, label: str) -> onnx.ModelProto:
    """Parse an ONNX model that is whole and reads no other file. `label` names it in errors."""
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise NotOnnxError(
            f"{label} is not an ONNX file, or is truncated. "
            "If it is a checkpoint, run `rollcast export` on it first."
        )
    if external_tensors(model):
        raise ExternalDataError(
            f"{label} keeps weights in other files (ONNX external data). Save it as one file."
        )
    return model


def read_manifest(data: bytes, label: str) -> Manifest:
    """Read and validate the manifest of a policy file."""
    metadata = {entry.key: entry.value for entry in parse_model(data, label).metadata_props}
    if METADATA_KEY not in metadata:
        raise NoManifestError(
            f"{label} is an ONNX file with no Rollcast manifest. Make one with `rollcast export`."
        )
    try:
        document = json.loads(metadata[METADATA_KEY])
        found = document["format_version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InvalidInputError(f"{label} has a damaged manifest. Export it again.") from None
    if isinstance(found, int) and found > FORMAT_VERSION:
        raise InvalidInputError(
            f"{label} has policy format {found}, and this Rollcast reads up to {FORMAT_VERSION}. "
            "Upgrade Rollcast."
        )
    try:
        return Manifest.model_validate(document)
    except ValidationError as error:
        raise from_validation(error, f"{label} has a bad manifest") from None


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """The tensors whose values are in other files, in subgraphs and functions too."""
    return [
        each for each in _find_all(onnx.TensorProto, model) if each.data_location == each.EXTERNAL
    ]


def operators_in(model: onnx.ModelProto) -> set[str]:
    """The operators that a model uses, in subgraphs and functions too."""
    return {node.op_type for node in _find_all(onnx.NodeProto, model)}


def _find_all(kind: type[Part], message: Message) -> Iterator[Part]:
    """Yield each part of this kind, in initialisers, attributes, subgraphs and functions too."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto):  # Listing its fields would copy its weights.
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _find_all(kind, child)
