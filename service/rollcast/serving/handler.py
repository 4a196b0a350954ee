"""Answering a request for actions, whichever transport brought it."""

import asyncio
from collections import defaultdict
from time import perf_counter
from typing import NamedTuple

import numpy as np

from rollcast.errors import InvalidInputError, NotFoundError, RollcastError
from rollcast.policy.arrays import match_names
from rollcast.policy.graph import VALUE
from rollcast.policy.policy import Policy
from rollcast.policy.state import HEADER_BYTES, pad_state, versions_in
from rollcast.serving.batcher import Batcher, BatchItem, BatchSlice
from rollcast.serving.cache import LoadedPolicy, PolicyCache
from rollcast.serving.messages import ActRequest, ActResponse, Tensor
from rollcast.serving.state import SessionAgents
from rollcast.utils.logs import public_error
from rollcast_client.types import Array
from rollcast_client.validation import as_flags, as_ids, as_seeds

SessionState = defaultdict[str, SessionAgents]
"""A session's agents, by policy name."""


class _Group(NamedTuple):
    """The agents of a request that are on one version, and which of its rows they are."""

    batcher: Batcher
    rows: Array
    item: BatchItem
    state: Array


class InferenceHandler:
    """Finds each agent's version and state, and submits it to that version's batcher.

    An agent stays on the version that made its memory until it resets.
    """

    def __init__(self, cache: PolicyCache) -> None:
        self.cache, self.limits, self.metrics = cache, cache.limits, cache.metrics

    async def infer(self, request: ActRequest, session: SessionState | None = None) -> ActResponse:
        """Answer a request. Without a session nothing is kept, and the state is always returned.

        The session changes only if the whole request succeeds.
        """
        began = perf_counter()
        loaded = self.cache.loaded.get(request.policy) or await self.cache.get(request.policy)
        batcher, agents = loaded.batcher, None if session is None else session[loaded.ref.name]
        if agents is None:
            request.return_state = True
            response = await self._act_with_rows(request, loaded, None)
        elif request.leave is not None and not request.observations:
            agents.remove(request.leave)
            return ActResponse(request.tick)
        elif request.state is not None or not agents.are_all_in(batcher.table):
            response = await self._act_with_rows(request, loaded, agents)
        else:  # The usual case, in which the state stays in its table.
            item = self._decode(request, batcher.policy)
            slots = agents.slots(item.ids, batcher.table) if request.leave is None else None
            if slots is None:
                answer = await _join_and_leave(batcher, item, agents, request.leave)
            else:
                answer = await batcher.submit(item, slots, is_held=True)
            response = _response(request, batcher, answer)
        batcher.metrics.seconds.observe(perf_counter() - began)
        return response

    def record_error(self, raised: Exception) -> RollcastError:
        """Count a failed request, and return the error that its caller is to see."""
        error = public_error(raised)
        self.metrics.errors(error.grpc_code).inc()
        return error

    async def _act_with_rows(
        self, request: ActRequest, loaded: LoadedPolicy, agents: SessionAgents | None
    ) -> ActResponse:
        """Answer agents that bring their state, or may be on several versions."""
        state = None if request.state is None else _decode_state(request.state)
        batcher = await self._batcher_of_first_agent(request, loaded, state, agents)
        item = self._decode(request, batcher.policy)
        as_ids(len(item.ids), item.ids)
        if state is None:
            item, state = self._stored_or_new_state(item, batcher.policy, agents, request.leave)
        groups = await self._group_by_version(request, loaded, item, state)
        slices = await (_submit(groups) if agents is None else self._hold(groups, agents, request))
        if len(groups) == 1:
            return _response(request, groups[0].batcher, slices[0])
        responses = [_response(request, g.batcher, s) for g, s in zip(groups, slices, strict=True)]
        return _merge(responses, groups, loaded.batcher.policy.version)

    async def _batcher_of_first_agent(
        self,
        request: ActRequest,
        loaded: LoadedPolicy,
        state: Array | None,
        agents: SessionAgents | None,
    ) -> Batcher:
        """A version by which to read the observations, before it is known how many there are."""
        if state is None and agents and not agents.are_all_in(loaded.batcher.table):
            first = as_ids(1, None if request.agent_ids is None else request.agent_ids[:1])
            state = _read_held(agents, first, request.leave)
        if state is None or request.upgrade or (request.reset is not None and request.reset[0]):
            return loaded.batcher
        version = int(versions_in(state)[0])
        return await self._batcher_for(loaded, version) if version else loaded.batcher

    def _decode(self, request: ActRequest, policy: Policy) -> BatchItem:
        """Check all but the values, and whether the ids are distinct."""
        if request.decoded and request.decoded[0] == policy.version:
            return request.decoded[1]
        specs, tensors, observations = (
            policy.input_specs(request.preprocessed),
            request.observations,
            {},
        )
        for key, name in match_names(specs, tensors).items():
            observations[key] = array = tensors[name].decode(key, specs[key])
            request.uses_lists |= len(tensors[name].values) > 0
        count, ids, reset, mask = len(array), request.agent_ids, request.reset, request.mask
        self.limits.enforce("max_agents", count, "Agents in one message", field="observations")
        policy.check_outputs(request.outputs)
        batch = policy.prepare(
            observations,
            mode=request.mode,
            mask=None if mask is None else mask.decode("mask", policy.mask_spec),
            preprocessed=request.preprocessed,
            with_value=VALUE in request.outputs,
        )
        item = BatchItem(
            batch,
            as_ids(count, ids) if ids is None or len(ids) != count else ids,
            None if reset is None else as_flags(reset, count),
            as_seeds(request.seed, count),
        )
        if request.is_reused and all(map(_is_view, batch.observations.values())):
            request.decoded = policy.version, item
        return item

    def _stored_or_new_state(
        self, item: BatchItem, policy: Policy, agents: SessionAgents | None, leave: Array | None
    ) -> tuple[BatchItem, Array]:
        """The state of agents that bring none. Those who are new to a session are reset."""
        if agents is None:
            size = len(item.ids) * policy.state_layout.width
            self.limits.enforce("max_state_bytes", size, "Bytes of agent state")
            return item, policy.state_layout.start(item.ids, item.seeds)
        state = _read_held(agents, item.ids, leave)
        return item._replace(reset=_either(versions_in(state) == 0, item.reset)), state

    async def _group_by_version(
        self, request: ActRequest, loaded: LoadedPolicy, item: BatchItem, state: Array
    ) -> list[_Group]:
        """Split the agents by version. Each group is checked against its own."""
        count, target = len(item.ids), loaded.batcher.policy
        if len(state) != count:
            raise InvalidInputError(
                f"state has {len(state)} rows for {count} agents.", field="state"
            )
        if target.state_layout.matches_version(state):
            return [_Group(loaded.batcher, np.arange(count), item, state)]

        target_version, versions = np.uint64(int(target.version, 16)), versions_in(state)
        reset = _either((versions != target_version) & request.upgrade, item.reset)
        versions = np.where(reset, target_version, versions)
        groups: list[_Group] = []
        distinct = np.unique(versions).tolist()
        what = "The versions that these agents are on, until they reset or upgrade"
        self.limits.enforce("max_loaded_policies", len(distinct), what, field="policy")
        for version in distinct:
            batcher = await self._batcher_for(loaded, version)
            layout, rows = batcher.policy.state_layout, np.flatnonzero(versions == version)
            decoded = self._decode(request, batcher.policy).input
            if decoded.rows != count or (groups and not _act_alike(groups[0].batcher, batcher)):
                raise InvalidInputError(
                    f"The spaces of {loaded.ref.name!r} changed with an upload, and these agents "
                    "are on both sides of it. Reset every agent, or ask for one version.",
                    field="policy",
                )
            layout.check_width(state[rows[~reset[rows]]])
            seeds = item.seeds if item.seeds is None or len(item.seeds) == 1 else item.seeds[rows]
            part = BatchItem(decoded.select(rows), item.ids[rows], reset[rows], seeds)
            groups.append(_Group(batcher, rows, part, state[rows]))
        return groups

    async def _batcher_for(self, loaded: LoadedPolicy, number: int) -> Batcher:
        (name, label), version = loaded.ref, f"{number:016x}"
        if version == loaded.batcher.policy.version:
            return loaded.batcher
        if not number:
            raise InvalidInputError(
                "An empty state does not fit an agent that goes on. Reset the agents that join.",
                field="state",
            )
        try:
            if not loaded.ref.is_version:
                return (await self.cache.get(f"{name}@{version}")).batcher
        except NotFoundError:
            pass
        raise InvalidInputError(
            f"The agents' state does not fit {name}@{label}: it is of version {version}. "
            "Send the state that this policy returned, or reset the agents.",
            field="state",
        )

    async def _hold(
        self, groups: list[_Group], agents: SessionAgents, request: ActRequest
    ) -> list[BatchSlice]:
        """Run the groups, and only then let agents leave, join and move between versions."""
        leave = [] if request.leave is None else [request.leave]
        freed = agents.size_of(np.concatenate([*leave, *(group.item.ids for group in groups)]))
        needed = sum(len(group.rows) * group.batcher.table.width for group in groups)
        with self.cache.tables.budget.reserve(needed - freed):
            slices = await _submit(groups)
        if request.leave is not None:
            agents.remove(request.leave)
        for group, (output, rows) in zip(groups, slices, strict=True):
            agents.write(group.item.ids, group.batcher.table, output.state[rows])
        return slices


