"""Agents whose policy runs in this process."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rollcast.agents import Crowd
from rollcast.columns import Array, Mode, Seeds
from rollcast.members import Call

if TYPE_CHECKING:
    from rollcast.policy.policy import Policy


class LocalCrowd(Crowd):
    _state: Array

    def __init__(
        self, policy: "Policy", ids: Array, seed: Seeds, mode: Mode | None, outputs: Sequence[str]
    ) -> None:
        super().__init__(ids, seed)
        self._policy = policy
        self._mode = mode
        self._wanted = outputs

    def _act(self, call: Call) -> Array:
        policy, state = self._policy, self._state
        observations, reset, mask, preprocessed = call
        if reset is not None:
            state = policy.states.reset(state, reset, self._ids, self._seeds)
        decision = policy.decide(
            policy.tick(observations, state, mode=self._mode, mask=mask, preprocessed=preprocessed)
        )
        outputs = {name: decision.extra(name) for name in self._wanted}
        self._settle(decision.state, outputs, policy.version)
        return decision.actions
