"""A connection to a Rollcast server."""

import os
from collections.abc import Sequence
from typing import Self
from weakref import WeakSet

import grpc

from rollcast.agents import Agent, Crowd, Mode, Seeds, as_ids
from rollcast.client.crowd import RemoteCrowd
from rollcast.client.failures import reporting
from rollcast.client.messages import Messages
from rollcast.client.stream import Stream
from rollcast.v1 import policy_pb2 as pb
from rollcast.v1.policy_pb2_grpc import PolicyServiceStub

# The server's limit on a message is the only one: GetPolicy publishes it, and `Messages` obeys it.
CHANNEL_OPTIONS = (
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.keepalive_time_ms", 20_000),
)


class Client:
    """`token` defaults to ROLLCAST_TOKEN. `timeout`, in seconds, bounds the calls that look up."""

    def __init__(
        self, address: str = "127.0.0.1:50051", *, token: str | None = None, timeout: float = 30
    ) -> None:
        token = token or os.environ.get("ROLLCAST_TOKEN")
        self._address = address
        self._timeout = timeout
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
        self._stub = PolicyServiceStub(self._channel)
        self._crowds: WeakSet[Crowd] = WeakSet()

    def agent(
        self,
        policy: str,
        *,
        seed: int | None = None,
        mode: Mode | None = None,
        agent_id: int = 0,
        outputs: Sequence[str] = (),
    ) -> Agent:
        """One agent of `policy`, which is "name", "name@version" or "name@alias"."""
        crowd = self.agents(policy, 1, seed=seed, mode=mode, agent_ids=[agent_id], outputs=outputs)
        return Agent(crowd)

    def agents(
        self,
        policy: str,
        count: int,
        *,
        seed: Seeds = None,
        mode: Mode | None = None,
        agent_ids: Sequence[int] | None = None,
        outputs: Sequence[str] = (),
    ) -> Crowd:
        """Many agents on one stream, at one message a tick."""
        ids = as_ids(count, agent_ids)
        messages = Messages(policy, self.describe(policy), ids, mode, outputs)
        crowd = RemoteCrowd(ids, seed, messages, self._open_stream)
        self._crowds.add(crowd)
        return crowd

    def describe(self, policy: str) -> pb.PolicyInfo:
        request = pb.GetPolicyRequest(policy=policy)
        with reporting(self._address):
            info: pb.PolicyInfo = self._stub.GetPolicy(request, self._timeout, self._metadata)
        return info

    def policies(self) -> dict[str, str]:
        """Each name, with the version that it means now."""
        with reporting(self._address):
            listed = self._stub.ListPolicies(
                pb.ListPoliciesRequest(), self._timeout, self._metadata
            )
        return {entry.name: entry.version for entry in listed.policies}

    def close(self) -> None:
        for crowd in list(self._crowds):
            crowd.close()
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_stream(self) -> Stream:
        return Stream(self._address, self._stub, self._metadata)
