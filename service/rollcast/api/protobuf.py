"""Converting between protobuf messages and the plain types of `serving`."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from rollcast.api import wire
from rollcast.errors import InvalidInputError
from rollcast.policy.arrays import ArraySpec
from rollcast.policy.policy import Policy
from rollcast.serving.cache import PolicyCache
from rollcast.serving.messages import MANY_VALUES, ActRequest, ActResponse, Tensor, compact
from rollcast.settings import Limits
from rollcast_client.tensors import DTYPES, MODES, dtype_code, write_tensor
from rollcast_client.v1 import policy_pb2 as pb

_MODE_NAMES: dict[int, str | None] = {code: mode for mode, code in MODES.items()}
_NOT_NUMERIC = np.dtype(str)
_ID, _FLAG = np.dtype("<u8"), np.dtype(bool)
_FLAGS = ("preprocessed", "return_state", "upgrade", "skip_invalid", "describe")
_PLAIN_FIELDS = {"policy", "tick", *_FLAGS}
_MAX_LISTED_ELEMENTS = 256
_LARGE_BYTES = 1 << 20
_FEW_NUMBERS = 32  # NumPy reads so few faster from a list.


def decode_request(message: bytes, limits: Limits) -> ActRequest:
    """Parse a serialised `ActRequest`."""
    tensors: dict[str, Tensor] = {}
    try:
        if len(message) > _LARGE_BYTES or len(message) > limits.max_message_bytes:
            limits.enforce("max_message_bytes", len(message), "The message's bytes")
            message, tensors = _split_observations(message)
        fields = pb.ActRequest.FromString(message).ListFields()
    except DecodeError:
        hint = " It looks like JSON, but protobuf is needed here." if message[:1] == b"{" else ""
        raise InvalidInputError(
            f"The message is not an ActRequest, or is truncated.{hint}"
        ) from None
    request = ActRequest("", tensors)
    for field, value in fields:  # Only those that are set, which are few.
        match field.name:
            case "observations":
                for name in value:
                    tensors[name] = _tensor(value[name])
            case "packed_agent_ids" if request.agent_ids is None and not len(value) % 8:
                request.agent_ids = np.frombuffer(value, _ID)
            case "packed_reset" if request.reset is None and not value.translate(None, b"\0\1"):
                request.reset = np.frombuffer(value, _FLAG)
            case name if name in _PLAIN_FIELDS:
                setattr(request, name, value)
            case "mode":
                request.mode = _MODE_NAMES.get(value, value)
            case "agent_ids" | "reset" | "seed" | "leave" as name:
                listed = value[:] if len(value) < _FEW_NUMBERS else value
                setattr(request, name, np.asarray(listed, _FLAG if name == "reset" else _ID))
            case "rewards" | "leave_rewards" as name:
                setattr(request, name, np.asarray(value, float))
            case "mask" | "state" as name:
                setattr(request, name, _tensor(value))
            case "outputs":
                request.outputs = value[:]
            case name:
                raise _bad_packing(name)
    return request


def read_tick(message: bytes) -> int:
    """The tick of a request that `decode_request` refuses, or 0."""
    with suppress(ValueError):
        span = wire.value_of(wire.fields_of(message), pb.ActRequest.TICK_FIELD_NUMBER, wire.VARINT)
        return wire.read_varint(message, span.start)[0] % 2**64
    return 0


def encode_response(response: ActResponse) -> bytes:
    """Serialise an `ActResponse`."""
    actions = response.actions
    if actions is None or response.uses_lists:
        message = pb.ActResponse(version=response.version, reads_packed=True)
        if actions is not None:
            write_tensor(message.actions, actions, as_list=True)
    else:
        message = pb.ActResponse.FromString(
            _response_template(response.version, actions.dtype, actions.shape)
        )
        message.actions.data = actions.tobytes()
    message.tick = response.tick
    for name, array in response.outputs.items():
        write_tensor(message.outputs[name], array, as_list=response.uses_lists)
    if response.state is not None:
        write_tensor(message.state, response.state)
    if response.versions:
        message.versions.extend(response.versions)
    if response.moved is not None:
        message.moved.extend(response.moved.tolist())
    for skipped in response.skipped:
        message.skipped.add(**skipped._asdict())
    if response.info:
        message.info.CopyFrom(_policy_info(*response.info))
    if error := response.error:
        message.error.CopyFrom(
            pb.Error(
                code=error.grpc_code,
                message=str(error),
                field=error.field,
                reason=error.grpc_reason,
            )
        )
    if response.draining is not None:
        message.draining.SetInParent()
        for name, ids, state in response.draining:
            agents = message.draining.agents.add(policy=name, agent_ids=ids.tolist())
            write_tensor(agents.state, state)
    return message.SerializeToString()


async def policy_list(cache: PolicyCache) -> pb.ListPoliciesResponse:
    """What `ListPolicies` tells a client."""
    latest = await cache.store_threads.run(cache.store.latest)
    entries = [{"name": name, "version": version} for name, version in latest.found.items()]
    entries += [{"name": name} for name in latest.unreadable]
    return pb.ListPoliciesResponse(policies=entries)


async def policy_info(cache: PolicyCache, wanted: str) -> pb.PolicyInfo:
    """What `GetPolicy` tells a client."""
    loaded = await cache.get(wanted)
    return _policy_info(loaded.ref.name, loaded.batcher.policy, cache.limits)


def _policy_info(name: str, policy: Policy, limits: Limits) -> pb.PolicyInfo:
    manifest = policy.manifest
    return pb.PolicyInfo(
        name=name,
        version=policy.version,
        observations=[_spec(*named) for named in policy.input_specs(preprocessed=False).items()],
        graph_inputs=[_spec(*named) for named in policy.input_specs(preprocessed=True).items()],
        action=_spec("action", manifest.action_space.spec),
        action_names=manifest.action_names,
        mask=_spec("mask", policy.mask_spec) if manifest.takes_mask else None,
        outputs=policy.outputs,
        default_mode=MODES[manifest.default_mode],
        state_bytes=policy.state_layout.width,
        manifest_json=manifest.model_dump_json(),
        max_message_bytes=limits.max_message_bytes,
        max_agents=limits.max_agents,
        example=_example(name, policy),
    )


@lru_cache(maxsize=1024)
def _response_template(version: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """The fields that most responses share. Parsing them is faster than setting them."""
    actions = pb.Tensor(dtype=dtype_code(dtype), shape=shape)
    return pb.ActResponse(actions=actions, version=version, reads_packed=True).SerializeToString()


def _split_observations(message: bytes) -> tuple[bytes, dict[str, Tensor]]:
    """Split a request into its other fields and its observations, without copying pixels."""
    for elements_field in (pb.Tensor.DATA_FIELD_NUMBER, pb.Tensor.VALUES_FIELD_NUMBER):
        with suppress(ValueError):
            fields = wire.fields_of(message)
            found = wire.observations_in(message, fields, elements_field)
            tensors = {
                name: _tensor_in(message, each, elements_field) for name, each in found.items()
            }
            entries = [each.entry for each in found.values()]
            return b"".join(message[f.whole] for f in fields if f not in entries), tensors
    return message, {}


def _tensor_in(message: bytes, found: wire.Observation, elements_field: int) -> Tensor:
    tensor = _tensor(pb.Tensor.FromString(b"".join(message[span] for span in found.others)))
    elements = memoryview(message)[found.data]
    # Numbers wider than a byte must be aligned.
    if elements_field == pb.Tensor.VALUES_FIELD_NUMBER:
        tensor.values = np.require(compact(np.frombuffer(elements, "<f8")), requirements="A")
    else:
        tensor.data = elements if tensor.dtype == np.uint8 else bytes(elements)
    return tensor


def _tensor(tensor: pb.Tensor) -> Tensor:
    dtype = DTYPES.get(code, _NOT_NUMERIC) if (code := tensor.dtype) else None
    listed = tensor.values
    values = listed[:] if len(listed) < MANY_VALUES else compact(np.asarray(listed, float))
    return Tensor(dtype, tensor.shape[:], tensor.data, values, tensor.strings[:])


def _bad_packing(name: str) -> InvalidInputError:
    field = name.removeprefix("packed_")
    each = "one byte, 0 or 1," if field == "reset" else "eight bytes"
    return InvalidInputError(
        f"{name} takes {each} for each agent, in place of {field}.", field=field
    )


def _spec(name: str, spec: ArraySpec) -> pb.TensorSpec:
    return pb.TensorSpec(name=name, dtype=dtype_code(spec.dtype), shape=spec.shape)


def _example(name: str, policy: Policy) -> pb.ActRequest:
    (batch, _), request = policy.example(1), pb.ActRequest(policy=name)
    for key, array in batch.observations.items():
        write_tensor(request.observations[key], array, as_list=array.size <= _MAX_LISTED_ELEMENTS)
    if batch.mask is not None:
        write_tensor(request.mask, batch.mask, as_list=True)
    return request
