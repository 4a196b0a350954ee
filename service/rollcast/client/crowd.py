"""Agents whose policy runs on a server."""

from collections.abc import Callable

from rollcast.agents import Array, Crowd, Seeds
from rollcast.client.messages import Messages
from rollcast.client.stream import Stream
from rollcast.errors import UnavailableError


class RemoteCrowd(Crowd):
    def __init__(
        self, ids: Array, seed: Seeds, messages: Messages, open_stream: Callable[[], Stream]
    ) -> None:
        super().__init__(ids, seed)
        self._messages = messages
        self._open_stream = open_stream
        self._stream: Stream | None = None
        self._joined = False
        self._lost = False

    def _act(
        self,
        observations: dict[str, Array],
        reset: Array | None,
        mask: Array | None,
        preprocessed: bool,
    ) -> Array:
        if self._lost and (reset is None or not reset.all()):
            raise UnavailableError(
                "The stream broke, and the agents' memory with it. Call reset()."
            )
        seeds = None if self._joined else self._seeds
        request = self._messages.request(observations, reset, mask, preprocessed, seeds)
        self._stream = self._stream or self._open_stream()
        try:
            response = self._stream.exchange(request)
        except BaseException:
            had_memory = self._joined or self._lost
            self._forget()
            self._lost = had_memory
            raise
        actions, self.outputs = self._messages.read(response)
        self.version, self._joined, self._lost = response.version, True, False
        return actions

    def _forget(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream, self._joined, self._lost = None, False, False
