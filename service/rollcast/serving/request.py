"""An ActRequest as columns."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from google.protobuf.message import DecodeError

from rollcast.errors import InvalidInputError
from rollcast.policy.arrays import match_names
from rollcast.policy.policy import Policy
from rollcast.policy.state import HEADER_BYTES
from rollcast.settings import Limits
from rollcast_client.tensors import MODES, read_tensor
from rollcast_client.types import Array, Mode
from rollcast_client.v1 import policy_pb2 as pb
from rollcast_client.validation import as_flags, as_ids, as_seeds

_MODE_NAMES: dict[int, Mode | None] = {code: mode for mode, code in MODES.items()}


class Columns(NamedTuple):
    observations: dict[str, Array]
    ids: Array
    reset: Array | None
    seeds: Array | None
    mask: Array | None
    mode: Mode | None
    preprocessed: bool
    outputs: list[str]
    is_plain: bool
    """Lists of numbers are answered in kind."""

    @classmethod
    def read(cls, request: pb.ActRequest, policy: Policy, limits: Limits) -> Self:
        tensors, preprocessed, mode = request.observations, request.preprocessed, request.mode
        specs, observations, is_plain = policy.input_specs(preprocessed), {}, False
        for key, name in match_names(specs, list(tensors)).items():
            tensor = tensors[name]
            observations[key] = batch = read_tensor(tensor, key, specs[key])
            is_plain = is_plain or bool(tensor.values)
        if (count := len(batch)) > limits.max_agents:
            limits.enforce("max_agents", count, "Agents in one message", field="observations")
        if mode not in _MODE_NAMES:
            raise InvalidInputError(f"There is no mode {mode}.", field="mode")
        ids, reset, seeds = request.agent_ids, request.reset, request.seed
        has_mask = request.HasField("mask")
        return cls(
            observations,
            as_ids(count, np.array(ids[:], np.uint64)) if ids else _row_numbers(count),
            as_flags(np.frombuffer(bytes(reset[:]), bool), count) if reset else None,
            as_seeds(np.array(seeds[:], np.uint64), count) if seeds else None,
            read_tensor(request.mask, "mask", policy.mask_spec) if has_mask else None,
            _MODE_NAMES[mode],
            preprocessed,
            request.outputs[:],
            is_plain,
        )

    def select(self, rows: Array) -> Self:
        def pick(column: Array | None, name: str) -> Array | None:
            if column is not None and len(column) != len(self.ids):
                raise InvalidInputError(f"{name} needs one row an agent.", field=name)
            return None if column is None else column[rows]

        shared_seed = self.seeds is not None and len(self.seeds) == 1
        return self._replace(
            observations={k: np.asarray(pick(batch, k)) for k, batch in self.observations.items()},
            ids=self.ids[rows],
            reset=pick(self.reset, "reset"),
            seeds=self.seeds if shared_seed else pick(self.seeds, "seed"),
            mask=pick(self.mask, "mask"),
        )


def parse(message: bytes, limits: Limits) -> pb.ActRequest:
    if len(message) > limits.max_message_bytes:
        limits.enforce("max_message_bytes", len(message), "The message's bytes")
    try:
        return pb.ActRequest.FromString(message)
    except DecodeError:
        raise InvalidInputError("The message is not an ActRequest, or is truncated.") from None


def read_state(tensor: pb.Tensor, count: int) -> Array:
    state = read_tensor(tensor, "state")
    if state.dtype != np.uint8 or state.ndim != 2 or state.shape[1] < HEADER_BYTES:
        raise InvalidInputError("state is not one that Act returned.", field="state")
    if len(state) != count:
        raise InvalidInputError(f"state has {len(state)} rows for {count} agents.", field="state")
    return state


@lru_cache(64)
def _row_numbers(count: int) -> Array:
    ids = as_ids(count, None)
    ids.flags.writeable = False
    return ids
