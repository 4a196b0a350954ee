"""A connection to Rollcast's servers, for asyncio."""

from collections.abc import Sequence
from typing import Any, Self
from weakref import WeakSet

import grpc

from rollcast_client.agents import AsyncAgent, AsyncVectorAgent
from rollcast_client.crowd import AsyncRemoteVectorAgent
from rollcast_client.errors import UnavailableError
from rollcast_client.failures import as_failure
from rollcast_client.remote import Terms
from rollcast_client.replicas import Addresses, Replicas, Tls
from rollcast_client.types import Mode, Seeds
from rollcast_client.v1 import policy_pb2 as pb
from rollcast_client.validation import as_ids


class AsyncClient:
    """A `Client` whose calls are awaited. Make it inside the event loop that will use it."""

    def __init__(
        self,
        address: Addresses = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: Tls = False,
        timeout: float = 30,
    ) -> None:
        self._replicas = Replicas(
            address, token, tls, grpc.aio.insecure_channel, grpc.aio.secure_channel
        )
        self._timeout = timeout
        self._crowds: WeakSet[AsyncVectorAgent] = WeakSet()

    async def agent(
        self,
        policy: str,
        *,
        seed: int | None = None,
        mode: Mode | None = None,
        agent_id: int = 0,
        outputs: Sequence[str] = (),
        keep_state: bool | None = None,
    ) -> AsyncAgent:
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
        outputs: Sequence[str] = (),
        keep_state: bool | None = None,
    ) -> AsyncVectorAgent:
        terms = Terms(policy, await self.describe(policy), mode, outputs, keep_state)
        crowd = AsyncRemoteVectorAgent(
            as_ids(count, agent_ids), seed, terms, self._replicas, self._timeout
        )
        self._crowds.add(crowd)
        return crowd

    async def describe(self, policy: str) -> pb.PolicyInfo:
        info: pb.PolicyInfo = await self._ask("GetPolicy", pb.GetPolicyRequest(policy=policy))
        return info

    async def policies(self) -> dict[str, str]:
        listed = await self._ask("ListPolicies", pb.ListPoliciesRequest())
        return {entry.name: entry.version for entry in listed.policies}

    async def close(self) -> None:
        for crowd in list(self._crowds):
            crowd.close()
        for channel in self._replicas.channels:
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(self, method: str, request: object) -> Any:
        for address, stub, metadata in self._replicas.to_ask():
            try:
                call = getattr(stub, method)
                return await call(request, timeout=self._timeout, metadata=metadata)
            except grpc.RpcError as error:
                if not isinstance(failure := as_failure(error, address), UnavailableError):
                    break
        raise failure
