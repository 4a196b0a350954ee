"""Answering Act requests, whichever way they arrive."""

import asyncio
import logging
from typing import NamedTuple

import numpy as np

from rollcast.agents import Array
from rollcast.errors import InvalidInputError, NotFoundError, RollcastError
from rollcast.policy.policy import Policy
from rollcast.policy.state import blank, header, widened
from rollcast.policy.tick import Tick
from rollcast.serving.batcher import Batcher, Share
from rollcast.serving.catalog import Catalog, Served
from rollcast.serving.request import Columns, read_state
from rollcast.settings import Limits
from rollcast.v1 import policy_pb2 as pb
from rollcast.wire import write_tensor

log = logging.getLogger(__name__)


class Answer(NamedTuple):
    actions: Array
    state: Array
    outputs: dict[str, Array]
    versions: list[str]
    """One for all the agents, or one each."""


class Actor:
    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self.catalog = catalog
        self.limits = limits

    async def act(self, request: pb.ActRequest) -> pb.ActResponse:
        """A call that keeps nothing."""
        served = await self.catalog.find(request.policy)
        columns = Columns.read(request, served.batcher.policy, self.limits)
        count = len(columns.ids)
        width = served.batcher.policy.states.width
        self.limits.enforce("max_state_bytes", count * width, "Bytes of agent state")
        if from_outside := request.HasField("state"):
            state = read_state(request.state, count)
        else:
            state, columns = blank(count), columns._replace(reset=np.ones(count, bool))
        answer = await self.answer(request, served, columns, state, from_outside)
        return respond(request, served, answer, with_state=True)

    async def answer(
        self,
        request: pb.ActRequest,
        served: Served,
        columns: Columns,
        state: Array,
        from_outside: bool,
    ) -> Answer:
        batcher, wanted = served.batcher, request.outputs[:]
        if not batcher.policy.states.owns(state):
            target, versions = int(batcher.policy.version, 16), header(state)["version"]
            moving = (versions != target) & request.upgrade
            reset = moving if columns.reset is None else moving | columns.reset
            columns = columns._replace(reset=reset)
            versions = np.where(reset, np.uint64(target), versions)
            if (versions != target).any():
                return await self._answer_by_version(
                    served, columns, state, versions, wanted, from_outside
                )
        tick = _tick(batcher.policy, columns, state, wanted, from_outside)
        return _take(await batcher.submit(tick), wanted, batcher.policy)

    async def _answer_by_version(
        self,
        served: Served,
        columns: Columns,
        state: Array,
        versions: Array,
        wanted: list[str],
        from_outside: bool,
    ) -> Answer:
        """Until it resets, an agent stays with the weights that made its memory."""
        groups: list[tuple[Batcher, Array, Tick]] = []
        for version in np.unique(versions).tolist():
            batcher = await self._batcher_for(served, f"{version:016x}")
            if batcher.policy.manifest.action_space != served.batcher.policy.manifest.action_space:
                raise InvalidInputError(
                    f"The actions of {served.reference.name!r} changed with its last upload. "
                    f"Reset every agent, or ask for {served.reference.name}@{version:016x}.",
                    field="policy",
                )
            rows = np.flatnonzero(versions == version)
            tick = _tick(batcher.policy, columns.select(rows), state[rows], wanted, from_outside)
            groups.append((batcher, rows, tick))
        shares = await asyncio.gather(*(batcher.submit(tick) for batcher, _, tick in groups))
        parts = [
            _take(share, wanted, group[0].policy)
            for share, group in zip(shares, groups, strict=True)
        ]
        if len(parts) == 1:
            return parts[0]
        order = np.concatenate([rows for _, rows, _ in groups]).argsort()
        width = max(part.state.shape[1] for part in parts)
        return Answer(
            np.concatenate([part.actions for part in parts])[order],
            np.concatenate([widened(part.state, width) for part in parts])[order],
            {
                name: np.concatenate([part.outputs[name] for part in parts])[order]
                for name in wanted
            },
            [f"{version:016x}" for version in versions.tolist()],
        )

    async def _batcher_for(self, served: Served, version: str) -> Batcher:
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


def respond(
    request: pb.ActRequest, served: Served, answer: Answer, *, with_state: bool
) -> pb.ActResponse:
    response = pb.ActResponse(version=answer.versions[0], tick=request.tick)
    if len(answer.versions) > 1:
        response.version = served.batcher.policy.version
        response.versions.extend(answer.versions)
    tensors = request.observations
    plain = any(tensors[name].values for name in tensors)
    write_tensor(response.actions, answer.actions, plain=plain)
    for name, column in answer.outputs.items():
        write_tensor(response.outputs[name], column, plain=plain)
    if with_state:
        write_tensor(response.state, answer.state)
    return response


def as_reportable(error: Exception) -> RollcastError:
    """A caller is told of our own faults, but their details stay in the log."""
    if isinstance(error, RollcastError):
        return error
    log.error("A call failed", exc_info=error)
    return RollcastError("The server failed on this request. Its log has the details.")


def _tick(
    policy: Policy, columns: Columns, state: Array, wanted: list[str], from_outside: bool
) -> Tick:
    policy.check_outputs(wanted)
    reset = columns.reset
    if from_outside and not (reset is not None and reset.all()):
        policy.states.check(state if reset is None else state[~reset])
    if reset is not None and (reset.any() or state.shape[1] != policy.states.width):
        state = policy.states.reset(state, reset, columns.ids, columns.seeds)
    return policy.tick(
        columns.observations,
        state,
        mode=columns.mode,
        mask=columns.mask,
        preprocessed=columns.preprocessed,
    )


def _take(share: Share, wanted: list[str], policy: Policy) -> Answer:
    decision, rows = share
    outputs = {name: decision.extra(name)[rows] for name in wanted}
    return Answer(decision.actions[rows], decision.state[rows], outputs, [policy.version])
