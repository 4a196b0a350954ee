import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rollcast_client.v1 import policy_pb2 as pb
from rollcast_client.v1.policy_pb2_grpc import PolicyServiceStub
from tests.support import policies
from tests.support.messages import RawStream, actions, ones, request, tensor
from tests.support.processes import Server

FLAT = np.zeros((1, 4), np.float32)

BAD_REQUESTS = [
    (request("ecko", FLAT), "NOT_FOUND", "no policy 'ecko'. Did you mean 'echo'?"),
    (request("echo@stable", FLAT), "NOT_FOUND", "no alias 'stable'"),
    (request("../echo", FLAT), "INVALID_ARGUMENT", "not a valid policy name"),
    (pb.ActRequest(policy="echo"), "INVALID_ARGUMENT", "needs the observations"),
    (
        request("echo", np.zeros((1, 5))),
        "INVALID_ARGUMENT",
        "shape [4] for each agent, but has [5]",
    ),
    (request("echo", np.zeros(4)), "INVALID_ARGUMENT", "The first axis counts agents"),
    (request("echo", FLAT + np.nan), "INVALID_ARGUMENT", "NaN"),
    (request("atari", np.zeros((1, 210, 160, 3))), "INVALID_ARGUMENT", "uint8, but has float64"),
    (request("echo", pb.Tensor(data=b"abc")), "INVALID_ARGUMENT", "3 bytes"),
    (request("echo", pb.Tensor(values=[1], shape=[2**40, 4])), "INVALID_ARGUMENT", "do not fill"),
    (request("echo", FLAT, reset=[True, True]), "INVALID_ARGUMENT", "one flag for each"),
    (request("echo", FLAT, seed=[1, 2]), "INVALID_ARGUMENT", "one seed"),
    (request("echo", np.zeros((2, 4)), agent_ids=[7, 7]), "INVALID_ARGUMENT", "7 comes twice"),
    (request("echo", FLAT, outputs=["luck"]), "INVALID_ARGUMENT", "no output 'luck'"),
    (request("echo", FLAT, mask=tensor(FLAT == 0)), "INVALID_ARGUMENT", "takes no action mask"),
    (
        request("echo", FLAT, state=tensor(np.eye(1, 32, 31, np.uint8))),
        "INVALID_ARGUMENT",
        "state is not one that Act returned",
    ),
    (
        request("echo", np.zeros((16_385, 4))),
        "RESOURCE_EXHAUSTED",
        "limit of 16,384 (--max-agents)",
    ),
    (request("adder", ones() * 3e38, state=tensor(ones())), "INVALID_ARGUMENT", "state is not one"),
]


def refusal(stub, message):
    with pytest.raises(grpc.RpcError) as caught:
        stub.Act(message)
    return caught.value.code().name, caught.value.details()


def test_the_simplest_call_is_a_name_and_a_list_of_numbers(stub):
    response = stub.Act(request("echo", pb.Tensor(values=[0, 0, 9, 0]), tick=41))
    assert (response.actions.values, response.tick) == ([2], 41)
    assert response.version == policies.load(policies.echo()).version


@pytest.mark.parametrize(
    ("message", "code", "complaint"), BAD_REQUESTS, ids=[bad[2] for bad in BAD_REQUESTS]
)
def test_a_bad_call_is_told_why_and_costs_a_stream_nothing(stub, message, code, complaint):
    found_code, details = refusal(stub, message)
    assert found_code == code
    assert complaint in details
    with RawStream(stub) as stream:
        stream(request("adder", ones()))
        error = stream(message).error
        assert (error.code, error.message) == (code, details)
        assert actions(stream(request("adder", ones()))) == [2]


def test_state_travels_with_the_caller_between_two_replicas(stub, data):
    alone = policies.load(policies.adder()).agents(3, seed=4, mode="sample")
    with Server(data, "--workers", 0) as other, grpc.insecure_channel(other.grpc) as channel:
        replicas, state = [stub, PolicyServiceStub(channel)], None
        for step in range(10):
            reset = [step == 3, step == 6, False]
            message = request(
                "adder", ones(3), state=state, seed=[4], mode=pb.MODE_SAMPLE, reset=reset
            )
            response = replicas[step % 2].Act(message)
            assert actions(response) == alone.act(ones(3), reset=reset).ravel().tolist()
            state = response.state


def test_state_that_does_not_fit_is_refused_never_reset(stub):
    state = np.frombuffer(stub.Act(request("adder", ones())).state.data, np.uint8)[None]
    poisoned = np.hstack([state[:, :-4], np.float32([[np.nan]]).view(np.uint8)])
    others = stub.Act(request("echo", FLAT)).state
    for bad in (tensor(state[:, :-1]), tensor(np.vstack([state, state])), tensor(poisoned), others):
        code, details = refusal(stub, request("adder", ones(), state=bad))
        assert (code, "state" in details) == ("INVALID_ARGUMENT", True)


