import asyncio
import json
import os
import signal

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast.api.http import json_codec, json_text
from rollcast.api.http.converters import encode_response
from rollcast.api.http.json_codec import JsonCodec
from rollcast.api.http.json_text import count_agents
from rollcast.errors import InvalidInputError, LimitError, OverloadedError, UnavailableError
from rollcast.policy.arrays import ArraySpec
from rollcast.serving.messages import ActResponse, Tensor, compact
from rollcast.settings import MIB, Limits
from rollcast.utils.offload import HelperProcess
from tests.support.processes import is_gone, wait_for

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def text(size=0, **fields):
    return json.dumps({"policy": "npc", "observations": [[1, 2]]} | fields).encode().ljust(size)


async def arriving(*chunks, then=None):
    for chunk in chunks:
        yield chunk
    if then:
        await then.wait()


def children():
    return {each for each in psutil.Process().children() if "spawn_main" in str(each.cmdline())}


ROWS = st.recursive(st.integers(), lambda inner: st.lists(inner, max_size=3), max_leaves=6)


@given(st.lists(ROWS, min_size=1), st.booleans(), st.sampled_from([None, 1]), st.integers(1, 40))
def test_agents_are_counted_as_a_parser_counts_them(rows, is_named, indent, chunk_bytes):
    body = {"seed": [1, 2], "observations": {"a": rows, "b": [0] * 99} if is_named else rows}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "_CHUNK_BYTES", chunk_bytes)
        assert count_agents(json.dumps(body, indent=indent).encode(), 10**6) == len(rows)


@pytest.mark.parametrize(
    "body",
    [
        {"observation": [0] * 9},
        {"observation": {"observations": [0] * 9}},
        {"observations": {"a": {"values": [0] * 9}}},
        {"observations": ["go, then stop, then go"]},
        {"observation": '"observations": [0, 0, 0]'},
    ],
)
def test_one_agent_is_never_counted_as_more(body):
    assert count_agents(json.dumps(body).encode(), 10**6) <= 1


async def test_too_many_agents_are_refused_without_a_parser():
    before, body = children(), text(observations=[[0]] * 400_000)[:-9]
    with pytest.raises(LimitError, match="--max-agents"):
        await JsonCodec(Limits()).decode(body, Limits())
    assert children() <= before


async def test_a_large_message_holds_up_no_smaller_one_and_waits_within_a_limit():
    limits, before = Limits(max_waiting_bytes=5 * MIB), children()
    codec, large = JsonCodec(limits), text(2 * MIB, tick=3)
    assert (await codec.decode(large, limits)).tick == 3
    (helper,) = children() - before
    helper.suspend()
    try:
        waiting = asyncio.gather(codec.decode(large, limits), codec.read(arriving(large)))
        assert codec.decode(text(tick=1), limits).tick == 1
        assert (await codec.read(arriving(text(MIB // 2, tick=2)))).tick == 2
        for refused in (codec.decode(large, limits), codec.read(arriving(large))):
            with pytest.raises(OverloadedError, match="--max-waiting-bytes"):
                await refused
        assert not waiting.done()
    finally:
        helper.resume()
    assert [request.tick for request in await waiting] == [3, 3]

    assert (await codec.read(arriving(large, *[b" " * MIB] * 5))).tick == 3
    for broken, field in ((text(MIB, seed=-1), "seed"), (b"{".ljust(MIB), None)):
        with pytest.raises(InvalidInputError, match="Bad request") as refusal:
            await codec.decode(broken, limits)
        assert refusal.value.field == field
    response = ActResponse(7, np.arange(30_000), "v", state=np.ones((30_000, 3), np.uint8))
    assert await codec.encode(response) == encode_response(response)


async def test_a_body_that_stops_arriving_is_refused(monkeypatch):
    monkeypatch.setattr(json_codec, "MAX_STALLED_SECONDS", 0.01)
    with pytest.raises(InvalidInputError, match="No more of the body"):
        await JsonCodec(Limits()).read(arriving(bytes(2 * MIB), then=asyncio.Event()))


def test_a_killed_helper_fails_one_call_and_a_dropped_one_ends():
    helper = HelperProcess()
    os.kill(helper(os.getpid), signal.SIGKILL)
    with pytest.raises(UnavailableError, match="was killed"):
        helper(os.getpid)
    process = psutil.Process(helper(os.getpid))
    del helper
    wait_for(lambda: is_gone(process))


@pytest.mark.parametrize("odd", [255, 256, -1, 0.5, np.nan])
@pytest.mark.parametrize("declared", [None, np.dtype("u1")])
@pytest.mark.parametrize("dtype", ["u1", "i4", "f4", "?"])
def test_a_long_list_is_read_as_a_short_one_is(odd, declared, dtype):
    def read(values):
        spec = ArraySpec(np.dtype(dtype), (2,))
        try:
            return spec.conform(Tensor(declared, values=values).decode("x", spec), "x").tobytes()
        except InvalidInputError as error:
            return str(error)

    assert read(compact(np.float64([1, odd]))) == read([1, odd])
