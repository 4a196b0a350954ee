"""Converting between protobuf messages and the plain types of `serving`."""

from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from rollcast.errors import InvalidInputError
from rollcast.policy.arrays import ArraySpec
from rollcast.policy.policy import Policy
from rollcast.serving.messages import ActRequest, ActResponse, Tensor
from rollcast.settings import Limits
from rollcast_client.tensors import DTYPES, MODES, dtype_code, write_tensor
from rollcast_client.types import Array
from rollcast_client.v1 import policy_pb2 as pb

_MODE_NAMES: dict[int, str | None] = {code: mode for mode, code in MODES.items()}
_NOT_NUMERIC = np.dtype(str)
_MAX_LISTED_ELEMENTS = 256


def decode_request(message: bytes, limits: Limits) -> ActRequest:
    """Parse a serialised `ActRequest`."""
    limits.enforce("max_message_bytes", len(message), "The message's bytes")
    try:
        request = pb.ActRequest.FromString(message)
    except DecodeError:
        raise InvalidInputError("The message is not an ActRequest, or is truncated.") from None
    tensors = request.observations
    return ActRequest(
        request.policy,
        {name: _tensor(tensors[name]) for name in tensors},
        _column(request.agent_ids, np.uint64),
        _column(request.reset, bool),
        _column(request.seed, np.uint64),
        _column(request.leave, np.uint64),
        _tensor(request.mask) if request.HasField("mask") else None,
        _tensor(request.state) if request.HasField("state") else None,
        _MODE_NAMES.get(request.mode, request.mode),
        request.outputs[:],
        request.tick,
        request.preprocessed,
        request.return_state,
        request.upgrade,
    )


def encode_response(response: ActResponse) -> bytes:
    """Serialise an `ActResponse`."""
    message = pb.ActResponse()
    message.tick, message.version = response.tick, response.version
    if response.actions is not None:
        write_tensor(message.actions, response.actions, as_list=response.uses_lists)
    for name, array in response.outputs.items():
        write_tensor(message.outputs[name], array, as_list=response.uses_lists)
    if response.state is not None:
        write_tensor(message.state, response.state)
    if response.versions:
        message.versions.extend(response.versions)
    if error := response.error:
        message.error.CopyFrom(
            pb.Error(code=error.grpc_code, message=str(error), field=error.field)
        )
    if response.draining is not None:
        message.draining.SetInParent()
        for name, ids, state in response.draining:
            agents = message.draining.agents.add(policy=name, agent_ids=ids.tolist())
            write_tensor(agents.state, state)
    return message.SerializeToString()


def policy_info(name: str, policy: Policy, limits: Limits) -> pb.PolicyInfo:
    """What `GetPolicy` tells a client."""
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


def _tensor(tensor: pb.Tensor) -> Tensor:
    dtype = DTYPES.get(tensor.dtype, _NOT_NUMERIC) if tensor.dtype else None
    return Tensor(dtype, tensor.shape[:], tensor.data, tensor.values[:], tensor.strings[:])


def _column(repeated: Any, dtype: type) -> Array | None:
    return np.asarray(repeated, dtype) if repeated else None


def _spec(name: str, spec: ArraySpec) -> pb.TensorSpec:
    return pb.TensorSpec(name=name, dtype=dtype_code(spec.dtype), shape=spec.shape)


def _example(name: str, policy: Policy) -> pb.ActRequest:
    (batch, _), request = policy.example(1), pb.ActRequest(policy=name)
    for key, array in batch.observations.items():
        write_tensor(request.observations[key], array, as_list=array.size <= _MAX_LISTED_ELEMENTS)
    if batch.mask is not None:
        write_tensor(request.mask, batch.mask, as_list=True)
    return request
