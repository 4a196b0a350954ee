"""Answering a request for actions, whichever transport brought it."""

import asyncio
from collections import defaultdict
from dataclasses import replace
from time import perf_counter

import numpy as np

from rollcast.errors import InvalidInputError, NotFoundError, RollcastError
from rollcast.policy.arrays import BadRowsError, match_names
from rollcast.policy.graph import VALUE
from rollcast.policy.policy import Policy
from rollcast.policy.state import HEADER_BYTES, empty_state, pad_state, versions_in
from rollcast.serving.batcher import Batcher, BatchItem, BatchSlice
from rollcast.serving.cache import LoadedPolicy, PolicyCache
from rollcast.serving.episodes import Ending, add_rewards, check_rewards, endings_in, forget_returns
from rollcast.serving.messages import ActRequest, ActResponse, Description, Tensor, not_a_state
from rollcast.serving.monitor import PlayMonitor
from rollcast.serving.responses import Group, merge, response_to
from rollcast.serving.routing import route
from rollcast.serving.skipping import agents_at_fault, empty_response, with_skipped
from rollcast.serving.state import SessionAgents
from rollcast.utils.logs import public_error
from rollcast_client.types import Array
from rollcast_client.validation import as_flags, as_ids, as_seeds

SessionState = defaultdict[str, SessionAgents]
"""A session's agents, by policy name."""


