"""A connection to Rollcast's servers."""

from collections.abc import Sequence
from typing import Any, Self
from weakref import WeakSet

import grpc

from rollcast_client.agents import Agent, VectorAgent
from rollcast_client.crowd import RemoteVectorAgent
from rollcast_client.errors import UnavailableError
from rollcast_client.failures import as_failure
from rollcast_client.remote import Terms
from rollcast_client.replicas import Addresses, Replicas, Tls
from rollcast_client.types import Mode, Seeds
from rollcast_client.v1 import policy_pb2 as pb
from rollcast_client.validation import as_ids


class Client:
    """`address` is one server, a name for several, or a list of either.

    `token` defaults to ROLLCAST_TOKEN. `tls` is True, or the file of the authority to trust.
    `timeout` is how many seconds to wait for an answer, or to look for another replica.
    """

    def __init__(
        self,
        address: Addresses = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: Tls = False,
        timeout: float = 30,
    ) -> None:
        self._replicas = Replicas(address, token, tls, grpc.insecure_channel, grpc.secure_channel)
        self._timeout = timeout
        self._crowds: WeakSet[VectorAgent] = WeakSet()

    def agent(
        self,
        policy: str,
        *,
        seed: int | None = None,
        mode: Mode | None = None,
        agent_id: int = 0,
        outputs: Sequence[str] = (),
        keep_state: bool | None = None,
    ) -> Agent:
        """One agent of `policy`, which is "name", "name@version" or "name@alias"."""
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
        outputs: Sequence[str] = (),
        keep_state: bool | None = None,
    ) -> VectorAgent:
        """Many agents on one stream, at one message a tick.

        `keep_state` fetches their state with every answer, so that they survive a killed server.
        By default that is done while it comes to 64 KiB or less.
        """
        terms = Terms(policy, self.describe(policy), mode, outputs, keep_state)
        crowd = RemoteVectorAgent(
            as_ids(count, agent_ids), seed, terms, self._replicas, self._timeout
        )
        self._crowds.add(crowd)
        return crowd

    def describe(self, policy: str) -> pb.PolicyInfo:
        info: pb.PolicyInfo = self._ask("GetPolicy", pb.GetPolicyRequest(policy=policy))
        return info

    def policies(self) -> dict[str, str]:
        """Each name, with the version that it means now."""
        listed = self._ask("ListPolicies", pb.ListPoliciesRequest())
        return {entry.name: entry.version for entry in listed.policies}

    def close(self) -> None:
        for crowd in list(self._crowds):
            crowd.close()
        for channel in self._replicas.channels:
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, method: str, request: object) -> Any:
        for address, stub, metadata in self._replicas.to_ask():
            try:
                return getattr(stub, method)(request, self._timeout, metadata)
            except grpc.RpcError as error:
                if not isinstance(failure := as_failure(error, address), UnavailableError):
                    break
        raise failure
