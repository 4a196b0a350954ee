"""What GetPolicy tells a client."""

from rollcast.policy.arrays import ArraySpec
from rollcast.serving.cache import LoadedPolicy
from rollcast.settings import Limits
from rollcast_client.tensors import MODES, dtype_code, write_tensor
from rollcast_client.v1 import policy_pb2 as pb

_READABLE_ELEMENTS = 256


def describe(served: LoadedPolicy, limits: Limits) -> pb.PolicyInfo:
    policy = served.batcher.policy
    manifest = policy.manifest
    return pb.PolicyInfo(
        name=served.reference.name,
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
        example=_example(served),
    )


def _spec(name: str, spec: ArraySpec) -> pb.TensorSpec:
    return pb.TensorSpec(name=name, dtype=dtype_code(spec.dtype), shape=spec.shape)


def _example(served: LoadedPolicy) -> pb.ActRequest:
    tick = served.batcher.policy.example_input(1)
    request = pb.ActRequest(policy=served.reference.name)
    for name, batch in tick.observations.items():
        write_tensor(request.observations[name], batch, plain=batch.size <= _READABLE_ELEMENTS)
    if tick.mask is not None:
        write_tensor(request.mask, tick.mask, plain=True)
    return request