class InferenceHandler:
    """Finds each agent's version and state, and submits the agent to that version's batcher.

    An agent stays on the version that made its state, until it resets or that version is withdrawn.
    """

    def __init__(self, cache: PolicyCache) -> None:
        self.cache, self.limits, self.metrics = cache, cache.limits, cache.metrics
        self._monitor = PlayMonitor(cache.metrics, cache.recorder)

    async def infer(self, request: ActRequest, session: SessionState | None = None) -> ActResponse:
        """Answer a request. Without a session nothing is kept, and the state is always returned.

        The session changes only if the whole request succeeds.
        """
        request.began = perf_counter()
        loaded = self.cache.loaded.get(request.policy) or await self.cache.get(request.policy)
        batcher, agents = loaded.batcher, None if session is None else session[loaded.ref.name]
        if request.describe:
            if request.observations or request.leave is not None:
                raise InvalidInputError("describe needs a request of its own.", field="describe")
            info = Description(loaded.ref.name, batcher.policy, self.limits)
            return ActResponse(request.tick, info=info)
        leaving = []
        if request.leave is not None or request.leave_rewards is not None:
            leaving = _endings_of_leaving(request, agents)
        if agents is None:
            request.return_state = True
        if agents is not None and request.leave is not None and not request.observations:
            check_rewards(request.rewards, 0, "rewards")
            agents.remove(request.leave)
            response = ActResponse(request.tick)
        else:
            try:
                response = await self._act(request, loaded, agents)
            except BadRowsError as error:
                response = await self._skip_bad_rows(error, request, loaded, agents)
            batcher.metrics.seconds.observe(perf_counter() - request.began)
        if leaving:
            self._monitor.add_endings(loaded.ref.name, leaving, "leave")
        return response

    def record_error(self, raised: Exception) -> RollcastError:
        """Count a failed request, and return the error that its caller is to see."""
        error = public_error(raised)
        self.metrics.errors(error.grpc_code).inc()
        return error

    async def _act(
        self, request: ActRequest, loaded: LoadedPolicy, agents: SessionAgents | None
    ) -> ActResponse:
        if agents is None or request.state is not None:
            return await self._act_with_state(request, loaded, agents)
        batcher = _unchanged_batcher(request, loaded, agents) if loaded.split else loaded.batcher
        if batcher is None or not agents.are_all_in(batcher.table):
            return await self._act_with_state(request, loaded, agents)
        item = self._decode(request, batcher)  # The usual case: the state stays in its table.
        slots = agents.slots(item.ids, batcher.table) if request.leave is None else None
        if slots is not None:
            answer = await batcher.submit(item, slots, is_held=True)
        elif loaded.split:
            return await self._act_with_state(request, loaded, agents)
        else:
            answer = await _join_and_leave(batcher, item, agents, request.leave)
        self._monitor.add_answer(batcher, item, answer, request.began)
        return response_to(request, batcher, answer)

    async def _skip_bad_rows(
        self,
        error: BadRowsError,
        request: ActRequest,
        loaded: LoadedPolicy,
        agents: SessionAgents | None,
    ) -> ActResponse:
        """Answer without the bad rows. A check names all that fail it, so retries are few."""
        skipped = agents_at_fault(error, request)
        if not request.skip_invalid:
            raise InvalidInputError(skipped[0].message, field=error.field) from None
        while True:
            rows = [each.row for each in skipped]
            if len(rows) == request.rows:
                if agents is not None and request.leave is not None:
                    agents.remove(request.leave)
                response = empty_response(request, loaded.batcher.policy)
                break
            try:
                rest = replace(request, left_out=rows, is_reused=False, decoded=None)
                response = await self._act(rest, loaded, agents)
                break
            except BadRowsError as more:
                skipped = sorted(skipped + agents_at_fault(more, request))
        self.metrics.errors(error.grpc_code).inc()
        sent = None if request.state is None else _decode_state(request.state)[rows]
        ids = as_ids(request.rows, request.agent_ids)[rows]
        return with_skipped(response, skipped, _merge_state(sent, agents, ids, None))

    async def _act_with_state(
        self, request: ActRequest, loaded: LoadedPolicy, agents: SessionAgents | None
    ) -> ActResponse:
        """Answer agents that send their state, or that may be on several versions."""
        state = None if request.state is None else _decode_state(request.state)
        batcher = await self._batcher_of_first_agent(request, loaded, state, agents)
        item = self._decode(request, batcher)
        as_ids(len(item.ids), item.ids)  # Refuses an id that comes twice.
        item, merged = self._state_of(item, loaded, batcher.policy, agents, request, state)
        moved = cut_short = None
        if not loaded.split and loaded.batcher.policy.state_layout.matches_version(merged):
            groups = [Group(loaded.batcher, np.arange(len(merged)), item, merged)]
        else:
            primary = loaded.batcher.policy.version
            versions, reset, moved, cut_short = route(
                item, merged, primary, loaded.split, loaded.withdrawn, request.upgrade
            )
            item = item._replace(reset=reset)
            groups = await self._group_by_version(request, loaded, batcher, item, merged, versions)
        if state is not None and state.shape[1] < merged.shape[1]:
            _check_unpadded(np.delete(state, request.left_out, 0), groups)
        if agents is None:
            slices = await _submit(groups, cut_short)
        else:
            slices = await self._submit_and_store(groups, cut_short, agents, request)
        parts = []
        for group, answer in zip(groups, slices, strict=True):
            self._monitor.add_answer(group.batcher, group.item, answer, request.began, cut_short)
            parts.append(response_to(request, group.batcher, answer))
        response = merge(parts, groups, loaded.batcher.policy.version)
        return response if moved is None else response._replace(moved=moved)

    async def _batcher_of_first_agent(
        self,
        request: ActRequest,
        loaded: LoadedPolicy,
        state: Array | None,
        agents: SessionAgents | None,
    ) -> Batcher:
        """The first agent's version, whose shapes tell how many agents the request has."""
        if agents and not agents.are_all_in(loaded.batcher.table):
            first = as_ids(1, None if request.agent_ids is None else request.agent_ids[:1])
            state = _merge_state(None if state is None else state[:1], agents, first, request.leave)
        if state is None or request.upgrade or (request.reset is not None and request.reset[0]):
            return loaded.batcher
        version = int(versions_in(state)[0])
        if not version or (loaded.withdrawn is not None and np.uint64(version) in loaded.withdrawn):
            return loaded.batcher
        return await self._batcher_for(loaded, version)

    def _decode(self, request: ActRequest, batcher: Batcher) -> BatchItem:
        """Decode a request for one version. Its values, and repeated ids, are checked later."""
        if request.decoded and request.decoded[0] == batcher.policy.version:
            return request.decoded[1]
        try:
            return self._decode_for(request, batcher.policy)
        except RollcastError:
            batcher.version_metrics.errors += 1
            raise

    def _decode_for(self, request: ActRequest, policy: Policy) -> BatchItem:
        specs, tensors = policy.input_specs(request.preprocessed), request.observations
        observations = {}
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
            check_rewards(request.rewards, count, "rewards"),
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
        loaded: LoadedPolicy,
        policy: Policy,
        agents: SessionAgents | None,
        request: ActRequest,
        sent: Array | None,
    ) -> tuple[BatchItem, Array]:
        """Each agent's state. An agent with none, sent or held, is new and is marked to reset."""
        if sent is not None:
            if len(sent) != request.rows:
                raise InvalidInputError(
                    f"state has {len(sent)} rows for {request.rows} agents.", field="state"
                )
            sent = np.delete(sent, request.left_out, 0) if request.left_out else sent
            if policy.state_layout.matches_version(sent):
                return item, sent
        elif agents is None:
            size = len(item.ids) * policy.state_layout.width
            self.limits.enforce("max_state_bytes", size, "Bytes of agent state")
            # A split and the recorder make their choices at a reset, so they need a real one.
            if not (loaded.split or self.cache.recorder):
                return item, policy.state_layout.start(item.ids, item.seeds)
        state = _merge_state(sent, agents, item.ids, request.leave)
        return item._replace(reset=_either(versions_in(state) == 0, item.reset)), state

    async def _group_by_version(
        self,
        request: ActRequest,
        loaded: LoadedPolicy,
        decoded_for: Batcher,
        item: BatchItem,
        state: Array,
        versions: Array,
    ) -> list[Group]:
        """Split the agents by version, and check each group against its version."""
        count, reset = len(item.ids), item.reset
        assert reset is not None
        groups: list[Group] = []
        distinct = np.unique(versions).tolist()
        what = "The versions that these agents are on, until they reset or upgrade"
        self.limits.enforce("max_loaded_policies", len(distinct), what, field="policy")
        for version in distinct:
            batcher = await self._batcher_for(loaded, version)
            layout, rows = batcher.policy.state_layout, np.flatnonzero(versions == version)
            decoded = (item if batcher is decoded_for else self._decode(request, batcher)).input
            if decoded.rows != count or (
                groups and not _same_action_space(groups[0].batcher, batcher)
            ):
                raise InvalidInputError(
                    f"The spaces of {loaded.ref.name!r} changed with an upload, and these agents "
                    "are on both sides of it. Reset every agent, or ask for one version.",
                    field="policy",
                )
            own = state.take(rows, axis=0)
            if own.shape[1] != layout.width:
                layout.check_width(own[~reset[rows]])
            groups.append(Group(batcher, rows, _select(item._replace(input=decoded), rows), own))
        return groups

    async def _batcher_for(self, loaded: LoadedPolicy, number: int) -> Batcher:
        (name, label), version = loaded.ref, f"{number:016x}"
        for batcher in loaded.batchers:
            if version == batcher.policy.version:
                return batcher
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

    async def _submit_and_store(
        self,
        groups: list[Group],
        cut_short: Array | None,
        agents: SessionAgents,
        request: ActRequest,
    ) -> list[BatchSlice]:
        """Run the groups, and only then let agents leave, join and move between versions."""
        leave = [] if request.leave is None else [request.leave]
        freed = agents.size_of(np.concatenate([*leave, *(group.item.ids for group in groups)]))
        needed = sum(len(group.rows) * group.batcher.table.width for group in groups)
        with self.cache.tables.budget.reserve(needed - freed):
            slices = await _submit(groups, cut_short)
        if request.leave is not None:
            agents.remove(request.leave)
        for group, (output, rows, *_) in zip(groups, slices, strict=True):
            agents.write(group.item.ids, group.batcher.table, output.state[rows])
        return slices


