"""The agents that one stream keeps, and the requests that move them on."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from rollcast.errors import RollcastError, UnavailableError
from rollcast.serving.handler import InferenceHandler
from rollcast.serving.request import Columns, read_state
from rollcast.serving.routine import Answered, Routine
from rollcast.serving.state_table import AgentStateTable
from rollcast_client.tensors import write_tensor
from rollcast_client.types import Array
from rollcast_client.v1 import policy_pb2 as pb

_MOVE_ON = UnavailableError(
    "The server is draining this stream. Open another, and send the state in `draining`."
)


class Codec(NamedTuple):
    read: Callable[[bytes], pb.ActRequest]
    write: Callable[[pb.ActResponse], bytes]


class Stream:
    def __init__(self, actor: InferenceHandler, codec: Codec) -> None:
        self._actor, self._codec = actor, codec
        self._rosters: dict[str, AgentStateTable] = {}
        self._routine: tuple[Routine, Array] | None = None
        """The last request, if it is worth expecting again, and the state of its agents."""

    async def respond(self, message: bytes) -> bytes:
        """Nothing changes unless the whole request succeeds."""
        tick = 0
        try:
            if self._routine:
                routine, state = self._routine
                if repeat := routine.read(message, self._actor.catalog):
                    tick = repeat.tick
                    return await routine.act(repeat, state)
            request = self._codec.read(message)
            tick = request.tick
            return self._codec.write(await self._act(request, message))
        except Exception as error:
            return self._codec.write(_refusal(self._actor.refuse(error), tick))

    def farewell(self) -> bytes:
        """The last response, which gives up the agents."""
        response = _refusal(_MOVE_ON, 0)
        response.draining.SetInParent()
        for name, roster in self._rosters.items():
            if len(roster.ids):
                agents = response.draining.agents.add(policy=name, agent_ids=roster.ids.tolist())
                write_tensor(agents.state, roster.state)
        self.close()
        return self._codec.write(response)

    def close(self) -> None:
        self._actor.metrics.state_bytes -= sum(r.state.nbytes for r in self._rosters.values())
        self._rosters, self._routine = {}, None

    async def _act(self, request: pb.ActRequest, message: bytes) -> pb.ActResponse:
        actor, began, text = self._actor, perf_counter(), request.policy
        served = actor.catalog.served.get(text) or await actor.catalog.find(text)
        name, policy = served.reference.name, served.batcher.policy
        roster = self._rosters.get(name) or AgentStateTable()
        held = roster.state.nbytes
        if request.leave:
            roster = roster.without(np.array(request.leave[:], np.uint64))
            if not request.observations:
                self._keep(name, roster, held)
                return pb.ActResponse(tick=request.tick)

        columns = Columns.read(request, policy, actor.limits)
        growth = roster.growth(columns.ids, policy.state_layout.width) + roster.state.nbytes - held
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
        served.batcher.seconds.observe(perf_counter() - began)
        is_everyone = roster.holds_just(columns.ids) and policy.state_layout.matches_version(
            roster.state
        )
        answered = Answered(request, columns, policy, response)
        if is_everyone and (routine := Routine.learn(message, answered)):
            self._routine = routine, roster.state
        return response

    def _keep(self, name: str, roster: AgentStateTable, held_before: int) -> None:
        self._rosters[name], self._routine = roster, None
        self._actor.metrics.state_bytes += roster.state.nbytes - held_before


def _refusal(error: RollcastError, tick: int) -> pb.ActResponse:
    problem = pb.Error(code=error.grpc_code, message=str(error), field=error.field)
    return pb.ActResponse(tick=tick, error=problem)
