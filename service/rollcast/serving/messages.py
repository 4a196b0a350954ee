"""The plain request and response that every transport converts to and from.

Their fields mean what those of the same name in policy.proto do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rollcast.errors import InvalidInputError, RollcastError
from rollcast.policy.arrays import ArraySpec
from rollcast_client.types import Array

if TYPE_CHECKING:  # A helper process that only parses must start quickly.
    from rollcast.policy.policy import Policy
    from rollcast.serving.batcher import BatchItem
    from rollcast.settings import Limits

MANY_VALUES = 1024
"""From this many listed numbers on, `compact` saves more than it costs."""
MAX_AXES = 32
_MAX_PADDED_CHARACTERS = 1 << 24


@dataclass(slots=True)
class Tensor:
    """An array as its sender described it. The dtype and the shape may be left to the policy."""

    dtype: np.dtype[Any] | None = None
    shape: Sequence[int] = ()
    data: bytes | bytearray | memoryview = b""
    values: Sequence[float] | Array = ()
    strings: Sequence[str] = ()

    def decode(self, name: str, spec: ArraySpec | None = None) -> Array:
        """Return the array, without copying its bytes. `spec` fills in what was left out."""
        elements, shape = self._elements(name, spec), self.shape
        if not shape:
            row = tuple(n if n > 0 else len(elements) for n in spec.shape) if spec else ()
            if len(elements) % prod(row):
                raise InvalidInputError(
                    f"{name} has {len(elements)} elements, but each agent needs shape {list(row)}.",
                    field=name,
                )
            return elements.reshape(-1, *row)
        if len(shape) > MAX_AXES or min(shape) < 1 or prod(shape) != len(elements):
            raise InvalidInputError(
                f"{name} has {len(elements)} elements, "
                f"which do not fill its shape {list(shape[:MAX_AXES])}.",
                field=name,
            )
        return elements.reshape(shape)

    def _elements(self, name: str, spec: ArraySpec | None) -> Array:
        dtype, data, values, strings = self.dtype, self.data, self.values, self.strings
        if bool(data) + bool(len(values)) + bool(strings) != 1:
            fault = "has several" if data or len(values) else "is empty"
            raise InvalidInputError(
                f"{name} needs exactly one of data, values and strings, but {fault}.", field=name
            )
        if strings:
            # NumPy pads every string to the longest, which could multiply a message's size.
            if len(strings) * max(map(len, strings)) > _MAX_PADDED_CHARACTERS:
                raise InvalidInputError(f"{name} holds too much text for one message.", field=name)
            return np.array(strings)
        if dtype is None and spec:
            dtype = spec.dtype
        if not data:
            if spec and isinstance(values, np.ndarray) and values.dtype == dtype == spec.dtype:
                return values
            return _numbers(values, dtype)
        if dtype is None or dtype.kind == "U":
            raise InvalidInputError(f"{name} holds bytes, so it needs a numeric dtype.", field=name)
        if len(data) % dtype.itemsize:
            raise InvalidInputError(
                f"{name} has {len(data)} bytes: not whole {dtype}s.", field=name
            )
        elements: Array = np.frombuffer(data, dtype)
        return elements.view(np.uint8).astype(bool) if dtype.kind == "b" else elements


@dataclass(slots=True)
class ActRequest:
    """A request for one action per agent."""

    policy: str
    observations: Mapping[str, Tensor]
    agent_ids: Array | None = None
    reset: Array | None = None
    seed: Array | None = None
    leave: Array | None = None
    mask: Tensor | None = None
    state: Tensor | None = None
    mode: Any = None
    outputs: Sequence[str] = ()
    tick: int = 0
    preprocessed: bool = False
    return_state: bool = False
    upgrade: bool = False
    skip_invalid: bool = False
    describe: bool = False
    rewards: Array | None = None
    leave_rewards: Array | None = None
    began: float = 0
    """When the handler got it, by `perf_counter`."""
    rows: int = 0
    """How many agents it has, once the observations are read."""
    left_out: Sequence[int] = ()
    """The rows that were found to be bad, in order."""
    uses_lists: bool = False
    """Set once the observations that the policy reads are found to be lists of numbers."""
    is_reused: bool = False
    """Whether its stream refills this object, and its buffers, for later requests."""
    decoded: "tuple[str, BatchItem] | None" = None
    """If it is reused: a policy version, and arrays for it that are views of those buffers."""


class HeldState(NamedTuple):
    """The agents of one policy name that a draining session gives back."""

    policy: str
    agent_ids: Array
    state: Array


class SkippedAgent(NamedTuple):
    """An agent that got no action, and why."""

    row: int
    agent_id: int
    message: str
    field: str | None


class Description(NamedTuple):
    """What a `PolicyInfo` is made from."""

    name: str
    policy: "Policy"
    limits: "Limits"


class ActResponse(NamedTuple):
    """The actions for a request, or its error, or the last message of a draining session."""

    tick: int = 0
    actions: Array | None = None
    version: str = ""
    outputs: Mapping[str, Array] = {}
    state: Array | None = None
    uses_lists: bool = False
    """The observations came as lists of numbers, so the answer goes back as such."""
    versions: Sequence[str] = ()
    error: RollcastError | None = None
    draining: Sequence[HeldState] | None = None
    skipped: Sequence[SkippedAgent] = ()
    info: Description | None = None
    moved: Array | None = None


def compact(values: Array) -> Array:
    """Listed numbers as bytes if they all fit, as pixels do. Later steps then cost far less."""
    with np.errstate(invalid="ignore"):
        as_bytes = values.astype(np.uint8)
    return as_bytes if np.array_equal(as_bytes, values) else values


def not_a_state() -> InvalidInputError:
    """The error for a `state` that the server cannot have made."""
    return InvalidInputError("state is not one that Act returned.", field="state")


def _numbers(listed: Sequence[float] | Array, dtype: np.dtype[Any] | None) -> Array:
    """Listed numbers count as doubles. Whole ones count as integers where those are meant."""
    if dtype is None or dtype.kind not in "iub":
        return np.asarray(listed, float)
    values = np.asarray(listed, float)
    whole = (np.abs(values) < 2**53).all() and (values == values.round()).all()
    return values.astype(np.int64) if whole else values