def _unchanged_batcher(
    request: ActRequest, loaded: LoadedPolicy, agents: SessionAgents
) -> Batcher | None:
    """The version that all of a session's agents are on, unless this request may move one."""
    if request.upgrade or (request.reset is not None and request.reset.any()):
        return None
    return next((each for each in loaded.batchers if agents.are_all_in(each.table)), None)


def _endings_of_leaving(request: ActRequest, agents: SessionAgents | None) -> list[Ending]:
    """The episodes of the agents that are about to leave."""
    field, ids = "leave_rewards", request.leave
    rewards = check_rewards(request.leave_rewards, 0 if ids is None else len(ids), field)
    if rewards is not None and agents is None:
        raise InvalidInputError(f"{field} needs a stream, which holds the agents.", field=field)
    if ids is None or agents is None:
        return []
    state = agents.read(ids)
    if rewards is not None:
        try:
            add_rewards(state, rewards, field)
        except BadRowsError as error:  # `skip_invalid` covers only the agents that act.
            raise InvalidInputError(str(error), field=field) from None
    rows = np.unique(ids, return_index=True)[1]
    return endings_in(state[rows, :HEADER_BYTES].tobytes(), rows, ids, rewards)


async def _join_and_leave(
    batcher: Batcher, item: BatchItem, agents: SessionAgents, leave: Array | None
) -> BatchSlice:
    ids = as_ids(len(item.ids), item.ids)
    leaving = ids[:0] if leave is None else leave
    with agents.changing(ids, leaving, batcher.table) as (slots, is_new):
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
        raise not_a_state()
    return state


