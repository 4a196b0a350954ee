"""A game that has only `rollcast-client` installed. `test_standalone.py` runs it.

Its arguments are a server's gRPC and HTTP addresses, and the file of a policy that adds up its
observations. The server must end its streams early, with `--max-connection-seconds`.
"""

import asyncio
import re
import sys
import time
from importlib.util import find_spec
from urllib.request import urlopen

import numpy as np

from rollcast_client import AsyncClient, Client, HttpClient, RollcastError, errors
from rollcast_client.v1 import policy_pb2

ADDRESS, URL, POLICY_FILE = sys.argv[1:]
ONES = np.ones((3, 1))


def wait_for_streams_to_end():
    while True:
        with urlopen(f"{URL}/metrics") as response:
            counts = re.findall(r"^rollcast_act_streams\b.* (\S+)$", response.read().decode(), re.M)
        assert counts
        if not any(map(float, counts)):
            return
        time.sleep(0.05)


def error_of(function, *arguments):
    try:
        function(*arguments)
    except RollcastError as error:
        return type(error)


def use_http_client():
    server = HttpClient(URL)
    version = server.push(POLICY_FILE, "adder")["version"]
    job = server.submit("cartpole")
    assert server.cancel(job["id"])["id"] == job["id"]
    assert server.wait(job["id"])["status"] == "cancelled"
    assert error_of(server.remove_policy, "missing") is errors.NotFoundError
    return version


def use_client(version):
    with Client(ADDRESS) as client:
        assert client.policies()["adder"] == version
        assert isinstance(client.describe("adder"), policy_pb2.PolicyInfo)
        assert error_of(client.agent, "missing") is errors.NotFoundError
        with client.agent("cartpole") as agent:
            assert error_of(agent.act, [np.nan] * 4) is errors.InvalidInputError
            assert agent.act([0, 0, 0.1, 1]) == 1

        # Without keep_state, only a hand-over carries the sums to the next stream.
        with client.agents("adder", 3, seed=2**64 - 1, keep_state=False) as agents:
            agents.act(ONES)
            agents.leave([0])
            agents.join([2**63 + 1])
            wait_for_streams_to_end()
            assert agents.act(ONES).tolist() == [[2], [2], [1]]

            agents.submit([[1.0], [np.nan]], ids=[2**63 + 1, 1], skip_invalid=True)
            while (actions := agents.poll()) is None:
                time.sleep(0.01)
            assert (actions.tolist(), list(agents.answer.skipped)) == ([[2], [2]], [1])
            agents.join([5])
            assert agents.actions.tolist() == [[2], [2], [2], [None]]


async def use_async_client():
    async with AsyncClient(ADDRESS) as client:
        async with await client.agent("cartpole") as agent:
            assert await agent.act([0, 0, 0.1, 1]) == 1
        agents = await client.agents("adder", 3, keep_state=False)
        await agents.act(ONES)
        await asyncio.to_thread(wait_for_streams_to_end)
        assert (await agents.act(ONES, reset=[0, 1, 0])).tolist() == [[2], [1], [2]]


assert find_spec("rollcast") is None
use_client(use_http_client())
asyncio.run(use_async_client())
print("done")
