"""Answering a request for actions, whichever transport brought it."""

import asyncio
from collections import defaultdict
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from rollcast.errors import InvalidInputError, NotFoundError, RollcastError
from rollcast.policy.arrays import BadRowsError, match_names
from rollcast.policy.graph import VALUE
from rollcast.policy.policy import Policy
from rollcast.policy.state import HEADER_BYTES, empty_state, pad_state, versions_in
from rollcast.serving.batcher import Batcher, BatchItem, BatchSlice
from rollcast.serving.cache import LoadedPolicy, PolicyCache
from rollcast.serving.messages import ActRequest, ActResponse, Description, Tensor
from rollcast.serving.skipping import agents_at_fault, no_answers, with_skipped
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
        if request.describe:
            if request.observations or request.leave is not None:
                raise InvalidInputError("describe needs a request of its own.", field="describe")
            info = Description(loaded.ref.name, batcher.policy, self.limits)
            return ActResponse(request.tick, info=info)
        if agents is None:
            request.return_state = True
        elif request.leave is not None and not request.observations:
            agents.remove(request.leave)
            return ActResponse(request.tick)
        try:
            response = await self._act(request, loaded, agents)
        except BadRowsError as error:
            response = await self._act_without(error, request, loaded, agents)
        batcher.metrics.seconds.observe(perf_counter() - began)
        return response

    def record_error(self, raised: Exception) -> RollcastError:
        """Count a failed request, and return the error that its caller is to see."""
        error = public_error(raised)
        self.metrics.errors(error.grpc_code).inc()
        return error

    async def _act(
        self, request: ActRequest, loaded: LoadedPolicy, agents: SessionAgents | None
    ) -> ActResponse:
        batcher = loaded.batcher
        if agents is None or request.state is not None or not agents.are_all_in(batcher.table):
            return await self._act_with_rows(request, loaded, agents)
        item = self._decode(request, batcher.policy)  # As usual, the state stays in its table.
        slots = agents.slots(item.ids, batcher.table) if request.leave is None else None
        if slots is None:
            answer = await _join_and_leave(batcher, item, agents, request.leave)
        else:
            answer = await batcher.submit(item, slots, is_held=True)
        return _response(request, batcher, answer)

    async def _act_without(
        self,
        error: BadRowsError,
        request: ActRequest,
        loaded: LoadedPolicy,
        agents: SessionAgents | None,
    ) -> ActResponse:
        """Leave out the bad rows. Each check names all of its own, so this takes few attempts."""
        skipped = agents_at_fault(error, request)
        if not request.skip_invalid:
            raise InvalidInputError(skipped[0].message, field=error.field) from None
        while True:
            rows = [each.row for each in skipped]
            if len(rows) == request.rows:
                if agents is not None and request.leave is not None:
                    agents.remove(request.leave)
                response = no_answers(request, loaded.batcher.policy)
                break
            try:
                rest = replace(request, left_out=rows, is_reused=False, decoded=None)
                response = await self._act(rest, loaded, agents)
                break
            except BadRowsError as more:
                skipped = sorted(skipped + agents_at_fault(more, request))
        self.metrics.errors(error.grpc_code).inc()
        brought = None if request.state is None else _decode_state(request.state)[rows]
        ids = as_ids(request.rows, request.agent_ids)[rows]
        return with_skipped(response, skipped, _brought_or_held(brought, agents, ids, None))

    async def _act_with_rows(
        self, request: ActRequest, loaded: LoadedPolicy, agents: SessionAgents | None
    ) -> ActResponse:
        """Answer agents that bring their state, or may be on several versions."""
        state = None if request.state is None else _decode_state(request.state)
        batcher = await self._batcher_of_first_agent(request, loaded, state, agents)
        item = self._decode(request, batcher.policy)
        as_ids(len(item.ids), item.ids)
        item, merged = self._state_of(item, batcher.policy, agents, request, state)
        groups = await self._group_by_version(request, loaded, item, merged)
        if state is not None and state.shape[1] < merged.shape[1]:
            _check_unpadded(np.delete(state, request.left_out, 0), groups)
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
        if agents and not agents.are_all_in(loaded.batcher.table):
            first = as_ids(1, None if request.agent_ids is None else request.agent_ids[:1])
            state = _brought_or_held(
                None if state is None else state[:1], agents, first, request.leave
            )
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
        request.rows = count
        if request.left_out:
            return _select(item, np.delete(np.arange(count), request.left_out))
        if request.is_reused and all(map(_is_view, batch.observations.values())):
            request.decoded = policy.version, item
        return item

    def _state_of(
        self,
        item: BatchItem,
        policy: Policy,
        agents: SessionAgents | None,
        request: ActRequest,
        brought: Array | None,
    ) -> tuple[BatchItem, Array]:
        """Each agent's state. One that neither brings any nor is held is new, and is reset."""
        if brought is not None:
            if len(brought) != request.rows:
                raise InvalidInputError(
                    f"state has {len(brought)} rows for {request.rows} agents.", field="state"
                )
            brought = np.delete(brought, request.left_out, 0) if request.left_out else brought
            if policy.state_layout.matches_version(brought):
                return item, brought
        elif agents is None:
            size = len(item.ids) * policy.state_layout.width
            self.limits.enforce("max_state_bytes", size, "Bytes of agent state")
            return item, policy.state_layout.start(item.ids, item.seeds)
        state = _brought_or_held(brought, agents, item.ids, request.leave)
        return item._replace(reset=_either(versions_in(state) == 0, item.reset)), state

    async def _group_by_version(
        self, request: ActRequest, loaded: LoadedPolicy, item: BatchItem, state: Array
    ) -> list[_Group]:
        """Split the agents by version. Each group is checked against its own."""
        count, target = len(item.ids), loaded.batcher.policy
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
            part = _select(item._replace(input=decoded, reset=reset), rows)
            groups.append(_Group(batcher, rows, part, state[rows]))
        return groups

    async def _batcher_for(self, loaded: LoadedPolicy, number: int) -> Batcher:
        (name, label), version = loaded.ref, f"{number:016x}"
        if version == loaded.batcher.policy.version:
            return loaded.batcher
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
        raise _not_a_state()
    return state


def _brought_or_held(
    brought: Array | None, agents: SessionAgents | None, ids: Array, leave: Array | None
) -> Array:
    """The rows that were brought, with the session's own in place of those that are zeros."""
    held = agents.read(ids) if agents else empty_state(len(ids))
    if leave is not None:  # An id that leaves and acts in one request is a new agent.
        held[np.isin(ids, leave)] = 0
    if brought is None:
        return held
    if brought[is_blank := versions_in(brought) == 0].any():
        raise _not_a_state()
    width = max(brought.shape[1], held.shape[1])
    return np.where(is_blank[:, None], pad_state(held, width), pad_state(brought, width))


def _check_unpadded(brought: Array, groups: list[_Group]) -> None:
    """Padding to the width of the rows that are held must not hide that one was cut short."""
    for batcher, rows, item, _ in groups:
        is_unread = _either(versions_in(brought[rows]) == 0, item.reset)
        batcher.policy.state_layout.check_width(brought[rows[~is_unread]])


def _not_a_state() -> InvalidInputError:
    return InvalidInputError("state is not one that Act returned.", field="state")


def _select(item: BatchItem, rows: Array) -> BatchItem:
    seeds = item.seeds if item.seeds is None or len(item.seeds) == 1 else item.seeds[rows]
    reset = None if item.reset is None else item.reset[rows]
    return BatchItem(item.input.select(rows), item.ids[rows], reset, seeds)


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