def _merge_state(
    sent: Array | None, agents: SessionAgents | None, ids: Array, leave: Array | None
) -> Array:
    """The state that was sent, with the session's own in place of rows of zeros."""
    held = agents.read(ids) if agents else empty_state(len(ids))
    if leave is not None:  # An id that leaves and acts in one request is a new agent.
        held[np.isin(ids, leave)] = 0
    if sent is None:
        return held
    if sent[is_blank := versions_in(sent) == 0].any():
        raise not_a_state()
    width = max(sent.shape[1], held.shape[1])
    return np.where(is_blank[:, None], pad_state(held, width), pad_state(sent, width))


def _check_unpadded(sent: Array, groups: list[Group]) -> None:
    """Refuse a row of state that was sent too short, which padding would hide."""
    for batcher, rows, item, _ in groups:
        is_unread = _either(versions_in(sent[rows]) == 0, item.reset)
        batcher.policy.state_layout.check_width(sent[rows[~is_unread]])


def _select(item: BatchItem, rows: Array) -> BatchItem:
    seeds = item.seeds if item.seeds is None or len(item.seeds) == 1 else item.seeds[rows]
    reset = None if item.reset is None else item.reset[rows]
    rewards = None if item.rewards is None else item.rewards[rows]
    return BatchItem(item.input.select(rows), item.ids[rows], reset, seeds, rewards)


def _either(flags: Array, others: Array | None) -> Array:
    return flags if others is None else flags | others


def _same_action_space(first: Batcher, second: Batcher) -> bool:
    return first.policy.manifest.action_space == second.policy.manifest.action_space


async def _submit(groups: list[Group], cut_short: Array | None) -> list[BatchSlice]:
    async def run(group: Group) -> BatchSlice:
        batcher, _, item, state = group
        if state.shape[1] != batcher.table.width:
            state = pad_state(state, batcher.table.width)
        answer = await batcher.submit(item, state)
        if cut_short is not None:
            forget_returns(answer.output.state[answer.rows], np.isin(item.ids, cut_short))
        return answer

    return [await run(groups[0])] if len(groups) == 1 else await asyncio.gather(*map(run, groups))