def test_on_a_stream_agents_join_reset_and_leave_by_id(stub):
    with RawStream(stub) as stream:

        def act(ids, **fields):
            return actions(stream(request("adder", ones(len(ids)), agent_ids=ids, **fields)))

        assert act([9, 2**64 - 1]) == [1, 1]
        assert act([5, 9]) == [1, 2]
        assert act([2**64 - 1, 9, 5], reset=[False, False, True]) == [2, 3, 1]
        assert act([9, 5], leave=[9]) == [1, 2]
        assert not stream(pb.ActRequest(policy="adder", leave=[5])).HasField("error")
        assert stream(request("adder", ones() * np.nan, leave=[9])).HasField("error")
        assert act([5, 9]) == [1, 2]


def test_a_stream_returns_and_takes_state(stub):
    with RawStream(stub) as first, RawStream(stub) as second:
        assert not first(request("adder", ones())).HasField("state")
        state = first(request("adder", ones(), return_state=True)).state
        assert actions(second(request("adder", ones(), state=state))) == [3]
        assert actions(second(request("adder", ones()))) == [4]


@pytest.mark.parametrize("streamed", [True, False])
def test_an_agent_stays_on_its_version_until_it_resets(server, stub, streamed):
    name = f"changing-{streamed}"
    old = server.upload(name, policies.adder(gain=1, memory=3))
    with RawStream(stub) as stream:
        last = None

        def act(**fields):
            nonlocal last
            state = last.state if last and not streamed else None
            last = (stream if streamed else stub.Act)(request(name, ones(3), state=state, **fields))
            return actions(last), last.version, last.versions

        act()
        new = server.upload(name, policies.adder(gain=100))
        assert act() == ([2, 2, 2], old, [])
        assert act(reset=[False, True, False]) == ([3, 100, 3], new, [old, new, old])
        assert act() == ([4, 200, 4], new, [old, new, old])
        assert act(upgrade=True) == ([100, 300, 100], new, [])
        assert act() == ([200, 400, 200], new, [])


def test_a_message_past_grpcs_default_size_works(stub):
    stacks = np.full((149, 84, 84, 4), 3, np.uint8)
    response = stub.Act(request("atari", stacks, preprocessed=True, outputs=["value"]))
    assert np.frombuffer(response.outputs["value"].data, np.float32).tolist() == [3] * 149


@pytest.mark.parametrize("name", ["echo", "adder", "atari", "masked"])
def test_the_example_request_of_every_policy_is_accepted(stub, name):
    info = stub.GetPolicy(pb.GetPolicyRequest(policy=name))
    response = stub.Act(info.example)
    assert response.actions.shape == [1, *info.action.shape]
    assert response.state.shape == [1, info.state_bytes]


def test_health_and_reflection_are_standard(channel):
    service = "rollcast.v1.PolicyService"
    status = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert status.status == health_pb2.HealthCheckResponse.SERVING
    assert service in ProtoReflectionDescriptorDatabase(channel).get_services()


TENSORS = st.builds(
    pb.Tensor,
    dtype=st.integers(0, 14),
    shape=st.lists(st.integers(-1, 4), max_size=3),
    data=st.sampled_from([b"", bytes(4), b"\xff" * 16, bytes(36)]),
    values=st.sampled_from([[], [1.0], [0.5] * 4, [1e300] * 4]),
    strings=st.sampled_from([[], [], ["a"]]),
)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.builds(
        request,
        st.sampled_from(["echo", "adder", "masked"]),
        TENSORS | st.sampled_from([FLAT, ones()]),
        mask=st.none() | TENSORS,
        state=st.none() | TENSORS,
        reset=st.lists(st.booleans(), max_size=2),
        seed=st.lists(st.integers(0, 2**64 - 1), max_size=2),
        mode=st.integers(0, 3),
        preprocessed=st.booleans(),
    )
)
def test_no_message_is_an_internal_error(stub, message):
    with RawStream(stub) as stream:
        assert stream(message).error.code in ("", "INVALID_ARGUMENT")


def test_a_stream_describes_a_policy_as_get_policy_does(stub):
    with RawStream(stub) as stream:
        response = stream(pb.ActRequest(policy="adder", describe=True, tick=3))
        assert response.tick == 3
        assert response.info == stub.GetPolicy(pb.GetPolicyRequest(policy="adder"))
        assert stream(request("adder", ones(), describe=True)).error.field == "describe"
