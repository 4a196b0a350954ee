import asyncio
import json

import pytest

from rollcast.api.http.converters import decode_request, encode_response
from rollcast.serving.sessions import SessionManager, Transport

pytestmark = pytest.mark.anyio


class Connection:
    """A session over two queues."""

    def __init__(self, manager):
        self._requests, self._responses = asyncio.Queue(), asyncio.Queue()
        ends = (self._requests.get, self._responses.put)
        self.task = asyncio.create_task(
            manager.serve(Transport(*ends, decode_request, encode_response))
        )

    def send(self, **fields):
        self._requests.put_nowait(json.dumps({"policy": "adder"} | fields).encode())

    async def receive(self):
        return json.loads(await self._responses.get())

    async def close(self):
        self._requests.put_nowait(None)
        await self.task


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_session_gives_back_its_state_however_it_ends(serving, is_cancelled):
    connection = Connection(SessionManager(serving.handler, None))
    connection.send(observations=[[1], [1]])
    await connection.receive()
    assert (serving.metric("streams"), serving.metric("state_bytes")) == (1, 72)
    connection.send(observations=[[1], [1], [1]])
    await asyncio.sleep(0)
    if is_cancelled:
        connection.task.cancel()
    await asyncio.gather(connection.close(), return_exceptions=is_cancelled)
    assert (serving.metric("streams"), serving.metric("state_bytes")) == (0, 0)


async def test_a_refusal_carries_its_tick_and_the_session_goes_on(serving):
    connection = Connection(SessionManager(serving.handler, None))
    for tick, observation in enumerate([[1], [1, 2], [1]], 7):
        connection.send(observation=observation, tick=tick)
    _, refusal, last = [await connection.receive() for _ in range(3)]
    assert (refusal["tick"], refusal["error"]["code"]) == (8, "INVALID_ARGUMENT")
    assert (last["tick"], last["actions"]) == (9, [[2]])
    await connection.close()


async def test_draining_waits_for_the_answer_under_way_and_returns_its_state(serving):
    manager = SessionManager(serving.handler, None)
    connection = Connection(manager)
    connection.send(observations=[[1], [5]], agent_ids=[9, 2])
    await asyncio.sleep(0)
    draining = asyncio.create_task(manager.drain(60))
    assert (await connection.receive())["actions"] == [[1], [5]]
    (agents,) = (await connection.receive())["draining"]["agents"]
    await connection.close()
    await draining

    late = Connection(manager)
    assert (await late.receive())["draining"] == {"agents": []}
    elsewhere = Connection(SessionManager(serving.handler, None))
    elsewhere.send(**agents, observations=[[1], [1]])
    assert (agents["agent_ids"], (await elsewhere.receive())["actions"]) == ([2, 9], [[6], [2]])
    await asyncio.gather(late.close(), elsewhere.close())
