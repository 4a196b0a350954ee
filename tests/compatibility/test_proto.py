"""The proto, and the Python modules that are generated from it."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from rollcast.v1 import policy_pb2, policy_pb2_grpc
from rollcast.v1.policy_pb2 import ActRequest, Draining, Tensor
from rollcast.v1.policy_pb2_grpc import (
    PolicyService,
    PolicyServiceServicer,
    PolicyServiceStub,
    add_PolicyServiceServicer_to_server,
)
from tests.compatibility.released import lost, sections

FILE, SERVICE = "rollcast/v1/policy.proto", "rollcast.v1.PolicyService"
Field = descriptor_pb2.FieldDescriptorProto


def declarations(descriptor):
    file = descriptor_pb2.FileDescriptorProto.FromString(descriptor.serialized_pb)
    yield f"file {file.name}, package {file.package}, {file.syntax}"
    yield f"csharp_namespace {file.options.csharp_namespace}"
    for service in file.service:
        for rpc in service.method:
            takes = "stream " * rpc.client_streaming + rpc.input_type
            gives = "stream " * rpc.server_streaming + rpc.output_type
            yield f"rpc {service.name}.{rpc.name}({takes}) returns ({gives})"
    yield from members(file.enum_type, file.message_type, "")


def members(enums, messages, prefix):
    for enum in enums:
        yield from (f"{prefix}{enum.name}.{each.name} = {each.number}" for each in enum.value)
    for message in messages:
        name = prefix + message.name
        yield f"{'map' if message.options.map_entry else 'message'} {name}"
        for field in message.field:
            label = Field.Label.Name(field.label).removeprefix("LABEL_").lower()
            kind = field.type_name or Field.Type.Name(field.type).removeprefix("TYPE_").lower()
            oneof = " in a oneof" * field.HasField("oneof_index")
            yield f"{name}.{field.name} = {field.number}: {label} {kind}{oneof}"
        yield from members(message.enum_type, message.nested_type, f"{name}.")


def test_the_module_declares_what_it_did():
    assert descriptor_pool.Default().FindFileByName(FILE) is policy_pb2.DESCRIPTOR
    assert lost(sections("proto.txt")[FILE], list(declarations(policy_pb2.DESCRIPTOR))) == []


def test_the_server_reflects_the_same_and_is_healthy(released_server):
    with grpc.insecure_channel(released_server.grpc) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert SERVICE in database.get_services()
        file = descriptor_pool.DescriptorPool(database).FindServiceByName(SERVICE).file
        assert lost(sections("proto.txt")[FILE], list(declarations(file))) == []
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.parametrize("module", [policy_pb2, policy_pb2_grpc], ids=["messages", "service"])
def test_a_module_gives_its_names_however_it_is_imported(module):
    path = "rollcast.v1." + ("policy_pb2" if module is policy_pb2 else "policy_pb2_grpc")
    for name in sections("proto.txt")[path]:
        assert getattr(import_module(path), name) is getattr(module, name)


def test_messages_pickle():
    request = ActRequest(policy="pole", observations={"observation": Tensor(values=[1, 2])})
    for message in (request, Draining.Agents(policy="pole", agent_ids=[3])):
        assert pickle.loads(pickle.dumps(message)) == message


def test_a_pickle_from_the_first_release_loads():
    pickled = b"crollcast.v1.policy_pb2\nActRequest\n(tR(dVserialized\nC\x06\n\x04polesb."
    assert pickle.loads(pickled) == ActRequest(policy="pole")


def test_a_user_can_implement_the_service():
    class Echo(PolicyServiceServicer):
        def Act(self, request, context):  # noqa: N802
            return policy_pb2.ActResponse(tick=request.tick)

    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads)
        add_PolicyServiceServicer_to_server(Echo(), server)
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            with grpc.insecure_channel(address) as channel:
                stub = PolicyServiceStub(channel)
                assert stub.Act(ActRequest(tick=7)).tick == 7
                with pytest.raises(grpc.RpcError) as refusal:
                    stub.ListPolicies(policy_pb2.ListPoliciesRequest())
                assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED
        finally:
            server.stop(0).wait()
    for method in ("Act", "ActStream", "GetPolicy", "ListPolicies"):
        assert all(callable(getattr(each, method)) for each in (stub, Echo, PolicyService))
