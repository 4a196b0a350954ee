"""Converting between JSON, which any game engine can write, and the plain types of `serving`."""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field
from pydantic_core import to_json

from rollcast.api.http.json_text import parse_json
from rollcast.errors import InvalidInputError
from rollcast.serving.messages import (
    MANY_VALUES,
    ActRequest,
    ActResponse,
    Tensor,
    compact,
    not_a_state,
)
from rollcast.settings import Limits
from rollcast.utils.model import CaseInsensitive, FrozenModel, NotBool
from rollcast.utils.offload import MAX_INLINE_BYTES
from rollcast_client.tensors import DTYPES
from rollcast_client.types import OBSERVATION, PROTOBUF_PROTOCOL, Array, Mode
from rollcast_client.validation import as_array

_DTYPES = {"unspecified": None, "string": np.dtype(str)} | {d.name: d for d in DTYPES.values()}
_PROTOBUF_START = re.compile(rb"\n[^{][A-Za-z0-9]")  # The tag and length of `policy`, and a name.

Unsigned = Annotated[int, Field(ge=0, lt=2**64), NotBool]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


# As in observations, null is NaN.
Rewards = Annotated[
    list[Annotated[float, Field(allow_inf_nan=True)] | None], BeforeValidator(_as_list)
]


class _Packed(FrozenModel):
    """In place of nested lists: little-endian bytes in base64, as `Tensor` has them."""

    data: str = ""
    values: list[float] = Field(default_factory=list)
    strings: list[str] = Field(default_factory=list)
    dtype: str = "unspecified"
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(default_factory=list)


class _Ticked(FrozenModel):
    tick: Unsigned = 0


class ActBody(FrozenModel):
    """The fields of `ActRequest`, with nested lists for tensors."""

    policy: str
    observations: Any = Field(None, description="A row per agent, or such lists by name.")
    observation: Any = Field(None, description="In place of observations: one agent's.")
    agent_ids: list[Unsigned] = Field(default_factory=list)
    reset: list[bool] | None = None
    mask: Any = None
    mode: Annotated[Mode | None, CaseInsensitive] = None
    seed: Annotated[list[Unsigned], BeforeValidator(_as_list)] = Field(default_factory=list)
    state: list[str | None] | None = Field(None, description="One string per agent, as returned.")
    preprocessed: bool = False
    tick: Unsigned = 0
    outputs: list[str] = Field(default_factory=list)
    return_state: bool = False
    leave: list[Unsigned] = Field(default_factory=list)
    upgrade: bool = False
    skip_invalid: bool = False
    rewards: Rewards = Field(default_factory=list, description="For each agent's last action.")
    leave_rewards: Rewards = Field(default_factory=list, description="One per agent in leave.")


def decode_request(text: bytes, limits: Limits) -> ActRequest:
    """Parse a request's JSON."""
    limits.enforce("max_message_bytes", len(text), "The message's bytes")
    if _PROTOBUF_START.match(text):
        raise InvalidInputError(
            "The message is not JSON. For protobuf, open a WebSocket with the subprotocol "
            f"{PROTOBUF_PROTOCOL}."
        )
    body = parse_json(text, ActBody)
    is_one = body.observation is not None
    if is_one and body.observations is not None:
        raise InvalidInputError("Give observation or observations, not both.", field="observation")
    given = body.observation if is_one else body.observations
    if not isinstance(given, dict):
        given = {} if given is None else {OBSERVATION: given}
    return ActRequest(
        body.policy,
        {name: _tensor(value, name, is_one) for name, value in given.items()},
        _column(body.agent_ids, np.uint64),
        _column(body.reset, bool),
        _column(body.seed, np.uint64),
        _column(body.leave, np.uint64),
        None if body.mask is None else _tensor(body.mask, "mask", is_one),
        _state_tensor(body.state, limits) if body.state else None,
        body.mode,
        body.outputs,
        body.tick,
        body.preprocessed,
        body.return_state,
        body.upgrade,
        body.skip_invalid,
        rewards=_column(body.rewards, float),
        leave_rewards=_column(body.leave_rewards, float),
    )


