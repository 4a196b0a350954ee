"""Every transport gives the actions that the policy gives in process."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict
from websockets.sync.client import connect

from rollcast import Policy
from rollcast_client.tensors import read_tensor
from rollcast_client.v1 import policy_pb2 as pb
from tests.support import policies
from tests.support.messages import RawStream, actions, request, tensor

TICKS, IDS = 40, [3, 2**40, 7]
TRANSPORTS = ["unary", "stream", "packed stream", "binary", "packed binary", "JSON", "POST"]


def as_json(message):
    observations = read_tensor(message.observations["observation"]).tolist()
    document = MessageToDict(message, preserving_proto_field_name=True)
    return document | {"observations": observations, "mode": "sample"}


def opened(transport, server, stub, stack):
    """A function from a request to its actions, or None if it is refused. It keeps any state."""
    state = None

    def unary(message):
        nonlocal state
        message.state.CopyFrom(state or tensor(np.zeros((len(message.agent_ids), 32), np.uint8)))
        state = (response := stub.Act(message)).state
        return actions(response)

    def post(message):
        nonlocal state
        answer = server.http.post("/act", json=as_json(message) | {"state": state}).json()
        state = answer["state"]
        return np.ravel(answer["actions"]).tolist()

    def over_json(message):
        socket.send(json.dumps(as_json(message)))
        return np.ravel(json.loads(socket.recv())["actions"]).tolist()

    def binary(message):
        socket.send(message.SerializeToString())
        return pb.ActResponse.FromString(socket.recv())

    def streamed(message):
        if "packed" in transport:
            message.packed_agent_ids = np.uint64(message.agent_ids).tobytes()
            message.packed_reset = bytes(list(message.reset))
            del message.agent_ids[:], message.reset[:]
        response = exchange(message)
        assert response.tick == message.tick
        return None if response.HasField("error") else actions(response)

    protocols = ["rollcast.v1.protobuf"] if "binary" in transport else None
    socket = stack.enter_context(connect(f"{server.ws}/act", subprotocols=protocols, proxy=None))
    exchange = binary if protocols else stack.enter_context(RawStream(stub))
    return {"unary": unary, "POST": post, "JSON": over_json}.get(transport, streamed)


@pytest.mark.parametrize(("name", "width"), [("adder", 1), ("cartpole", 4)])
def test_actions_are_the_same_everywhere_whatever_shares_the_batch(server, stub, name, width):
    draw = np.random.default_rng(0)
    observations = draw.normal(0, 0.05, (TICKS, len(IDS), width)).astype(np.float32)
    resets = (draw.random((TICKS, len(IDS))) < 0.1) | (np.arange(TICKS) == 0)[:, None]
    policy = policies.load(policies.adder()) if name == "adder" else Policy.load(policies.CARTPOLE)
    local = policy.agents(len(IDS), seed=5, mode="sample", agent_ids=IDS)
    expected = np.array([local.act(x, reset=r) for x, r in zip(observations, resets, strict=True)])

    def play(transport, rows, spoiled=()):
        with ExitStack() as stack:
            act, found = opened(transport, server, stub, stack), []
            for tick in range(TICKS):
                fields = {"agent_ids": IDS[rows], "seed": [5], "mode": pb.MODE_SAMPLE, "tick": tick}
                fields["reset"] = resets[tick, rows].tolist()
                if tick in spoiled:
                    assert act(request(name, observations[tick, rows] * np.nan, **fields)) is None
                found.append(act(request(name, observations[tick, rows], **fields)))
        assert found == expected[:, rows].reshape(TICKS, -1).tolist(), transport

    with ThreadPoolExecutor(20) as games:
        running = [
            games.submit(play, t, rows) for t in TRANSPORTS for rows in (np.s_[:], np.s_[1:2])
        ]
        running += [games.submit(play, t, np.s_[:], range(TICKS)) for t in TRANSPORTS[1:5]]
        for game in running:
            game.result()


def test_numbers_that_need_converting_are_read_afresh_from_each_message(stub):
    with RawStream(stub) as stream:
        totals = [actions(stream(request("adder", np.float64([[n]])))) for n in range(1, 7)]
    assert totals == [[1], [3], [6], [10], [15], [21]]


def test_a_binary_socket_answers_a_broken_frame_and_goes_on(server):
    with connect(f"{server.ws}/act", subprotocols=["rollcast.v1.protobuf"], proxy=None) as socket:
        socket.send('{"policy": "adder"}')
        assert "not an ActRequest" in pb.ActResponse.FromString(socket.recv()).error.message
        socket.send(request("adder", np.float32([[2]])).SerializeToString())
        assert actions(pb.ActResponse.FromString(socket.recv())) == [2]


def test_an_error_has_the_tick_of_a_request_that_cannot_be_decoded(server, stub):
    with RawStream(stub) as stream:
        response = stream(request("adder", np.float32([[2]]), tick=9, packed_reset=b"\2"))
    assert (response.tick, response.error.field) == (9, "reset")
    with connect(f"{server.ws}/act", proxy=None) as socket:
        socket.send('{"policy": "adder", "observations": [[1], []], "tick": 9}')
        response = json.loads(socket.recv())
    assert (response["tick"], response["error"]["code"]) == (9, "INVALID_ARGUMENT")


def test_protobuf_without_the_subprotocol_is_told_its_name(server):
    with connect(f"{server.ws}/act", proxy=None) as socket:
        socket.send(request("adder", np.float32([[2]])).SerializeToString())
        assert "rollcast.v1.protobuf" in json.loads(socket.recv())["error"]["message"]
