"""Agents whose policy runs on a server. When their stream ends, they continue on a new one."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rollcast_client.agents import ActInputs, AgentBatchState, AsyncVectorAgent, VectorAgent
from rollcast_client.errors import (
    ConflictError,
    InvalidInputError,
    TooLargeError,
    UnavailableError,
    from_grpc,
)
from rollcast_client.replicas import Replicas
from rollcast_client.stream import AsyncStream, Stream
from rollcast_client.tensors import MODES, read_tensor, write_tensor
from rollcast_client.types import Array, Mode, Seeds
from rollcast_client.v1 import policy_pb2 as pb

AnyStream = TypeVar("AnyStream", Stream, AsyncStream)

_MAX_KEPT_STATE_BYTES = 64 * 1024
_IMMEDIATE_ATTEMPTS = 4
_RETRY_INTERVAL = 0.05


class AgentOptions(NamedTuple):
    """The options that hold for every request of a remote vector agent."""

    policy: str
    info: pb.PolicyInfo
    mode: Mode | None
    outputs: Sequence[str]
    keep_state: bool | None


class _RemoteAgentState(AgentBatchState, Generic[AnyStream]):
    """Builds requests and applies responses. Subclasses do the waiting."""

    def __init__(
        self, ids: Array, seed: Seeds, options: AgentOptions, replicas: Replicas, timeout: float
    ) -> None:
        if options.mode not in MODES:
            raise InvalidInputError(
                f"mode is 'greedy' or 'sample', not {options.mode!r}.", field="mode"
            )
        self._options = options
        self._replicas, self._turns = replicas, cycle(replicas.round_robin())
        self._timeout = timeout
        self._stream: AnyStream | None = None
        self._stream_has_state = self._stream_reads_packed = False
        self._template: tuple[Array, bool, bytes] | None = None
        super().__init__(ids, seed)

    def _attempts(self) -> Iterator[tuple[float, float]]:
        """Yield the seconds to wait before each attempt and for its answer, until the timeout."""
        self._replicas.check_open()
        deadline = time.monotonic() + self._timeout
        for attempt, wait in enumerate(self._replicas.waits(self._timeout)):
            delay = _RETRY_INTERVAL if attempt >= _IMMEDIATE_ATTEMPTS else 0
            # Leaving a slow server early would lose the state that it alone has.
            yield delay, self._timeout if self._state is None else wait
            if time.monotonic() >= deadline:
                return

    def _build_request(self, inputs: ActInputs) -> pb.ActRequest:
        if self._state is None and not self._stream_has_state:
            if inputs.reset is None or not inputs.reset.all():
                raise UnavailableError(
                    "The stream broke, and the agents' memory with it. Call reset(). "
                    "With keep_state=True they would have carried on."
                )
            self._clear_state()
        request = self._base_request()
        request.preprocessed, request.upgrade = inputs.preprocessed, self._needs_upgrade
        for name, batch in inputs.observations.items():
            if batch.shape[:1] != (len(self),):
                raise InvalidInputError(
                    f"{name} needs a row for each of the {len(self)} agents, "
                    f"but has shape {list(batch.shape)}.",
                    field=name,
                )
            write_tensor(request.observations[name], batch)
        if inputs.reset is not None and self._stream_reads_packed:
            request.packed_reset = inputs.reset.tobytes()
        elif inputs.reset is not None:
            request.reset.extend(inputs.reset.tolist())
        if inputs.mask is not None:
            write_tensor(request.mask, inputs.mask)
        if self._has_new_agents and self._seeds is not None:
            request.seed.extend(self._seeds.tolist())
        if self._stream_has_state:
            request.leave.extend(self._removed_ids)
        elif self._state is not None and self._state.size:
            write_tensor(request.state, self._state)
        self._check_size(request, sum(batch.nbytes for batch in inputs.observations.values()))
        return request

    def _base_request(self) -> pb.ActRequest:
        """The fields that change only with the ids. Parsing them is faster than setting them."""
        ids, is_packed = self._ids, self._stream_reads_packed
        if self._template is None or self._template[0] is not ids or self._template[1] != is_packed:
            policy, info, mode, outputs, keep_state = self._options
            if keep_state is None:
                keep_state = len(self) * info.state_bytes <= _MAX_KEPT_STATE_BYTES
            request = pb.ActRequest(
                policy=policy, mode=MODES[mode], outputs=outputs, return_state=keep_state
            )
            needs_ids = not np.array_equal(ids, np.arange(len(self)))
            if needs_ids and is_packed:
                request.packed_agent_ids = ids.astype("<u8").tobytes()
            elif needs_ids:
                request.agent_ids.extend(self.ids)
            self._template = ids, is_packed, request.SerializeToString()
        return pb.ActRequest.FromString(self._template[2])

    def _check_size(self, request: pb.ActRequest, observation_bytes: int) -> None:
        """Refuse an oversized request here, because gRPC might end the whole stream over it."""
        limit = self._options.info.max_message_bytes
        might_be_too_large = observation_bytes > limit // 8  # Measuring serialises it.
        if might_be_too_large and (size := request.ByteSize()) > limit:
            raise TooLargeError(
                f"This message has {size:,} bytes, over the server's limit of {limit:,} "
                "(--max-message-bytes). Send fewer agents at a time."
            )

    def _apply_response(self, response: pb.ActResponse) -> Array:
        if response.HasField("error"):
            error = from_grpc(response.error.code, response.error.message, response.error.reason)
            error.field = response.error.field or None
            raise error
        state = read_tensor(response.state) if response.HasField("state") else None
        outputs = {name: read_tensor(t).copy() for name, t in response.outputs.items()}
        self._commit(state, outputs, response.version)
        self._stream_has_state, self._stream_reads_packed = True, response.reads_packed
        return np.copy(read_tensor(response.actions))

    def _handle_drain(self, response: pb.ActResponse) -> None:
        """If the server is draining, take the agents' state and raise so that the tick retries."""
        if not response.HasField("draining"):
            return
        for agents in response.draining.agents:
            state, ids = read_tensor(agents.state), np.array(agents.agent_ids, np.uint64)
            _, rows, server_rows = np.intersect1d(self._ids, ids, return_indices=True)
            self._state = np.zeros((len(self), state.shape[1]), np.uint8)
            self._state[rows] = state[server_rows]
            self._state[np.isin(self._ids, np.array(self._removed_ids, np.uint64))] = 0
        raise UnavailableError(response.error.message)

    def _handle_failure(self, error: BaseException) -> UnavailableError:
        """Close the stream, which is now out of step. Raise `error` unless a retry may succeed."""
        self._close_stream()
        if not isinstance(error, UnavailableError):
            raise error
        return error

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream, self._stream_has_state, self._stream_reads_packed = None, False, False

    def _clear_state(self) -> None:
        super()._clear_state()
        self._close_stream()


