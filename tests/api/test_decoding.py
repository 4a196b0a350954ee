"""The two shortcuts in decoding a request, against the parser that they avoid."""

import random
from dataclasses import fields
from itertools import pairwise

import numpy as np
import pytest

from rollcast.api import protobuf
from rollcast.api.stream_decoder import StreamDecoder
from rollcast.errors import InvalidInputError
from rollcast.serving.messages import Tensor
from rollcast.settings import Limits
from rollcast_client.v1 import policy_pb2 as pb
from tests.support.messages import tensor

LIMITS = Limits()


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, Tensor):
        return value.dtype, value.shape, bytes(value.data), value.values, value.strings
    return (value.dtype, value.tobytes()) if isinstance(value, np.ndarray) else value


def outcome(decode, message):
    try:
        request = decode(message, LIMITS)
    except InvalidInputError as error:
        return str(error)
    names = (field.name for field in fields(request) if field.name != "is_reused")
    return {name: plain(getattr(request, name)) for name in names}


def game(draw):
    """One game's messages, which are alike but for their numbers. Some are damaged."""
    is_packed, names = draw.random() < 0.5, draw.choice([["observation"], ["a", "b"]])
    dtype = draw.choice([np.uint8, np.float32])
    for tick in range(110, 140):
        message = pb.ActRequest(policy="npc", tick=tick, outputs=["value"])
        for name in names:
            message.observations[name].CopyFrom(tensor(dtype([draw.randrange(256), 7])))
        message.rewards.extend([draw.random(), 0] if names == ["observation"] else [])
        flags = [draw.random() < 0.3, False]
        if is_packed:
            message.packed_agent_ids, message.packed_reset = draw.randbytes(16), bytes(flags)
        else:
            message.MergeFrom(pb.ActRequest(agent_ids=[5, 900], reset=flags))
        data = bytearray(message.SerializeToString(deterministic=True))
        if draw.random() < 0.3:
            data[draw.randrange(len(data))] = draw.choice(
                [0, 1, 2, 0x12, 0x80, draw.randrange(256)]
            )
        yield bytes(data)


def test_a_streams_decoder_gives_what_the_parser_does():
    refilled = 0
    for seed in range(300):
        decoder = StreamDecoder()
        for message in game(random.Random(seed)):
            assert outcome(decoder, message) == outcome(protobuf.decode_request, message), seed
            refilled += bool(decoder._template and decoder._template.fill(message))
    assert refilled > 300 * 10


def test_observations_that_stay_in_their_message_are_what_the_parser_finds(monkeypatch):
    messages = [message for seed in range(300) for message in game(random.Random(seed))]
    messages += [first + second for first, second in pairwise(messages[:99])]
    expected = [outcome(protobuf.decode_request, message) for message in messages]
    monkeypatch.setattr(protobuf, "_LARGE_BYTES", 0)
    assert [outcome(protobuf.decode_request, message) for message in messages] == expected
    pixels = pb.ActRequest(observations={"a": tensor(np.uint8([1]))}).SerializeToString()
    assert protobuf.decode_request(pixels, LIMITS).observations["a"].data.obj is pixels


@pytest.mark.parametrize(
    "given",
    [
        {"packed_agent_ids": bytes(7)},
        {"packed_agent_ids": bytes(8), "agent_ids": [0]},
        {"packed_reset": b"\2"},
        {"packed_reset": b"\1", "reset": [True]},
    ],
)
def test_a_packed_field_that_is_misshapen_or_doubled_is_refused_by_name(given):
    with pytest.raises(InvalidInputError, match=f"^{next(iter(given))} takes"):
        protobuf.decode_request(pb.ActRequest(**given).SerializeToString(), LIMITS)


@pytest.mark.parametrize("count", [2000, 200_000])
@pytest.mark.parametrize("step", [1, 0.5, 100])
def test_a_long_list_of_values_arrives_unchanged(count, step):
    values = np.arange(count) % 200 * step
    message = pb.ActRequest(policy="p", observations={"o": {"values": values}}, tick=3)
    decoded = protobuf.decode_request(message.SerializeToString(), Limits())
    array = decoded.observations["o"].decode("o")
    assert (decoded.tick, array.tolist(), array.flags.aligned) == (3, values.tolist(), True)
