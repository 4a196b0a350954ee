"""Act's messages as the JSON that a game engine writes and reads by itself."""

import codecs
from base64 import b64decode, b64encode
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, ValidationError
from pydantic_core import to_json

from rollcast.errors import InvalidInputError, from_validation
from rollcast.settings import Limits
from rollcast.utils.model import CaseInsensitive, FrozenModel, NotBool
from rollcast_client.tensors import MODES, read_tensor, write_tensor
from rollcast_client.types import OBSERVATION, Array, Mode
from rollcast_client.v1 import policy_pb2 as pb
from rollcast_client.validation import as_array

Unsigned = Annotated[int, Field(ge=0, lt=2**64), NotBool]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


class _Packed(FrozenModel):
    """In place of nested lists: little-endian bytes in base64, as `Tensor` has them."""

    data: str = ""
    values: list[float] = Field(default_factory=list)
    strings: list[str] = Field(default_factory=list)
    dtype: str = "unspecified"
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(default_factory=list)


class ActBody(FrozenModel):
    """The fields of `ActRequest`, with nested lists for tensors."""

    policy: str
    observations: Any = Field(None, description="A row an agent, or such lists by name.")
    observation: Any = Field(None, description="In place of observations: one agent's.")
    agent_ids: list[Unsigned] = Field(default_factory=list)
    reset: list[bool] | None = None
    mask: Any = None
    mode: Annotated[Mode | None, CaseInsensitive] = None
    seed: Annotated[list[Unsigned], BeforeValidator(_as_list)] = Field(default_factory=list)
    state: list[str | None] | None = Field(None, description="One string an agent, as returned.")
    preprocessed: bool = False
    tick: Unsigned = 0
    outputs: list[str] = Field(default_factory=list)
    return_state: bool = False
    leave: list[Unsigned] = Field(default_factory=list)
    upgrade: bool = False


def read_request(text: bytes, limits: Limits) -> pb.ActRequest:
    limits.enforce("max_message_bytes", len(text), "The message's bytes")
    try:
        body = ActBody.model_validate_json(text.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise from_validation(error, "Bad request") from None
    own_form = {"observations", "observation", "mask", "mode", "state"}
    request = pb.ActRequest(mode=MODES[body.mode], **{k: v for k, v in body if k not in own_form})
    is_one = body.observation is not None
    if is_one and body.observations is not None:
        raise InvalidInputError("Give observation or observations, not both.", field="observation")
    if (given := body.observation if is_one else body.observations) is not None:
        for name, value in (given if isinstance(given, dict) else {OBSERVATION: given}).items():
            _fill(request.observations[name], value, name, is_one)
    if body.mask is not None:
        _fill(request.mask, body.mask, "mask", is_one)
    if body.state:
        write_tensor(request.state, _state_rows(body.state, limits))
    return request


def write_response(response: pb.ActResponse) -> bytes:
    document: dict[str, Any] = {"tick": response.tick}
    if response.HasField("actions"):
        document["actions"] = _lists(response.actions)
        document["version"] = response.version
    if response.versions:
        document["versions"] = response.versions[:]
    if response.outputs:
        document["outputs"] = {name: _lists(tensor) for name, tensor in response.outputs.items()}
    if response.HasField("state"):
        document["state"] = _state_strings(response.state)
    if response.HasField("error"):
        error = response.error
        document["error"] = {"code": error.code, "message": error.message, "field": error.field}
    if response.HasField("draining"):
        agents = [
            {"policy": a.policy, "agent_ids": a.agent_ids[:], "state": _state_strings(a.state)}
            for a in response.draining.agents
        ]
        document["draining"] = {"agents": agents}
    return to_json(document, inf_nan_mode="null")


def _fill(tensor: pb.Tensor, value: Any, name: str, is_one: bool) -> None:
    if not isinstance(value, dict):
        array = as_array([value] if is_one else value, name)
        write_tensor(tensor, array, plain=True)
        tensor.ClearField("dtype")  # JSON has one kind of number, so the policy's is meant.
        return
    try:
        packed = _Packed.model_validate(value)
        dtype: Any = pb.DataType.Value(
            "DATA_TYPE_" + packed.dtype.upper().removeprefix("DATA_TYPE_")
        )
        data = b64decode(packed.data, validate=True)
    except ValueError:
        raise InvalidInputError(
            f"{name} must be nested lists, or an object with base64 data and perhaps a dtype "
            "and a shape.",
            field=name,
        ) from None
    shape = [1, *packed.shape] if is_one and packed.shape else packed.shape
    tensor.CopyFrom(
        pb.Tensor(dtype=dtype, shape=shape, data=data, values=packed.values, strings=packed.strings)
    )


def _lists(tensor: pb.Tensor) -> Any:
    return read_tensor(tensor, "output").tolist()


def _state_strings(tensor: pb.Tensor) -> list[str]:
    return [b64encode(row.tobytes()).decode() for row in read_tensor(tensor, "state")]


def _state_rows(strings: list[str | None], limits: Limits) -> Array:
    """An agent that joins has null, and is reset."""
    try:
        rows = [b64decode(text or "", validate=True) for text in strings]
    except ValueError:
        raise InvalidInputError("state is not one that Act returned.", field="state") from None
    width = max(map(len, rows))
    limits.enforce("max_message_bytes", width * len(rows), "state", field="state")
    table = b"".join(row or bytes(width) for row in rows)
    if len(table) != width * len(rows):
        raise InvalidInputError("state's strings differ in length.", field="state")
    return np.frombuffer(table, np.uint8).reshape(len(rows), width)
