"""What a crowd on a server says and hears, and how it outlives a stream. It does no I/O."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rollcast_client.agents import ActInputs, AgentBatchState
from rollcast_client.errors import InvalidInputError, LimitError, UnavailableError, from_grpc
from rollcast_client.stream import AsyncStream, Stream
from rollcast_client.tensors import MODES, read_tensor, write_tensor
from rollcast_client.types import Array, Mode, Seeds
from rollcast_client.v1 import policy_pb2 as pb

AnyStream = TypeVar("AnyStream", Stream, AsyncStream)

_CHEAP_STATE_BYTES = 64 * 1024


class Terms(NamedTuple):
    """What every request of a crowd asks for."""

    policy: str
    info: pb.PolicyInfo
    mode: Mode | None
    outputs: Sequence[str]
    keep_state: bool | None


class RemoteMembers(AgentBatchState, Generic[AnyStream]):
    def __init__(self, ids: Array, seed: Seeds, terms: Terms) -> None:
        if terms.mode not in MODES:
            raise InvalidInputError(
                f"mode is 'greedy' or 'sample', not {terms.mode!r}.", field="mode"
            )
        self._terms = terms
        self._stream: AnyStream | None = None
        self._stream_has_state = False
        self._form: tuple[Array, bytes] | None = None
        super().__init__(ids, seed)

    def _request(self, call: ActInputs) -> pb.ActRequest:
        if self._state is None and not self._stream_has_state:
            if call.reset is None or not call.reset.all():
                raise UnavailableError(
                    "The stream broke, and the agents' memory with it. Call reset(). "
                    "With keep_state=True they would have carried on."
                )
            self._start_afresh()
        request = pb.ActRequest.FromString(self._usual_fields())
        request.preprocessed, request.upgrade = call.preprocessed, self._upgrading
        for name, batch in call.observations.items():
            if batch.shape[:1] != (len(self),):
                raise InvalidInputError(
                    f"{name} needs a row for each of the {len(self)} agents, "
                    f"but has shape {list(batch.shape)}.",
                    field=name,
                )
            write_tensor(request.observations[name], batch)
        if call.reset is not None:
            request.reset.extend(call.reset.tolist())
        if call.mask is not None:
            write_tensor(request.mask, call.mask)
        if self._has_newcomers and self._seeds is not None:
            request.seed.extend(self._seeds.tolist())
        if self._stream_has_state:
            request.leave.extend(self._departed)
        elif self._state is not None and self._state.size:
            write_tensor(request.state, self._state)
        self._check_size(request, sum(batch.nbytes for batch in call.observations.values()))
        return request

    def _read(self, response: pb.ActResponse) -> Array:
        if response.HasField("error"):
            error = from_grpc(response.error.code, response.error.message)
            error.field = response.error.field or None
            raise error
        state = read_tensor(response.state, "state") if response.HasField("state") else None
        outputs = {name: read_tensor(t, name).copy() for name, t in response.outputs.items()}
        self._settle(state, outputs, response.version)
        self._stream_has_state = True
        return read_tensor(response.actions, "actions").copy()

    def _heed_draining(self, response: pb.ActResponse) -> None:
        """Take the agents back from a server that wants to be rid of them, and try elsewhere."""
        if not response.HasField("draining"):
            return
        for held in response.draining.agents:
            state, ids = read_tensor(held.state, "state"), np.array(held.agent_ids, np.uint64)
            _, ours, theirs = np.intersect1d(self._ids, ids, return_indices=True)
            self._state = np.zeros((len(self), state.shape[1]), np.uint8)
            self._state[ours] = state[theirs]
            self._state[np.isin(self._ids, np.array(self._departed, np.uint64))] = 0
        raise UnavailableError(response.error.message)

    def _hang_up(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream, self._stream_has_state = None, False

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._hang_up()

    def _usual_fields(self) -> bytes:
        if self._form is None or self._form[0] is not self._ids:
            policy, info, mode, outputs, keep_state = self._terms
            if keep_state is None:
                keep_state = len(self) * info.state_bytes <= _CHEAP_STATE_BYTES
            form = pb.ActRequest(
                policy=policy, mode=MODES[mode], outputs=outputs, return_state=keep_state
            )
            if not np.array_equal(self._ids, np.arange(len(self))):
                form.agent_ids.extend(self.ids)
            self._form = self._ids, form.SerializeToString()
        return self._form[1]

    def _check_size(self, request: pb.ActRequest, observation_bytes: int) -> None:
        """gRPC would end the whole stream over a message that is far too large."""
        most = self._terms.info.max_message_bytes
        might_be_too_large = observation_bytes > most // 8  # Measuring serialises it.
        if might_be_too_large and (size := request.ByteSize()) > most:
            raise LimitError(
                f"This message has {size:,} bytes, over the server's limit of {most:,} "
                "(--max-message-bytes). Send fewer agents at a time."
            )
