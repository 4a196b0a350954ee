"""The bodies of inference over REST: JSON, and after it any tensors that are binary."""

import re
from typing import Annotated, Any

from pydantic import Field, SkipValidation
from pydantic_core import to_json

from rollcast.api.http.json_text import parse_json
from rollcast.api.open_inference.messages import (
    BINARY_OUTPUT,
    BINARY_OUTPUTS,
    BINARY_SIZE,
    INPUT_PARAMETERS,
    REQUEST_PARAMETERS,
    InferRequest,
    InferResponse,
    check_distinct,
    check_parameters,
)
from rollcast.api.open_inference.tensors import InputTensor, datatype_of, to_bytes
from rollcast.errors import InvalidInputError
from rollcast.settings import KIB, Limits
from rollcast.utils.model import FrozenModel, NotBool
from rollcast_client.types import Array

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"

_FIRST_LENGTH = re.compile(rb'"shape"\s*:\s*\[\s*(\d{1,19})')
_SEARCHED_BYTES = 64 * KIB


class _Output(FrozenModel):
    name: str
    parameters: dict[str, Any] | None = None


class _Input(_Output):
    datatype: str
    shape: list[Annotated[int, Field(lt=2**63), NotBool]]
    data: SkipValidation[object] = None


class _Body(FrozenModel):
    inputs: list[_Input]
    outputs: list[_Output] | None = None
    parameters: dict[str, Any] | None = None
    id: str | None = None
    model_name: str | None = None  # Some clients repeat it from the path.


def decode_request(
    name: str, version: str, json_bytes: int | None, data: bytes, limits: Limits
) -> InferRequest:
    """Parse a body, of which the first `json_bytes` are JSON. None means all of it."""
    end = len(data) if json_bytes is None else json_bytes
    if end > len(data):
        raise InvalidInputError(
            f"{JSON_LENGTH_HEADER} is {end:,}, but the whole body has {len(data):,} bytes."
        )
    body = parse_json(data[:end], _Body)
    if body.model_name not in (None, name):
        raise InvalidInputError("The body's model_name is not the path's.", field="model_name")
    check_parameters(parameters := body.parameters or {}, REQUEST_PARAMETERS, "the request")
    check_distinct(body.inputs, "input")
    check_distinct(body.outputs or (), "output")
    is_binary, outputs = parameters.get(BINARY_OUTPUTS, False), {}
    for output in body.outputs or ():
        own = output.parameters or {}
        check_parameters(own, {BINARY_OUTPUT: bool}, f"the output {output.name[:80]!r}")
        outputs[output.name] = own.get(BINARY_OUTPUT, is_binary)
    inputs = _read_inputs(body.inputs, memoryview(data)[end:], limits)
    return InferRequest(name, version, body.id or "", parameters, inputs, outputs, is_binary)


def count_agents(data: bytes, enough: int) -> int:
    """The most agents that a shape declares near either end of JSON, found without parsing it."""
    ends = data[:_SEARCHED_BYTES], data[-_SEARCHED_BYTES:]
    return max((int(length) for end in ends for length in _FIRST_LENGTH.findall(end)), default=0)


def encode_response(response: InferResponse) -> tuple[bytes, int | None]:
    """A response's body, and the length of its JSON if binary tensors follow that."""
    outputs: list[dict[str, Any]] = []
    tensors = []
    for name, array, is_binary in response.outputs:
        output = {"name": name, "datatype": datatype_of(array.dtype), "shape": array.shape}
        if is_binary:
            tensors.append(to_bytes(array))
            outputs.append(output | {"parameters": {BINARY_SIZE: len(tensors[-1])}})
        else:
            outputs.append(output | {"data": array.ravel().tolist()})
    document = {"model_name": response.model_name, "model_version": response.model_version}
    document |= {"id": response.id} if response.id else {}
    text = to_json({**document, "outputs": outputs}, inf_nan_mode="null")
    return b"".join([text, *tensors]), len(text) if tensors else None


def _read_inputs(inputs: list[_Input], binary: memoryview, limits: Limits) -> dict[str, Array]:
    arrays = {}
    for each in inputs:
        owner, parameters = f"the input {each.name[:80]!r}", each.parameters or {}
        check_parameters(parameters, INPUT_PARAMETERS, owner)
        tensor = InputTensor.checked(each.name, each.datatype, each.shape, limits)
        size = parameters.get(BINARY_SIZE)
        if size is None and isinstance(each.data, list):
            arrays[each.name] = tensor.from_json(each.data)
        elif size is None or each.data is not None:
            raise InvalidInputError(
                f"Give {owner} either a list in data or the parameter {BINARY_SIZE}.",
                field="inputs",
            )
        elif 0 <= size <= len(binary):
            arrays[each.name], binary = tensor.from_bytes(binary[:size]), binary[size:]
        else:
            raise InvalidInputError(
                f"The {BINARY_SIZE} of {owner} is {size:,}, but {len(binary):,} bytes are left "
                f"after the JSON, whose length is in {JSON_LENGTH_HEADER}.",
                field="inputs",
            )
    if binary:
        raise InvalidInputError(
            f"The body's last {len(binary):,} bytes belong to no input's {BINARY_SIZE}.",
            field="inputs",
        )
    return arrays
