"""The usual tick, which differs from an earlier one only in its observations and its number.

Reading and checking a whole request costs more than a small network does. A routine remembers the
bytes around the observations, and what was made of them.
"""

from time import perf_counter
from typing import NamedTuple, Self

import numpy as np
from google.protobuf.message import DecodeError

from rollcast.errors import InvalidInputError
from rollcast.policy.batch import PolicyInput
from rollcast.policy.policy import Policy
from rollcast.serving.batcher import Batcher
from rollcast.serving.cache import PolicyCache
from rollcast.serving.request import Columns
from rollcast_client.tensors import as_wire_dtype
from rollcast_client.types import Array
from rollcast_client.v1 import policy_pb2 as pb

_NEVER_ROUTINE = {"reset", "mask", "state", "leave", "upgrade"}
_MAX_TICK_BYTES = 11
_MAX_BYTES, _MAX_TAIL_BYTES = 4 << 20, 256 << 10


class Answered(NamedTuple):
    request: pb.ActRequest
    columns: Columns
    policy: Policy
    response: pb.ActResponse


class Repeat(NamedTuple):
    batcher: Batcher
    observations: dict[str, Array]
    tick: int


class Routine:
    def __init__(self, head: bytes, tail: bytes, answered: Answered) -> None:
        request, columns, policy, response = answered
        ((self._key, batch),) = columns.observations.items()
        self.ids, self.seeds = columns.ids, columns.seeds
        self._text, self._version = request.policy, policy.version
        self._dtype, self._shape = batch.dtype, batch.shape
        self._spec = policy.input_specs(columns.preprocessed)[self._key]
        self._samples, self._preprocessed = policy.is_stochastic(columns.mode), columns.preprocessed
        # Without the pipeline, frame stacks stay as they are and need not be copied about.
        self._changing_bytes = (
            policy.state_layout.width_before_stacks if columns.preprocessed else None
        )
        self._head, self._end = head[: -batch.nbytes], len(head)
        self._tail, (self._tick, self._rest) = tail, _tick_and_rest(tail)
        self._outputs, self._returns_state = columns.outputs, response.HasField("state")
        self._empty_response = _emptied(response)

    @classmethod
    def learn(cls, message: bytes, answered: Answered) -> Self | None:
        """Only of a lone tensor of bytes, encoded in the order that protobuf's libraries use."""
        request, columns, policy, response = answered
        if len(message) > _MAX_BYTES:  # Learning copies it, and the network's work dwarfs reading.
            return None
        if columns.is_plain or policy.manifest.takes_mask or len(request.observations) != 1:
            return None
        if any(field.name in _NEVER_ROUTINE for field, _ in request.ListFields()):
            return None
        (batch,) = columns.observations.values()
        if batch.dtype.kind not in "iuf" or response.versions or response.version != policy.version:
            return None
        first_fields = pb.ActRequest(policy=request.policy, observations=request.observations)
        first_fields.DiscardUnknownFields()  # So that the tensor's bytes come last.
        head = first_fields.SerializeToString()
        if not message.startswith(head) or len(message) - len(head) > _MAX_TAIL_BYTES:
            return None
        tail = message[len(head) :]
        return None if pb.ActRequest.FromString(tail).observations else cls(head, tail, answered)

    def read(self, message: bytes, catalog: PolicyCache) -> Repeat | None:
        """None if anything else differs or is amiss. Reading it in full then says what."""
        served, tick = catalog.served.get(self._text), self._tick
        if not (served and served.batcher.policy.version == self._version):
            return None
        fits = 0 <= len(message) - self._end <= len(self._tail) + _MAX_TICK_BYTES
        if not (fits and message.startswith(self._head)):
            return None
        try:
            if (tail := message[self._end :]) != self._tail:
                tick, rest = _tick_and_rest(tail)
                if rest != self._rest:
                    return None
            # Bytes are read where they lie. Wider numbers are copied, which aligns them.
            whole = memoryview(message) if self._dtype.itemsize == 1 else message
            batch: Array = np.ndarray(self._shape, self._dtype, whole[len(self._head) : self._end])
            return Repeat(served.batcher, {self._key: self._spec.check(batch, self._key)}, tick)
        except (InvalidInputError, DecodeError):
            return None

    async def act(self, repeat: Repeat, state: Array) -> bytes:
        """The response. On success, `state` has been moved on in place."""
        began, (batcher, observations, tick) = perf_counter(), repeat
        changing = state[:, : self._changing_bytes]
        decision, rows = await batcher.submit(
            PolicyInput(observations, changing, self._samples, None, self._preprocessed)
        )
        changing[...] = decision.state[rows]
        response = pb.ActResponse.FromString(self._empty_response)
        response.tick = tick
        response.actions.data = as_wire_dtype(decision.actions[rows]).tobytes()
        for name in self._outputs:
            response.outputs[name].data = as_wire_dtype(decision.output(name)[rows]).tobytes()
        if self._returns_state:
            response.state.data = state.tobytes()
        batcher.seconds.observe(perf_counter() - began)
        return response.SerializeToString()


def _tick_and_rest(tail: bytes) -> tuple[int, bytes]:
    fields = pb.ActRequest.FromString(tail)
    tick, fields.tick = fields.tick, 0
    return tick, fields.SerializeToString()


def _emptied(response: pb.ActResponse) -> bytes:
    """With its dtypes and shapes, but no elements."""
    copy = pb.ActResponse()
    copy.CopyFrom(response)
    state = [copy.state] if copy.HasField("state") else []
    for tensor in (copy.actions, *state, *copy.outputs.values()):
        tensor.ClearField("data")
    return copy.SerializeToString()
