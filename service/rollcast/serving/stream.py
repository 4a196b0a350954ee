"""One ActStream: requests in order, against the agents that it keeps."""

from typing import Self

import numpy as np

from rollcast.serving.actor import Actor, as_reportable, respond
from rollcast.serving.request import Columns, read_state
from rollcast.serving.roster import Roster, StateBudget
from rollcast.v1 import policy_pb2 as pb


class Stream:
    def __init__(self, actor: Actor, budget: StateBudget) -> None:
        self._actor = actor
        self._budget = budget
        self._rosters: dict[str, Roster] = {}

    async def act(self, request: pb.ActRequest) -> pb.ActResponse:
        try:
            return await self._act(request)
        except Exception as raised:
            error = as_reportable(raised)
            problem = pb.Error(code=error.grpc_code, message=str(error), field=error.field)
            return pb.ActResponse(tick=request.tick, error=problem)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._budget.used -= sum(roster.state.nbytes for roster in self._rosters.values())

    async def _act(self, request: pb.ActRequest) -> pb.ActResponse:
        """Nothing changes until the whole request has succeeded."""
        actor = self._actor
        served = actor.catalog.served.get(request.policy) or await actor.catalog.find(
            request.policy
        )
        name, policy = served.reference.name, served.batcher.policy
        roster = self._rosters.get(name) or Roster()
        held = roster.state.nbytes
        if request.leave:
            roster = roster.without(np.array(request.leave[:], np.uint64))
            if not request.observations:
                self._keep(name, roster, held)
                return pb.ActResponse(tick=request.tick)

        columns = Columns.read(request, policy, actor.limits)
        if from_outside := request.HasField("state"):
            state = read_state(request.state, len(columns.ids))
        else:
            state, joining = roster.read(columns.ids)
            if joining is not None:
                reset = joining if columns.reset is None else joining | columns.reset
                columns = columns._replace(reset=reset)

        self._budget.check(
            roster.growth(columns.ids, policy.states.width) + roster.state.nbytes - held
        )
        answer = await actor.answer(request, served, columns, state, from_outside)
        roster.write(columns.ids, answer.state)
        self._keep(name, roster, held)
        return respond(request, served, answer, with_state=request.return_state)

    def _keep(self, name: str, roster: Roster, held_before: int) -> None:
        self._rosters[name] = roster
        self._budget.used += roster.state.nbytes - held_before
