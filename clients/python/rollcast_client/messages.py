"""Turning a flight into a request, and a response into its result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollcast_client.batch_state import Flight, Result
from rollcast_client.decisions import Decisions
from rollcast_client.errors import InvalidInputError, TooLargeError, from_grpc
from rollcast_client.leaves import Leaves
from rollcast_client.table import (
    ALL,
    LOST,
    NEW,
    ON_BOTH,
    ON_CLIENT,
    UPGRADE,
    AgentTable,
    is_anywhere,
)
from rollcast_client.tensors import MODES, read_tensor, write_tensor
from rollcast_client.types import Array, Mode
from rollcast_client.v1 import policy_pb2 as pb

# `act` waits while the state travels, and `submit` does not.
_MAX_KEPT_STATE_BYTES = 64 * 1024
_MAX_KEPT_STATE_BYTES_IF_SUBMITTED = 256 * 1024

# Upper bounds on what a request holds besides tensors: ids, seeds, flags, names and shapes.
_EXTRA_BYTES_PER_ROW = 32
_EXTRA_BYTES = 1024
_BYTES_PER_ID = 10
_BYTES_PER_REWARD = 8


class AgentOptions(NamedTuple):
    """The options that hold for every request of a remote vector agent."""

    policy: str
    info: pb.PolicyInfo
    mode: Mode | None
    outputs: Sequence[str]
    keep_state: bool | None


class RequestBuilder:
    """Writes the requests of one vector of agents."""

    def __init__(self, options: AgentOptions, table: AgentTable) -> None:
        if options.mode not in MODES:
            raise InvalidInputError(
                f"mode is 'greedy' or 'sample', not {options.mode!r}.", field="mode"
            )
        self._options, self._table = options, table
        self._template: tuple[Array, bool, bytes] | None = None

    def build(self, flight: Flight, leaves: Leaves, is_packed: bool) -> pb.ActRequest:
        """The flight's request, for a stream that holds the agents whose state is on the server."""
        decisions = flight.decisions
        request = self._base_request(decisions.ids, is_packed)
        request.preprocessed, request.skip_invalid = decisions.preprocessed, decisions.skip_invalid
        request.upgrade = flight.pending is not None and bool((flight.pending & UPGRADE).any())
        request.return_state = self._keeps_state(decisions, is_packed)
        leaves.write(request, self._table.has_rewards)
        if flight.rewards is not None:
            request.rewards.extend(flight.rewards.tolist())
        for name, batch in decisions.observations.items():
            write_tensor(request.observations[name], batch)
        if decisions.mask is not None:
            write_tensor(request.mask, decisions.mask)
        reset = self._write_state_and_seeds(request, flight)
        if reset is not None and np.count_nonzero(reset):
            if is_packed:
                request.packed_reset = reset.tobytes()
            else:
                request.reset.extend(reset.tolist())
        self._check_size(request, sum(batch.nbytes for batch in decisions.observations.values()))
        return request

    def build_leave(self, leaves: Leaves) -> pb.ActRequest:
        """A request that only ends episodes."""
        request = pb.ActRequest(policy=self._options.policy)
        leaves.write(request, with_rewards=True)
        return request

    def max_rows(self, decisions: Decisions, leaving: int) -> int:
        """How many such rows fit a request, even if it is sent again with their state."""
        info = self._options.info
        state_bytes = max(info.state_bytes, self._table.state.shape[1])
        reward_bytes = _BYTES_PER_REWARD * self._table.has_rewards
        room = info.max_message_bytes - _EXTRA_BYTES - leaving * (_BYTES_PER_ID + reward_bytes)
        # A row that reseeds has a reward in `leave_rewards` too.
        fitting = room // (
            decisions.row_bytes + state_bytes + _EXTRA_BYTES_PER_ROW + 2 * reward_bytes
        )
        return max(1, min(fitting, info.max_agents))

    def _write_state_and_seeds(self, request: pb.ActRequest, flight: Flight) -> Array | None:
        """Add the state or seeds of the agents that the stream lacks, and return who is reset."""
        table, count, reset = self._table, len(flight.decisions.ids), flight.reset
        rows, present = table.find(flight.decisions.serials)
        if present is ALL:
            location = table.location[rows]
        else:  # An agent that has left since keeps its row in the request, as a new one.
            location = np.full(count, NEW, np.uint8)
            location[present] = table.location[rows]
        if is_anywhere(ON_CLIENT, location):
            state = np.zeros((count, table.state.shape[1]), np.uint8)
            state[present] = table.state[rows]
            # Older servers take every row's state or none, so those on both sides send theirs too.
            state[(location != ON_CLIENT) & (location != ON_BOTH)] = 0
            write_tensor(request.state, state)
        if is_anywhere(NEW, location) or is_anywhere(LOST, location):
            if flight.seeds is not None:
                request.seed.extend(flight.seeds.tolist())
            is_new = location <= LOST  # Older servers need the flag beside a row of zeros.
            reset = is_new if reset is None else reset | is_new
        return reset

    def _keeps_state(self, decisions: Decisions, is_packed: bool) -> bool:
        table, count = self._table, len(decisions.ids)
        if not is_packed and count < len(table) and is_anywhere(ON_CLIENT, table.location):
            return True  # The first release cannot mix agents that it holds with those to come.
        if self._options.keep_state is not None:
            return self._options.keep_state
        is_submitted = decisions.submissions is not None
        limit = _MAX_KEPT_STATE_BYTES_IF_SUBMITTED if is_submitted else _MAX_KEPT_STATE_BYTES
        return count * self._options.info.state_bytes <= limit

    def _base_request(self, ids: Array, is_packed: bool) -> pb.ActRequest:
        """The fields that change only with the ids. Parsing them is faster than setting them."""
        if self._template is None or self._template[0] is not ids or self._template[1] != is_packed:
            policy, _, mode, outputs, _ = self._options
            request = pb.ActRequest(policy=policy, mode=MODES[mode], outputs=outputs)
            needs_ids = ids[-1] != len(ids) - 1 or not np.array_equal(ids, np.arange(len(ids)))
            if needs_ids and is_packed:
                request.packed_agent_ids = ids.astype("<u8").tobytes()
            elif needs_ids:
                request.agent_ids.extend(ids.tolist())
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


def read_result(response: pb.ActResponse) -> Result:
    """The result in a response. If the request was refused, this raises the server's error."""
    if response.HasField("error"):
        error = from_grpc(response.error.code, response.error.message, response.error.reason)
        error.field = response.error.field or None
        raise error
    return Result(
        read_tensor(response.actions),
        read_tensor(response.state) if response.HasField("state") else None,
        {name: read_tensor(tensor).copy() for name, tensor in response.outputs.items()},
        response.version,
        {agent.row: agent.message for agent in response.skipped},
        response.versions,
        response.moved,
    )
