"""The agents that a stream is to forget, and the last rewards of their episodes."""

import logging

from rollcast_client.types import Array
from rollcast_client.v1 import policy_pb2 as pb

logger = logging.getLogger("rollcast_client")


class Leaves:
    """The leaves that a stream has not confirmed yet, oldest first."""

    def __init__(self) -> None:
        self._ids: list[int] = []
        self._serials: list[int] = []
        self._rewards: list[float] = []
        self._written = 0

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, ids: Array, serials: Array, rewards: Array) -> None:
        """Queue these agents' leaves for the next request."""
        self._ids += ids.tolist()
        self._serials += serials.tolist()
        self._rewards += rewards.tolist()

    def add_rewards(self, serials: Array, rewards: Array) -> None:
        """Add to the last rewards of agents that have left."""
        places = {serial: place for place, serial in enumerate(self._serials)}
        for serial, reward in zip(serials.tolist(), rewards.tolist(), strict=True):
            if serial in places:
                self._rewards[places[serial]] += reward

    def write(self, request: pb.ActRequest, with_rewards: bool) -> None:
        """Put every leave in the request. They stay here until `confirm`."""
        self._written = len(self)
        if not self._ids:
            return
        # Of the agents that have had one id, the stream can hold only the first.
        by_id = dict(zip(reversed(self._ids), reversed(self._rewards), strict=True))
        request.leave.extend(reversed(by_id))
        if with_rewards:
            request.leave_rewards.extend(reversed(by_id.values()))

    def confirm(self) -> None:
        """Forget the leaves of the last request, which the server has taken."""
        if count := self._written:
            del self._ids[:count], self._serials[:count], self._rewards[:count]
            self._written = 0


def warn_uncounted(count: int, cause: str) -> None:
    """Log that episodes have ended whose returns no server has confirmed."""
    if count:
        logger.warning("The returns of %d episodes may not be counted. %s", count, cause)
