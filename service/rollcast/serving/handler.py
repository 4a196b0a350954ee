"""Answering Act requests, whichever way they arrive."""

import asyncio
import logging
from time import perf_counter
from typing import NamedTuple

import numpy as np

from rollcast.errors import InvalidInputError, NotFoundError, RollcastError
from rollcast.policy.batch import PolicyInput
from rollcast.policy.policy import Policy
from rollcast.policy.state import pad_state, versions_in
from rollcast.serving.batcher import Batcher, Share
from rollcast.serving.cache import LoadedPolicy, PolicyCache
from rollcast.serving.request import Columns, parse, read_state
from rollcast.serving.routine import Answered, Routine
from rollcast_client.tensors import write_tensor
from rollcast_client.types import Array
from rollcast_client.v1 import policy_pb2 as pb

log = logging.getLogger(__name__)

_MAX_ROUTINES = 64


class ActResult(NamedTuple):
    actions: Array
    state: Array
    outputs: dict[str, Array]
    version: str
    versions: list[str] | None = None
    """One an agent, where they differ."""

    def response(self, tick: int, plain: bool, with_state: bool) -> pb.ActResponse:
        response = pb.ActResponse()
        response.version, response.tick = self.version, tick
        write_tensor(response.actions, self.actions, plain=plain)
        for name, column in self.outputs.items():
            write_tensor(response.outputs[name], column, plain=plain)
        if with_state:
            write_tensor(response.state, self.state)
        if self.versions:
            response.versions.extend(self.versions)
        return response


class InferenceHandler:
    def __init__(self, catalog: PolicyCache) -> None:
        self.catalog = catalog
        self.limits, self.metrics, self.arrivals = catalog.shared
        self._routines: dict[int, Routine] = {}

    async def act(self, request: pb.ActRequest) -> Answered:
        """A call that keeps nothing."""
        began, text = perf_counter(), request.policy
        served = self.catalog.served.get(text) or await self.catalog.find(text)
        policy = served.batcher.policy
        columns = Columns.read(request, policy, self.limits)
        if from_outside := request.HasField("state"):
            state = read_state(request.state, len(columns.ids))
        else:
            size = len(columns.ids) * policy.state_layout.width
            self.limits.enforce("max_state_bytes", size, "Bytes of agent state")
            state = policy.state_layout.start(columns.ids, columns.seeds)
        answer = await self.answer(served, columns, state, from_outside, request.upgrade)
        response = answer.response(request.tick, columns.is_plain, with_state=True)
        served.batcher.seconds.observe(perf_counter() - began)
        return Answered(request, columns, policy, response)

    async def act_on_bytes(self, message: bytes) -> bytes:
        """The same for a serialised request, which may be a routine's."""
        routine = self._routines.get(size := len(message))
        if routine and (repeat := routine.read(message, self.catalog)):
            state = repeat.batcher.policy.state_layout.start(routine.ids, routine.seeds)
            return await routine.act(repeat, state)
        answered = await self.act(parse(message, self.limits))
        if routine := Routine.learn(message, answered):
            if len(self._routines) == _MAX_ROUTINES:
                self._routines.clear()
            self._routines[size] = routine
        return answered.response.SerializeToString()

    async def answer(
        self,
        served: LoadedPolicy,
        columns: Columns,
        state: Array,
        from_outside: bool,
        upgrade: bool,
    ) -> ActResult:
        policy = served.batcher.policy
        if not policy.state_layout.matches_version(state):
            target, versions = int(policy.version, 16), versions_in(state)
            moving = (versions != target) & upgrade
            reset = moving if columns.reset is None else moving | columns.reset
            columns = columns._replace(reset=reset)
            versions = np.where(reset, np.uint64(target), versions)
            if (versions != target).any():
                return await self._answer_by_version(served, columns, state, versions, from_outside)
        share = await served.batcher.submit(_tick(policy, columns, state, from_outside))
        return _take(share, columns, policy)

    def refuse(self, raised: Exception) -> RollcastError:
        error = as_reportable(raised)
        self.metrics.errors[error.grpc_code] += 1
        return error

    async def _answer_by_version(
        self,
        served: LoadedPolicy,
        columns: Columns,
        state: Array,
        versions: Array,
        from_outside: bool,
    ) -> ActResult:
        """Until it resets, an agent stays with the weights that made its memory."""
        groups: list[tuple[Batcher, Array, PolicyInput]] = []
        for version in np.unique(versions).tolist():
            batcher = await self._batcher_for(served, f"{version:016x}")
            if batcher.policy.manifest.action_space != served.batcher.policy.manifest.action_space:
                raise InvalidInputError(
                    f"The actions of {served.reference.name!r} changed with its last upload. "
                    f"Reset every agent, or ask for {served.reference.name}@{version:016x}.",
                    field="policy",
                )
            rows = np.flatnonzero(versions == version)
            tick = _tick(batcher.policy, columns.select(rows), state[rows], from_outside)
            groups.append((batcher, rows, tick))
        shares = await asyncio.gather(*(batcher.submit(tick) for batcher, _, tick in groups))
        parts = [
            _take(share, columns, group[0].policy)
            for share, group in zip(shares, groups, strict=True)
        ]
        if len(parts) == 1:
            return parts[0]
        order = np.concatenate([rows for _, rows, _ in groups]).argsort()
        width = max(part.state.shape[1] for part in parts)
        return ActResult(
            np.concatenate([part.actions for part in parts])[order],
            np.concatenate([pad_state(part.state, width) for part in parts])[order],
            {
                name: np.concatenate([part.outputs[name] for part in parts])[order]
                for name in columns.outputs
            },
            served.batcher.policy.version,
            np.array([part.version for part in parts])[np.unique_inverse(versions)[1]].tolist(),
        )

    async def _batcher_for(self, served: LoadedPolicy, version: str) -> Batcher:
        name, label = served.reference
        try:
            if not served.reference.is_version or label == version:
                return (await self.catalog.find(f"{name}@{version}")).batcher
        except NotFoundError:
            pass
        raise InvalidInputError(
            f"The agents' state does not fit {name}@{label}: it is of version {version}. "
            "Send the state that this policy returned, or reset the agents.",
            field="state",
        )


def as_reportable(error: Exception) -> RollcastError:
    """A caller is told of our own faults, but their details stay in the log."""
    if isinstance(error, RollcastError):
        return error
    log.error("A call failed", exc_info=error)
    return RollcastError("The server failed on this request. Its log has the details.")


def _tick(policy: Policy, columns: Columns, state: Array, from_outside: bool) -> PolicyInput:
    observations, ids, reset, seeds, mask, mode, preprocessed, outputs, _ = columns
    if outputs:
        policy.check_outputs(outputs)
    if from_outside and not (reset is not None and reset.all()):
        policy.state_layout.check(state if reset is None else state[~reset])
    if reset is not None and (reset.any() or state.shape[1] != policy.state_layout.width):
        state = policy.state_layout.reset(state, reset, ids, seeds)
    return policy.prepare(observations, state, mode=mode, mask=mask, preprocessed=preprocessed)


def _take(share: Share, columns: Columns, policy: Policy) -> ActResult:
    decision, rows = share
    outputs = {name: decision.output(name)[rows] for name in columns.outputs}
    return ActResult(decision.actions[rows], decision.state[rows], outputs, policy.version)
