"""Opening a checkpoint by what its bytes say it is."""

import hashlib
import pickle
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rollcast.errors import InvalidInputError
from rollcast.policy.file import NotOnnxError, parse_model
from rollcast_client.files import read_file
from rollcast_client.types import Array
from rollcast_exporters.formats import (
    compressed,
    flax_file,
    hdf5_file,
    numpy_file,
    text_file,
    torch_file,
)
from rollcast_exporters.formats.archive import ZIP_MAGIC, Archive, SizeLimit
from rollcast_exporters.formats.onnx_file import merge_external_data
from rollcast_exporters.formats.safetensors_file import SAFETENSORS_START, read_safetensors
from rollcast_exporters.formats.tf_bundle import INDEX, read_bundle
from rollcast_exporters.formats.unpickle import unpickle
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.tensors import named_tensors

BUNDLE, ZIPPED_BUNDLE = "TensorFlow checkpoint", "zipped TensorFlow checkpoint"
TORCHSCRIPT = "TorchScript file"

_POINTER_MAGIC = b"version https://git-lfs"
_TEXT_PICKLE = re.compile(rb"c[\w.]+\n[\w.]+\n|\([dl]p\d")
_ONNX_START = re.compile(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]")
_STATE_DICT_KEYS = ("model_state", "model_state_dict", "model_weights", "state_dict", "model")


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file, opened into arrays and plain data."""

    path: Path
    sha256: str
    container: str
    content: Any
    """Arrays, plain data and placeholders; an ONNX model; or an `Archive` of no known kind."""
    size_limit: SizeLimit

    @cached_property
    def tensors(self) -> dict[str, Array]:
        """Every array in the file but an optimiser's, by its path with dots between."""
        return named_tensors(self.content, str(self))

    @cached_property
    def state_dict_prefix(self) -> str:
        """The path to the weights, if they come first in a list or are under a usual key."""
        prefix, holder = "", self.content
        if isinstance(holder, list | tuple) and holder:
            prefix, holder = "0.", holder[0]
        keys = (key for key in _STATE_DICT_KEYS if isinstance(holder, dict) and key in holder)
        return next((f"{prefix}{key}." for key in keys), prefix)

    @cached_property
    def state_dict(self) -> Weights:
        """The tensors under `state_dict_prefix`, for `detect`. What is read here does not count."""
        return Weights(self.tensors).scope(self.state_dict_prefix)

    def __str__(self) -> str:
        return str(self.path)


def open_checkpoint(path: Path, max_bytes: int) -> Checkpoint:
    """Read a checkpoint, which may unpack to `max_bytes` at most."""
    data, size_limit = read_file(path), SizeLimit(max_bytes)
    if _ONNX_START.match(data):
        data = merge_external_data(data, path, size_limit)
    if path.suffix == INDEX:  # The index holds a checksum of every tensor, so it stands for all.
        container = BUNDLE
        content = read_bundle(lambda end: read_file(path.with_suffix(end)), str(path), size_limit)
    else:
        container, content = decode(data, str(path), size_limit)
    return Checkpoint(path, hashlib.sha256(data).hexdigest(), container, content, size_limit)


def decode(data: bytes, label: str, size_limit: SizeLimit) -> tuple[str, Any]:
    """Tell a file's format from its bytes. Returns the format's name and the content."""
    # A safetensors file starts with a length, which can look like any other format's signature.
    if not SAFETENSORS_START.match(data) and (method := compressed.compression_of(data)):
        data = compressed.decompress(data, method, label, size_limit)
    if SAFETENSORS_START.match(data):
        return "safetensors file", read_safetensors(data, label)
    if data.startswith(hdf5_file.HDF5_MAGIC):
        return "HDF5 file", hdf5_file.read_hdf5(data, label, size_limit)
    if flax_file.FLAX_START.match(data):
        return "Flax file", flax_file.read_flax(data, label)
    if data.startswith(ZIP_MAGIC):
        return _decode_archive(Archive(data, label, size_limit), size_limit)
    if torch_file.is_torch_stream(data):
        return "torch file", torch_file.read_torch_stream(data, label, size_limit)
    if data.startswith(numpy_file.NPY_MAGIC):
        return "NumPy file", numpy_file.read_npy(data, label)
    if data.startswith(pickle.PROTO) or _TEXT_PICKLE.match(data):
        match content := torch_file.read_pickle(data, label, size_limit):
            case (bytes() as zipped, dict()) if zipped.startswith(ZIP_MAGIC):
                return _decode_archive(Archive(zipped, label, size_limit), size_limit)
        return "pickle", content
    if _ONNX_START.match(data):
        with suppress(NotOnnxError):
            return "ONNX model", parse_model(data, label)
        raise InvalidInputError(f"{label} is a truncated or damaged ONNX model.")
    if not data:
        raise InvalidInputError(f"{label} is empty.")
    if data.startswith(_POINTER_MAGIC):
        raise InvalidInputError(f"{label} is only a Git LFS pointer. Fetch it with `git lfs pull`.")
    if text_file.JSON_START.match(data):
        return "JSON file", text_file.read_json(data, label)
    if text_file.TABLE_START.match(data):
        return "text file", text_file.read_table(data, label)
    return "file of no known kind", None


def _decode_archive(archive: Archive, size_limit: SizeLimit) -> tuple[str, Any]:
    if "data.pkl" in archive:
        container = TORCHSCRIPT if "constants.pkl" in archive else "torch file"
        return container, torch_file.read_torch_archive(archive, size_limit)
    if hdf5_file.KERAS_WEIGHTS in archive:
        return "Keras file", hdf5_file.read_keras_archive(archive, size_limit)
    if all(name.endswith(".npy") for name in archive):
        return "NumPy file", numpy_file.read_npz(archive)
    if f"model{INDEX}" in archive:
        return ZIPPED_BUNDLE, read_bundle(
            lambda end: archive[f"model{end}"], archive.label, size_limit
        )
    if "model" in archive:
        return "pickle", unpickle(archive["model"], archive.label)
    return "zip archive", archive
