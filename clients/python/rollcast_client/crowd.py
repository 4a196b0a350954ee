"""Agents whose policy runs on a server, and that move to another when they must."""

import asyncio
import time
from itertools import cycle
from typing import Any

from rollcast_client.agents import ActInputs, AsyncVectorAgent, VectorAgent
from rollcast_client.errors import ConflictError, UnavailableError
from rollcast_client.failures import pauses
from rollcast_client.remote import AnyStream, RemoteMembers, Terms
from rollcast_client.replicas import Replicas
from rollcast_client.stream import AsyncStream, Stream
from rollcast_client.types import Array, Seeds


class _Connected(RemoteMembers[AnyStream]):
    def __init__(
        self, ids: Array, seed: Seeds, terms: Terms, replicas: Replicas[Any], timeout: float
    ) -> None:
        super().__init__(ids, seed, terms)
        self._turns = cycle(replicas.in_turn())
        self._timeout = timeout

    def _after(self, error: BaseException) -> UnavailableError:
        """An exchange was cut short, so its stream is out of step. Raise unless another may do."""
        self._hang_up()
        if not isinstance(error, UnavailableError):
            raise error
        return error


class RemoteVectorAgent(_Connected[Stream], VectorAgent):
    def _act(self, call: ActInputs) -> Array:
        for pause in pauses(self._timeout):
            if pause:
                time.sleep(pause)
            request = self._request(call)
            try:
                self._stream = self._stream or Stream(next(self._turns))
                self._heed_draining(response := self._stream.exchange(request, self._timeout))
            except BaseException as error:
                failure = self._after(error)
            else:
                return self._read(response)
        raise failure


class AsyncRemoteVectorAgent(_Connected[AsyncStream], AsyncVectorAgent):
    _is_acting = False

    async def _act(self, call: ActInputs) -> Array:
        if self._is_acting:
            raise ConflictError("These agents are still waiting for their last act().")
        self._is_acting = True
        try:
            return await self._act_somewhere(call)
        finally:
            self._is_acting = False

    async def _act_somewhere(self, call: ActInputs) -> Array:
        for pause in pauses(self._timeout):
            if pause:
                await asyncio.sleep(pause)
            request = self._request(call)
            try:
                self._stream = self._stream or AsyncStream(next(self._turns))
                self._heed_draining(response := await self._stream.exchange(request, self._timeout))
            except BaseException as error:
                failure = self._after(error)
            else:
                return self._read(response)
        raise failure