def read_tick(text: bytes) -> int:
    """The tick of a small request that `decode_request` refuses, or 0."""
    with suppress(ValueError):
        return _Ticked.model_validate_json(text[:MAX_INLINE_BYTES], extra="ignore").tick
    return 0


def encode_response(response: ActResponse) -> bytes:
    """Write a response as JSON."""
    document: dict[str, Any] = {"tick": response.tick}
    if response.actions is not None:
        document |= {"actions": response.actions.tolist(), "version": response.version}
    if response.versions:
        document["versions"] = response.versions
    if response.outputs:
        document["outputs"] = {name: array.tolist() for name, array in response.outputs.items()}
    if response.state is not None:
        document["state"] = _state_strings(response.state)
    if response.moved is not None:
        document["moved"] = response.moved.tolist()
    if response.skipped:
        document["skipped"] = [each._asdict() for each in response.skipped]
    if error := response.error:
        field = error.field or ""
        document["error"] = {"code": error.grpc_code, "message": str(error), "field": field}
        if error.grpc_reason:
            document["error"]["reason"] = error.grpc_reason
    if response.draining is not None:
        agents = [
            {"policy": name, "agent_ids": ids.tolist(), "state": _state_strings(state)}
            for name, ids, state in response.draining
        ]
        document["draining"] = {"agents": agents}
    return to_json(document, inf_nan_mode="null")


def _column(values: Sequence[float | None] | None, dtype: type) -> Array | None:
    return np.array(values, dtype) if values else None


def _tensor(value: Any, name: str, is_one: bool) -> Tensor:
    if not isinstance(value, dict):  # JSON has one kind of number, so the policy's dtype is meant.
        array = _as_array([value] if is_one else value, name)
        if not array.size:
            raise InvalidInputError(f"{name} is empty.", field=name)
        if array.dtype.kind == "U":
            return Tensor(shape=array.shape, strings=array.ravel().tolist())
        return Tensor(shape=array.shape, values=_listed(array))
    try:
        packed = _Packed.model_validate(value)
        dtype = _DTYPES[packed.dtype.lower().removeprefix("data_type_")]
        data = b64decode(packed.data, validate=True)
    except (ValueError, KeyError):
        raise InvalidInputError(
            f"{name} must be nested lists, or an object with base64 data and perhaps a dtype "
            "and a shape.",
            field=name,
        ) from None
    shape = [1, *packed.shape] if is_one and packed.shape else packed.shape
    return Tensor(dtype, shape, data, _listed(np.array(packed.values)), packed.strings)


def _as_array(value: Any, name: str) -> Array:
    try:
        return as_array(value, name)
    except InvalidInputError:
        with suppress(ValueError, TypeError, OverflowError):
            if np.isnan(numbers := np.array(value, float)).any():  # JSON writers give null for NaN.
                return numbers
        raise


def _listed(array: Array) -> Array:
    return array.ravel() if array.size < MANY_VALUES else compact(array.ravel())


def _state_strings(state: Array) -> list[str]:
    return [b64encode(row.tobytes()).decode() for row in state]


def _state_tensor(strings: list[str | None], limits: Limits) -> Tensor:
    """An agent that joins has null, which becomes a row of zeros."""
    try:
        rows = [b64decode(text or "", validate=True) for text in strings]
    except ValueError:
        raise not_a_state() from None
    width = max(map(len, rows))
    limits.enforce("max_message_bytes", width * len(rows), "state", field="state")
    data = b"".join(row or bytes(width) for row in rows)
    if len(data) != width * len(rows):
        raise InvalidInputError("state's strings differ in length.", field="state")
    return Tensor(np.dtype(np.uint8), (len(rows), width), data)
