"""What `torch.save` writes, as a zip or in the older stream format, with tensors as arrays."""

import io
import pickle
from collections.abc import Callable
from math import prod
from typing import IO, Any, ClassVar

import ml_dtypes
import numpy as np

from rollcast_client.types import Array
from rollcast_exporters.formats.archive import Archive, SizeLimit
from rollcast_exporters.formats.errors import parsing
from rollcast_exporters.formats.placeholder import attributes, class_name
from rollcast_exporters.formats.unpickle import RestrictedUnpickler

_STREAM_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)[2:-1]
_STORAGE_DTYPES: dict[str, Any] = {
    "BFloat16Storage": ml_dtypes.bfloat16,
    "BoolStorage": np.bool_,
    "ByteStorage": np.uint8,
    "CharStorage": np.int8,
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "IntStorage": np.int32,
    "LongStorage": np.int64,
    "ShortStorage": np.int16,
}


def is_torch_stream(data: bytes) -> bool:
    """Whether the bytes are in the format of `torch.save` before version 1.6."""
    return data.startswith(pickle.PROTO) and _STREAM_MAGIC in data[:32]


def read_torch_stream(data: bytes, label: str, size_limit: SizeLimit) -> Any:
    """The content of a file in the stream format."""
    with parsing(label, "torch file"):
        stream = io.BytesIO(data)
        for _ in ("magic number", "protocol", "system"):
            RestrictedUnpickler(stream, label).load()
        unpickler = _TorchUnpickler(stream, label, size_limit)
        content = unpickler.load()
        keys = RestrictedUnpickler(stream, label).load()
        if set(keys) != unpickler.storages.keys():
            raise ValueError("its list of tensors is incomplete")
        for key in keys:
            stream.read(8)  # The length, which the pickle already gave.
            _fill(unpickler.storages[key], stream.read(unpickler.storages[key].nbytes))
        return content


def read_torch_archive(archive: Archive, size_limit: SizeLimit) -> Any:
    """The content of a file in the zip format."""
    with parsing(archive.label, "torch file"):
        unpickler = _TorchUnpickler(io.BytesIO(archive["data.pkl"]), archive.label, size_limit)
        content = unpickler.load()
        for key, storage in unpickler.storages.items():
            _fill(storage, archive[f"data/{key}"])
        return content


def read_pickle(data: bytes, label: str, size_limit: SizeLimit) -> Any:
    """The content of a pickle or a joblib file, which may hold tensors."""
    with parsing(label, "pickle or joblib file"):
        unpickler = _TorchUnpickler(io.BytesIO(data), label, size_limit)
        content = unpickler.load()
        if unpickler.storages:
            raise ValueError("the data of its tensors is in other files")
        return content


def submodules(module: object) -> dict[str, Any]:
    """The children of a module that was pickled whole, by name."""
    return dict(attributes(module).get("_modules", {}))


def _tensor(
    storage: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
) -> Array:
    if not isinstance(storage, np.ndarray) or storage.dtype.hasobject:
        raise ValueError("a tensor has no storage")
    if min(offset, *shape, *strides, 0) < 0 or prod(shape) > max(storage.size, 1 << 20):
        raise ValueError(f"a tensor of shape {list(shape)} does not fit its storage")
    if not shape and not storage.size:
        return storage
    # NumPy checks that the view stays inside the buffer.
    size, raw = storage.itemsize, storage.view(np.uint8)
    return np.ndarray(shape, storage.dtype, raw.data, offset * size, [s * size for s in strides])


def _parameter(tensor: Array | None = None, *_: object) -> Array | None:
    return tensor


def _fill(storage: Array, data: bytes) -> None:
    if len(data) != storage.nbytes:
        raise ValueError(f"a tensor has {len(data):,} of its {storage.nbytes:,} bytes")
    storage.view(np.uint8)[...] = np.frombuffer(data, np.uint8)


class _TorchUnpickler(RestrictedUnpickler):
    """An unpickler that builds tensors as views of `storages`, which the caller then fills."""

    builders: ClassVar[dict[str, Callable[..., Any]]] = RestrictedUnpickler.builders | {
        "torch._utils._rebuild_parameter": _parameter,
        "torch._utils._rebuild_parameter_with_state": _parameter,
        "torch._utils._rebuild_tensor": _tensor,
        "torch._utils._rebuild_tensor_v2": _tensor,
        "torch.nn.parameter.Parameter": _parameter,
    }

    def __init__(self, file: IO[bytes], label: str, size_limit: SizeLimit) -> None:
        super().__init__(file, label)
        self.storages: dict[str, Array] = {}
        self._size_limit = size_limit

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.storage", "_load_from_bytes"):  # As `pickle.dump` saves one.
            return lambda data: read_torch_stream(data, self.label, self._size_limit)
        return super().find_class(module, name)

    def persistent_load(self, identity: tuple[Any, ...]) -> Any:
        if identity[0] == "module":  # Old versions put a class's source text beside it.
            return identity[1]
        _, kind, key, _device, size, *view = identity
        if key not in self.storages:
            dtype = np.dtype(_STORAGE_DTYPES[class_name(kind)])
            self._size_limit.spend(abs(size) * dtype.itemsize, self.label)
            self.storages[key] = np.empty(size, dtype)
        if view and view[0] is not None:
            _, start, length = view[0]
            return self.storages[key][start : start + length]
        return self.storages[key]