async def _join_and_leave(
    batcher: Batcher, item: BatchItem, agents: SessionAgents, leave: Array | None
) -> BatchSlice:
    ids = as_ids(len(item.ids), item.ids)
    with agents.changing(ids, ids[:0] if leave is None else leave, batcher.table) as (
        slots,
        is_new,
    ):
        item = item._replace(reset=_either(is_new, item.reset))
        return await batcher.submit(item, slots, is_held=True)


def _is_view(array: Array) -> bool:
    """Whether an array still lies in a request's buffer, and is no converted copy."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.base is not None


def _decode_state(tensor: Tensor) -> Array:
    state = tensor.decode("state")
    if state.dtype != np.uint8 or state.ndim != 2 or state.shape[1] < HEADER_BYTES:
        raise InvalidInputError("state is not one that Act returned.", field="state")
    return state


def _read_held(agents: SessionAgents, ids: Array, leave: Array | None) -> Array:
    state = agents.read(ids)
    if leave is not None:  # An id that leaves and acts in one request is a new agent.
        state[np.isin(ids, leave)] = 0
    return state


def _either(flags: Array, others: Array | None) -> Array:
    return flags if others is None else flags | others


def _act_alike(first: Batcher, second: Batcher) -> bool:
    return first.policy.manifest.action_space == second.policy.manifest.action_space


async def _submit(groups: list[_Group]) -> list[BatchSlice]:
    async def run(group: _Group) -> BatchSlice:
        batcher, _, item, state = group
        if state.shape[1] != batcher.table.width:
            state = pad_state(state, batcher.table.width)
        return await batcher.submit(item, state)

    return [await run(groups[0])] if len(groups) == 1 else await asyncio.gather(*map(run, groups))


def _response(request: ActRequest, batcher: Batcher, answer: BatchSlice) -> ActResponse:
    output, rows = answer
    return ActResponse(
        request.tick,
        output.actions[rows],
        batcher.policy.version,
        {name: output.output(name)[rows] for name in request.outputs} if request.outputs else {},
        output.state[rows] if request.return_state else None,
        request.uses_lists,
    )


def _merge(parts: list[ActResponse], groups: list[_Group], version: str) -> ActResponse:
    """Join the responses of several versions, in the order of the request's rows."""
    order = np.concatenate([group.rows for group in groups]).argsort()
    width = max(group.batcher.table.width for group in groups)
    states = [pad_state(part.state, width) for part in parts if part.state is not None]
    versions = np.repeat([part.version for part in parts], [len(group.rows) for group in groups])
    return parts[0]._replace(
        actions=np.concatenate([part.actions for part in parts])[order],
        version=version,
        outputs={
            name: np.concatenate([part.outputs[name] for part in parts])[order]
            for name in parts[0].outputs
        },
        state=np.concatenate(states)[order] if states else None,
        versions=versions[order].tolist(),
    )
