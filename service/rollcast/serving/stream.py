"""The agents that one stream keeps, and the requests that move them on."""

from time import perf_counter

import numpy as np

from rollcast.serving.actor import Actor
from rollcast.serving.request import Columns, read_state
from rollcast.serving.roster import Roster
from rollcast.v1 import policy_pb2 as pb
from rollcast.wire import write_tensor


class Stream:
    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._rosters: dict[str, Roster] = {}

    async def act(self, request: pb.ActRequest) -> pb.ActResponse:
        """Nothing changes until the whole request has succeeded."""
        actor, began, text = self._actor, perf_counter(), request.policy
        served = actor.catalog.served.get(text) or await actor.catalog.find(text)
        name, policy = served.reference.name, served.batcher.policy
        roster = self._rosters.get(name) or Roster()
        held = roster.state.nbytes
        if request.leave:
            roster = roster.without(np.array(request.leave[:], np.uint64))
            if not request.observations:
                self._keep(name, roster, held)
                return pb.ActResponse(tick=request.tick)

        columns = Columns.read(request, policy, actor.limits)
        growth = roster.growth(columns.ids, policy.states.width) + roster.state.nbytes - held
        if growth > 0:
            total = actor.metrics.state_bytes + growth
            actor.limits.enforce("max_state_bytes", total, "Bytes of agent state held")
        if from_outside := request.HasField("state"):
            state = read_state(request.state, len(columns.ids))
        else:
            state, joining = roster.read(columns.ids)
            if joining is not None:
                reset = joining if columns.reset is None else joining | columns.reset
                columns = columns._replace(reset=reset)

        # Counted from now, or streams that grow at once would pass the limit together.
        actor.metrics.state_bytes += growth
        try:
            answer = await actor.answer(served, columns, state, from_outside, request.upgrade)
        finally:
            actor.metrics.state_bytes -= growth
        roster.write(columns.ids, answer.state)
        self._keep(name, roster, held)
        response = answer.response(request.tick, columns.is_plain, request.return_state)
        actor.metrics.seconds[name].observe(perf_counter() - began)
        return response

    def give_up_agents(self) -> pb.Draining:
        draining = pb.Draining()
        for name, roster in self._rosters.items():
            if len(roster.ids):
                agents = draining.agents.add(policy=name, agent_ids=roster.ids.tolist())
                write_tensor(agents.state, roster.state)
        self.close()
        return draining

    def close(self) -> None:
        self._actor.metrics.state_bytes -= sum(r.state.nbytes for r in self._rosters.values())
        self._rosters = {}

    def _keep(self, name: str, roster: Roster, held_before: int) -> None:
        self._rosters[name] = roster
        self._actor.metrics.state_bytes += roster.state.nbytes - held_before
