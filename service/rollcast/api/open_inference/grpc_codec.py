"""The messages of inference over gRPC, with raw or typed contents."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError

from rollcast.api.open_inference.messages import (
    BINARY_OUTPUTS,
    BINARY_SIZE,
    INPUT_PARAMETERS,
    REQUEST_PARAMETERS,
    InferRequest,
    InferResponse,
    check_distinct,
    check_parameters,
)
from rollcast.api.open_inference.tensors import TEXT, InputTensor, datatype_of, to_bytes
from rollcast.api.open_inference.v2 import open_inference_pb2 as pb
from rollcast.errors import InvalidInputError
from rollcast.settings import Limits
from rollcast_client.types import Array

# The field of typed contents that holds each datatype, and that field's dtype. FP16 has none.
_FIELDS = {
    "BOOL": ("bool_contents", "?"),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", "i4")),
    "INT64": ("int64_contents", "i8"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", "u4")),
    "UINT64": ("uint64_contents", "u8"),
    "FP32": ("fp32_contents", "f4"),
    "FP64": ("fp64_contents", "f8"),
    "BYTES": ("bytes_contents", "O"),
}
CHUNK_ELEMENTS = 1 << 14
"""How many typed elements are written without letting go of the interpreter's lock."""


def decode_request(data: bytes, limits: Limits) -> InferRequest:
    """Parse a serialised `ModelInferRequest`."""
    limits.enforce("max_message_bytes", len(data), "The message's bytes")
    try:
        message = pb.ModelInferRequest.FromString(data)
    except DecodeError:
        raise InvalidInputError(
            "The message is not a ModelInferRequest, or is truncated."
        ) from None
    parameters = _parameters(message.parameters, REQUEST_PARAMETERS, "the request")
    check_distinct(message.inputs, "input")
    check_distinct(message.outputs, "output")
    for output in message.outputs:
        _parameters(output.parameters, {}, f"the output {output.name[:80]!r}")
    raw = message.raw_input_contents
    if raw and len(raw) != len(message.inputs):
        raise InvalidInputError(
            f"raw_input_contents needs an entry for each of the {len(message.inputs)} inputs, "
            f"but has {len(raw)}.",
            field="inputs",
        )
    inputs = {
        each.name: _read_input(each, raw[index] if raw else None, limits)
        for index, each in enumerate(message.inputs)
    }
    is_binary = parameters.get(BINARY_OUTPUTS, bool(raw))
    outputs = {output.name: is_binary for output in message.outputs}
    name, version = message.model_name, message.model_version
    return InferRequest(name, version, message.id, parameters, inputs, outputs, is_binary)


def encode_response(response: InferResponse) -> bytes:
    """Serialise a `ModelInferResponse`. Its outputs are all raw, or all typed."""
    name, version, request_id, outputs = response
    message = pb.ModelInferResponse(model_name=name, model_version=version, id=request_id)
    datatypes = [datatype_of(each.array.dtype) for each in outputs]
    is_raw = outputs[0].is_binary or not _FIELDS.keys() >= set(datatypes)
    for (name, array, _), datatype in zip(outputs, datatypes, strict=True):
        output = message.outputs.add(name=name, datatype=datatype, shape=array.shape)
        if is_raw:
            message.raw_output_contents.append(to_bytes(array))
        else:
            field, flat = getattr(output.contents, _FIELDS[datatype][0]), array.ravel()
            for start in range(0, len(flat), CHUNK_ELEMENTS):
                values = flat[start : start + CHUNK_ELEMENTS].tolist()
                field.extend(map(str.encode, values) if array.dtype == TEXT else values)
    return message.SerializeToString()


def _read_input(
    given: pb.ModelInferRequest.InferInputTensor, raw: bytes | None, limits: Limits
) -> Array:
    owner = f"the input {given.name[:80]!r}"
    size = _parameters(given.parameters, INPUT_PARAMETERS, owner).get(BINARY_SIZE)
    tensor = InputTensor.checked(given.name, given.datatype, given.shape, limits)
    filled = {field.name: values for field, values in given.contents.ListFields()}
    field, held_as = _FIELDS.get(given.datatype, ("", ""))
    if size is not None and (raw is None or size != len(raw)):
        fault = f"The {BINARY_SIZE} of {owner} is not the size of its raw contents."
    elif raw is not None and not filled:
        return tensor.from_bytes(raw)
    elif raw is not None:
        fault = f"The request has raw_input_contents, so {owner} may not have contents."
    elif list(filled) != [field]:
        place = f"contents.{field} or in " if field else ""
        fault = f"Put the {given.datatype} elements of {owner} in {place}raw_input_contents alone."
    elif tensor.dtype == TEXT:
        return tensor.from_texts(filled[field])
    else:
        return tensor.from_numbers(filled[field], held_as)
    raise InvalidInputError(fault, field="inputs")


def _parameters(
    given: Mapping[str, pb.InferParameter], known: Mapping[str, type], owner: str
) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for name in given:  # One by one, so that a long map is refused at its first unknown name.
        choice = given[name].WhichOneof("parameter_choice")
        parameters[name] = getattr(given[name], choice) if choice else None
        check_parameters(parameters, known, owner)
    return parameters
