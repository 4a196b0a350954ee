"""An ActRequest as columns."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from rollcast.agents import Array, Mode, as_flags, as_ids, as_seeds
from rollcast.errors import InvalidInputError
from rollcast.policy.arrays import match_names
from rollcast.policy.policy import Policy
from rollcast.policy.state import HEADER_BYTES
from rollcast.settings import Limits
from rollcast.v1 import policy_pb2 as pb
from rollcast.wire import MODES, read_tensor

_MODE_NAMES: dict[int, Mode | None] = {code: mode for mode, code in MODES.items()}


class Columns(NamedTuple):
    observations: dict[str, Array]
    ids: Array
    reset: Array | None
    seeds: Array | None
    mask: Array | None
    mode: Mode | None
    preprocessed: bool

    @classmethod
    def read(cls, request: pb.ActRequest, policy: Policy, limits: Limits) -> Self:
        observations = _read_observations(request, policy)
        count = len(next(iter(observations.values())))
        limits.enforce("max_agents", count, "Agents in one message", field="observations")
        if request.mode not in _MODE_NAMES:
            raise InvalidInputError(f"There is no mode {request.mode}.", field="mode")
        ids, reset, seeds = request.agent_ids, request.reset, request.seed
        return cls(
            observations,
            as_ids(count, np.array(ids[:], np.uint64)) if ids else _row_numbers(count),
            as_flags(reset[:], count) if reset else None,
            as_seeds(np.array(seeds[:], np.uint64), count) if seeds else None,
            read_tensor(request.mask, "mask", policy.mask_spec)
            if request.HasField("mask")
            else None,
            _MODE_NAMES[request.mode],
            request.preprocessed,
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


def read_state(tensor: pb.Tensor, count: int) -> Array:
    state = read_tensor(tensor, "state")
    if state.dtype != np.uint8 or state.ndim != 2 or state.shape[1] < HEADER_BYTES:
        raise InvalidInputError("state is not one that Act returned.", field="state")
    if len(state) != count:
        raise InvalidInputError(f"state has {len(state)} rows for {count} agents.", field="state")
    return state


def _read_observations(request: pb.ActRequest, policy: Policy) -> dict[str, Array]:
    specs, tensors = policy.input_specs(request.preprocessed), request.observations
    names = match_names(specs, list(tensors))
    return {key: read_tensor(tensors[names[key]], key, spec) for key, spec in specs.items()}


@lru_cache(64)
def _row_numbers(count: int) -> Array:
    ids = as_ids(count, None)
    ids.flags.writeable = False
    return ids