class RemoteVectorAgent(_RemoteAgentState[Stream], VectorAgent):
    """The `VectorAgent` of a `Client`."""

    def _act(self, inputs: ActInputs) -> Array:
        for delay, wait in self._attempts():
            if delay:
                time.sleep(delay)
            request = self._build_request(inputs)
            try:
                self._stream = self._stream or Stream(next(self._turns))
                response = self._stream.exchange(request, wait)
                self._handle_drain(response)
            except BaseException as error:
                failure = self._handle_failure(error)
            else:
                return self._apply_response(response)
        raise failure


class AsyncRemoteVectorAgent(_RemoteAgentState[AsyncStream], AsyncVectorAgent):
    """The `AsyncVectorAgent` of an `AsyncClient`."""

    _is_acting = False

    async def _act(self, inputs: ActInputs) -> Array:
        if self._is_acting:
            raise ConflictError("These agents are still waiting for their last act().")
        self._is_acting = True
        try:
            return await self._act_with_retries(inputs)
        finally:
            self._is_acting = False

    async def _act_with_retries(self, inputs: ActInputs) -> Array:
        for delay, wait in self._attempts():
            if delay:
                await asyncio.sleep(delay)
            request = self._build_request(inputs)
            try:
                self._stream = self._stream or AsyncStream(next(self._turns))
                response = await self._stream.exchange(request, wait)
                self._handle_drain(response)
            except BaseException as error:
                failure = self._handle_failure(error)
            else:
                return self._apply_response(response)
        raise failure
