"""The quick way through a request must give what the full way does."""

import grpc
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rollcast.serving.request import Columns
from rollcast.serving.routine import Answered, Routine
from rollcast.settings import Limits
from rollcast_client.v1 import policy_pb2 as pb
from tests.support import policies
from tests.support.messages import BytesStub, RawStream, ones, request

# A field that is overwritten later. It changes nothing, but that the message starts unusually.
UNUSUAL = pb.ActRequest(policy="x").SerializeToString()

CHANGES = st.fixed_dictionaries(
    {
        "number": st.sampled_from([1, 2, 3, np.nan, 3e38]),
        "tick": st.sampled_from([0, 5, 2**64 - 1]),
    },
    optional={"mode": st.integers(0, 2)},
) | st.fixed_dictionaries(
    {"number": st.just(1)},
    optional={
        "agent_ids": st.sampled_from([[0, 1], [1, 0], [1, 7]]),
        "reset": st.just([True, False]),
        "leave": st.just([1]),
        "return_state": st.just(True),
        "outputs": st.just(["log_probability"]),
    },
)


def outcome(call, message):
    try:
        return call(message)
    except grpc.RpcError as error:
        return error.details()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(CHANGES, st.integers(1, 3)), max_size=8))
def test_any_sequence_is_answered_as_if_each_request_were_read_in_full(channel, sequence):
    stub = BytesStub(channel)
    with RawStream(stub) as usual, RawStream(stub) as unusual:
        for change, repeats in sequence:
            fields = {name: value for name, value in change.items() if name != "number"}
            for repeat in range(repeats):
                observations = ones(2) * np.float32(change["number"] - repeat)
                message = request("adder", observations, seed=[3], **fields).SerializeToString()
                assert usual(message) == unusual(UNUSUAL + message)
                assert outcome(stub.Act, message) == outcome(stub.Act, UNUSUAL + message)


@pytest.mark.parametrize("order", [[False] * 6, [False, False, True, True, True, False]])
def test_frame_stacks_survive_routine_ticks_that_skip_the_pipeline(client, order):
    options, random = {"seed": 0, "outputs": ["value"]}, np.random.default_rng(0)
    remote, local = (
        client.agent("atari", **options),
        policies.load(policies.atari()).agent(**options),
    )
    for preprocessed in order:
        image = random.integers(
            256, size=(84, 84, 4) if preprocessed else (210, 160, 3), dtype="u1"
        )
        assert len({each.act(image, preprocessed=preprocessed) for each in (remote, local)}) == 1
        assert remote.outputs == local.outputs


def test_only_the_usual_encoding_becomes_a_routine():
    policy, asked = policies.load(policies.adder()), request("adder", ones(), tick=4)
    columns = Columns.read(asked, policy, Limits())
    answered = Answered(asked, columns, policy, pb.ActResponse(version=policy.version))
    message = asked.SerializeToString()
    assert Routine.learn(message, answered)
    assert not Routine.learn(UNUSUAL + message, answered)
    assert not Routine.learn(message + message, answered)
