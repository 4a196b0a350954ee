"""Agents whose policy runs in this process."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rollcast.policy.arrays import BadRowsError
from rollcast.policy.batch import PolicyInput, PolicyOutput
from rollcast.policy.graph import VALUE
from rollcast_client.agents import VectorAgent
from rollcast_client.batch_state import Flight, Ids, Result
from rollcast_client.decisions import Decisions
from rollcast_client.table import NEW, ON_CLIENT, is_anywhere
from rollcast_client.types import Array, Mode, Seeds

if TYPE_CHECKING:
    from rollcast.policy.policy import Policy


class LocalVectorAgent(VectorAgent):
    """The `VectorAgent` of a `Policy`. What is submitted runs on a thread of its own.

    It takes and checks rewards as a client's agents do, but has nowhere to report them.
    """

    _running: Future[Result]

    def __init__(
        self,
        policy: "Policy",
        count: int,
        ids: Ids | None,
        seed: Seeds,
        mode: Mode | None,
        outputs: Sequence[str],
    ) -> None:
        super().__init__(count, ids, seed)
        self._policy = policy
        self._mode = mode
        self._output_names = outputs

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "agents")

    def _empty_actions(self) -> Array:
        return self._policy.manifest.action_space.spec.example(0)

    def _release(self, rows: Array, rewards: Array) -> None:
        """Do nothing, because all of their state is in the table."""

    def _reward_leavers(self, serials: Array, rewards: Array) -> None:
        """Do nothing, because only a server counts returns."""

    def _act(self, decisions: Decisions, reset: Array | None, rewards: Array | None) -> Array:
        flight = self._begin(decisions, reset, rewards)
        try:
            result = self._infer(flight, self._state_of(flight))
        except BaseException:
            self._cancel()
            raise
        return self._commit(flight, result, ON_CLIENT)

    def _collect(self) -> Array | None:
        if not (self._flight and self._running.done()):
            return None
        if error := self._running.exception():
            self._cancel()
            raise error
        return self._commit(self._flight, self._running.result(), ON_CLIENT)

    def _dispatch(self) -> None:
        if not self._flight and self._queue:
            flight = self._begin(self._queue.take(lambda _: len(self)), None, None)
            self._running = self._thread.submit(self._infer, flight, self._state_of(flight))

    def _state_of(self, flight: Flight) -> Array:
        """The state that the flight's agents start from, with their resets applied."""
        rows, _ = self._table.find(flight.decisions.serials)
        state, location, reset = self._table.state[rows], self._table.location[rows], flight.reset
        if is_anywhere(NEW, location):
            is_new = location == NEW
            state, reset = state * ~is_new[:, None], is_new if reset is None else reset | is_new
        if reset is None or not np.count_nonzero(reset):
            return state
        return self._policy.state_layout.reset(state, reset, flight.decisions.ids, flight.seeds)

    def _infer(self, flight: Flight, state: Array) -> Result:
        policy, decisions = self._policy, flight.decisions
        batch = policy.prepare(
            decisions.observations,
            mode=self._mode,
            mask=decisions.mask,
            preprocessed=decisions.preprocessed,
            with_value=VALUE in self._output_names,
        )
        if decisions.skip_invalid:
            decisions.check_rows()
            return self._infer_good_rows(batch, state, decisions.ids)
        return self._result(policy.infer(batch, state))

    def _infer_good_rows(self, batch: PolicyInput, state: Array, ids: Array) -> Result:
        """Run again without the rows that a check refuses, until none does."""
        good, skipped = np.arange(len(ids)), {}
        while len(good):
            try:
                output = self._policy.infer(batch.select(good), state[good])
                break
            except BadRowsError as error:
                for place, row in zip(error.rows, good[error.rows].tolist(), strict=True):
                    skipped[row] = error.explain(place, f"row {row} (agent {ids[row]})")
                good = np.delete(good, error.rows)
        else:  # Only the shapes are needed.
            output = self._policy.infer(*self._policy.example(1))
        return self._result(output).spread(good, len(ids))._replace(skipped=skipped)

    def _result(self, output: PolicyOutput) -> Result:
        outputs = {name: output.output(name) for name in self._output_names}
        return Result(output.actions, output.state, outputs, self._policy.version, {})
