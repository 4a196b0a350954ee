"""Decoding a stream's requests, most of which differ from the last only in their numbers."""

from contextlib import suppress
from itertools import pairwise
from operator import itemgetter

import numpy as np

from rollcast.api import wire
from rollcast.api.protobuf import decode_request
from rollcast.serving.messages import ActRequest
from rollcast.settings import Limits
from rollcast_client.v1 import policy_pb2 as pb

_MAX_BYTES = 32 << 10  # A stream keeps a copy, and parsing is a small part of a larger one's cost.
_RESETS = (pb.ActRequest.PACKED_RESET_FIELD_NUMBER, pb.ActRequest.RESET_FIELD_NUMBER)


class StreamDecoder:
    """Decodes one stream's requests. It may refill a request that it returned before."""

    def __init__(self) -> None:
        self._template: _Template | None = None
        self._length = self._misses = 0

    def __call__(self, message: bytes, limits: Limits) -> ActRequest:
        if self._template and (request := self._template.fill(message)):
            self._length, self._misses = len(message), 0
            return request
        request = decode_request(message, limits)
        self._misses = self._misses + 1 if len(message) == self._length else 0
        self._length = len(message)
        # After 1, 2, 4… misses, so that requests that share only their length cost little.
        if self._misses.bit_count() == 1 and len(message) <= _MAX_BYTES:
            with suppress(ValueError):
                self._template = _Template(message, request)
        return request


class _Template:
    """A request whose observations, packed ids, resets and rewards are in buffers of its own."""

    def __init__(self, message: bytes, request: ActRequest) -> None:
        fields = wire.fields_of(message)
        numbers = {field.number for field in fields}
        data = {name: each.data for name, each in wire.observations_in(message, fields).items()}
        ids = reset = rewards = self._tick = None
        if pb.ActRequest.TICK_FIELD_NUMBER in numbers:
            self._tick = wire.value_of(fields, pb.ActRequest.TICK_FIELD_NUMBER, wire.VARINT)
        if pb.ActRequest.PACKED_AGENT_IDS_FIELD_NUMBER in numbers:
            ids = wire.value_of(fields, pb.ActRequest.PACKED_AGENT_IDS_FIELD_NUMBER)
        if request.rewards is not None:
            rewards = wire.value_of(fields, pb.ActRequest.REWARDS_FIELD_NUMBER)
        if request.reset is not None:  # Both forms are a byte for each agent.
            (number,) = numbers.intersection(_RESETS)
            reset = wire.value_of(fields, number)
            if message[reset] != request.reset.tobytes():
                raise ValueError("The flags are not written as usual.")

        self._request, self._length = request, len(message)
        self._buffers: list[tuple[bytearray, slice]] = []
        for name, span in data.items():
            request.observations[name].data = self._buffer(message, span)
        if ids and ids.stop > ids.start:
            request.agent_ids = np.frombuffer(self._buffer(message, ids), "<u8")
        if rewards:
            request.rewards = np.frombuffer(self._buffer(message, rewards), "<f8")
        self._flags = self._buffer(message, reset) if reset else bytearray()
        request.reset = np.frombuffer(self._flags, bool) if reset else None
        request.is_reused = True

        spans = [span for _, span in self._buffers] + ([self._tick] if self._tick else [])
        spans.sort(key=lambda span: span.start)
        ends = [slice(0, 0), *spans, slice(len(message), None)]
        self._rest_of = itemgetter(*(slice(a.stop, b.start) for a, b in pairwise(ends)))
        self._rest = self._rest_of(message)

    def fill(self, message: bytes) -> ActRequest | None:
        """The request, with this message's numbers; or None if they differ in anything else."""
        if len(message) != self._length or self._rest_of(message) != self._rest:
            return None
        for buffer, span in self._buffers:
            buffer[:] = message[span]
        if tick := self._tick:
            try:
                self._request.tick, end = wire.read_varint(message, tick.start)
            except ValueError:
                return None
            if end != tick.stop:
                return None
        return None if self._flags.translate(None, b"\0\1") else self._request

    def _buffer(self, message: bytes, span: slice) -> bytearray:
        self._buffers.append((buffer := bytearray(message[span]), span))
        return buffer
