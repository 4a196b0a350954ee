"""The clients for actions: `Client` blocks, and `AsyncClient` is awaited."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from rollcast_client.agents import Agent, AsyncAgent, AsyncVectorAgent, VectorAgent
from rollcast_client.errors import UnavailableError
from rollcast_client.messages import AgentOptions
from rollcast_client.remote import AsyncRemoteVectorAgent, RemoteVectorAgent
from rollcast_client.replicas import Addresses, Replicas
from rollcast_client.types import Mode, Seeds, Tls
from rollcast_client.v1 import policy_pb2 as pb
from rollcast_client.validation import as_names

AnyRemote = TypeVar("AnyRemote", RemoteVectorAgent, AsyncRemoteVectorAgent)


class _BaseClient(Generic[AnyRemote]):
    _is_async = False

    def __init__(
        self,
        address: Addresses = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: Tls = False,
        timeout: float = 30,
    ) -> None:
        self._replicas = Replicas(address, token, tls, is_async=self._is_async)
        self._timeout = timeout
        self._open_agents: WeakSet[AnyRemote] = WeakSet()


class Client(_BaseClient[RemoteVectorAgent]):
    """A connection to one or more Rollcast servers, which makes agents that act through it.

    `address` is gRPC's "host:port", a ws:// or wss:// address of the HTTP port, or a list of them.
    A host name may resolve to several replicas.
    `token` defaults to ROLLCAST_TOKEN. `tls` is True, or the path of a CA certificate.
    `timeout` is how many seconds to wait for a response, or to look for another replica.
    While there is another to try, a replica that is silent for five seconds is passed over.
    """

    def agent(
        self,
        policy: str,
        *,
        seed: int | None = None,
        mode: Mode | None = None,
        agent_id: int = 0,
        outputs: str | Sequence[str] = (),
        keep_state: bool | None = None,
    ) -> Agent:
        """Make one agent of `policy`, which is "name", "name@version" or "name@alias"."""
        options: dict[str, Any] = {"mode": mode, "outputs": outputs, "keep_state": keep_state}
        return Agent(self.agents(policy, 1, seed=seed, agent_ids=[agent_id], **options))

    def agents(
        self,
        policy: str,
        count: int,
        *,
        seed: Seeds = None,
        mode: Mode | None = None,
        agent_ids: Sequence[int] | None = None,
        outputs: str | Sequence[str] = (),
        keep_state: bool | None = None,
    ) -> VectorAgent:
        """Make `count` agents, or none yet, that share one stream and one message per tick.

        `keep_state` fetches their state with every response, so that they survive a killed server.
        By default it is on while a request's state is 64 KiB or less, or 256 KiB for `submit`.
        """
        options = AgentOptions(policy, self.describe(policy), mode, as_names(outputs), keep_state)
        agents = RemoteVectorAgent(count, agent_ids, seed, options, self._replicas, self._timeout)
        self._open_agents.add(agents)
        return agents

    def describe(self, policy: str) -> pb.PolicyInfo:
        """Fetch a policy's version, shapes and manifest, and the server's limits."""
        info: pb.PolicyInfo = self._describe(policy)
        return info

    def policies(self) -> dict[str, str]:
        """Fetch the name and latest version of every policy."""
        response = self._describe(None)
        return {entry.name: entry.version for entry in response.policies}

    def close(self) -> None:
        """Close this client's agents and connections."""
        self._replicas.is_closed = True
        RemoteVectorAgent.close_all(self._open_agents)
        for replica in self._replicas.all:
            replica.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _describe(self, policy: str | None) -> Any:
        for replica, wait in self._replicas.attempts(self._timeout):
            try:
                return replica.describe(policy, wait)
            except UnavailableError as error:
                failure = error
        raise failure


class AsyncClient(_BaseClient[AsyncRemoteVectorAgent]):
    """A `Client` whose methods are awaited. Make it inside the event loop that will use it."""

    _is_async = True

    async def agent(
        self,
        policy: str,
        *,
        seed: int | None = None,
        mode: Mode | None = None,
        agent_id: int = 0,
        outputs: str | Sequence[str] = (),
        keep_state: bool | None = None,
    ) -> AsyncAgent:
        """Make one agent, as `Client.agent` does."""
        options: dict[str, Any] = {"mode": mode, "outputs": outputs, "keep_state": keep_state}
        return AsyncAgent(await self.agents(policy, 1, seed=seed, agent_ids=[agent_id], **options))

    async def agents(
        self,
        policy: str,
        count: int,
        *,
        seed: Seeds = None,
        mode: Mode | None = None,
        agent_ids: Sequence[int] | None = None,
        outputs: str | Sequence[str] = (),
        keep_state: bool | None = None,
    ) -> AsyncVectorAgent:
        """Make `count` agents that share one stream, as `Client.agents` does."""
        options = AgentOptions(
            policy, await self.describe(policy), mode, as_names(outputs), keep_state
        )
        agents = AsyncRemoteVectorAgent(
            count, agent_ids, seed, options, self._replicas, self._timeout
        )
        agents.closing_tasks = self._closing_tasks
        self._open_agents.add(agents)
        return agents

    async def describe(self, policy: str) -> pb.PolicyInfo:
        """Fetch a policy's version, shapes and manifest, and the server's limits."""
        info: pb.PolicyInfo = await self._describe(policy)
        return info

    async def policies(self) -> dict[str, str]:
        """Fetch the name and latest version of every policy."""
        response = await self._describe(None)
        return {entry.name: entry.version for entry in response.policies}

    async def close(self) -> None:
        """Close this client's agents and connections."""
        self._replicas.is_closed = True
        for agents in list(self._open_agents):
            agents.close()
        if self._closing_tasks:
            await asyncio.wait(self._closing_tasks)
        for replica in self._replicas.all:
            await replica.close_async()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def _closing_tasks(self) -> set["asyncio.Task[None]"]:
        return set()

    async def _describe(self, policy: str | None) -> Any:
        for replica, wait in self._replicas.attempts(self._timeout):
            try:
                return await replica.describe_async(policy, wait)
            except UnavailableError as error:
                failure = error
        raise failure
