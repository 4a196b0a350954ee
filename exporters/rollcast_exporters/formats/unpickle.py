"""An unpickler that imports nothing and calls only the data builders listed here.

Every other class becomes an inert `Placeholder`, so files of frameworks that are not installed
open. A call into the standard library that no checkpoint has a reason to make is refused.
"""

import io
import pickle
import sys
from _compat_pickle import IMPORT_MAPPING
from collections import OrderedDict
from collections.abc import Callable
from math import prod
from typing import IO, Any, ClassVar

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast_exporters.formats import numpy_pickle
from rollcast_exporters.formats.errors import parsing
from rollcast_exporters.formats.placeholder import Placeholder, class_name, placeholder_class

_RENAMED_MODULES = IMPORT_MAPPING | {
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}

_BUILDERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, encoding: text.encode("latin-1"),
    "builtins.bytes": lambda: b"",
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": lambda *factory: {},
    "copyreg._reconstructor": lambda cls, base, state: cls(),
    "flax.core.frozen_dict.FrozenDict": dict,
    "jax._src.array._reconstruct_array": numpy_pickle.jax_array,
    "jax._src.device_array.reconstruct_device_array": numpy_pickle.jax_array,
    "numpy._core.multiarray._reconstruct": numpy_pickle.empty_array,
    "numpy._core.multiarray.scalar": numpy_pickle.scalar,
    "numpy._core.numeric._frombuffer": numpy_pickle.from_buffer,
    "numpy.dtype": numpy_pickle.PickledDtype,
}

# What training scripts leave in checkpoints. These become placeholders too: none is ever called.
_HARMLESS_MODULES = frozenset(
    {"argparse", "array", "collections", "copyreg", "datetime", "decimal", "enum", "fractions"}
    | {"functools", "itertools", "logging", "pathlib", "random", "re", "types", "typing", "uuid"}
)
_HARMLESS_BUILTINS = frozenset(
    {"bytearray", "classmethod", "complex", "dict", "getattr", "iter", "list", "object"}
    | {"property", "range", "slice", "staticmethod", "tuple", "type"}
)
# Type annotations such as `Union[int, str]` are pickled as calls of `getitem`.
_HARMLESS_NAMES = {"builtins": _HARMLESS_BUILTINS, "_operator": {"getitem"}}


def unpickle(data: bytes, label: str) -> Any:
    """The data in a pickle or a joblib file."""
    with parsing(label, "pickle or joblib file"):
        return RestrictedUnpickler(io.BytesIO(data), label).load()


# The pure-Python unpickler, because only it lets a subclass replace what an opcode does.
class RestrictedUnpickler(pickle._Unpickler):
    """An unpickler that builds arrays and plain data, and placeholders for everything else."""

    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    builders: ClassVar[dict[str, Callable[..., Any]]] = _BUILDERS
    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, file: IO[bytes], label: str) -> None:
        super().__init__(file, encoding="latin-1")
        self.label, self._file = label, file

    def find_class(self, module: str, name: str) -> Any:
        module = _RENAMED_MODULES.get(module, module)
        if builder := self.builders.get(f"{module}.{name}"):
            return builder
        package = module.partition(".")[0]
        harmless = package in _HARMLESS_MODULES or name in _HARMLESS_NAMES.get(module, ())
        if package in sys.stdlib_module_names and not harmless:
            return lambda *_: self._refuse(f"{module}.{name}")
        return placeholder_class(module, name)

    def restore(self, target: Any, state: Any) -> Any:
        """Give `target` its pickled state, and return what takes its place."""
        if class_name(target) == "NumpyArrayWrapper":
            return self._read_joblib_array(state)
        if isinstance(target, Placeholder):
            target.state = state
        elif isinstance(target, numpy_pickle.PickledArray | numpy_pickle.PickledDtype):
            target.restore(state)
        elif not isinstance(target, dict | np.ndarray):  # Their attributes hold nothing we need.
            raise ValueError(f"it sets attributes on a {type(target).__name__}")
        return target

    def _read_joblib_array(self, state: dict[str, Any]) -> Any:
        """Read the raw bytes that joblib writes into the pickle after each wrapper object."""
        dtype, shape = state["dtype"], state["shape"]
        if dtype.dtype.hasobject:
            return RestrictedUnpickler(self._file, self.label).load()
        if state.get("numpy_array_alignment_bytes") is not None:
            self._file.read(self._file.read(1)[0])
        data = self._file.read(abs(prod(shape)) * dtype.dtype.itemsize)
        return numpy_pickle.from_buffer(data, dtype, shape, state["order"])

    def _refuse(self, function: str) -> None:
        raise InvalidInputError(
            f"{self.label} is refused: it is a pickle that tries to run code ({function})."
        )

    def _load_build(self) -> None:
        state = self.stack.pop()
        self.stack[-1] = self.restore(self.stack[-1], state)

    def _load_bytearray(self) -> None:
        # The stock opcode allocates the length that the file claims before it reads anything.
        self.stack.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch[pickle.BUILD[0]] = _load_build
    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray
