"""Agents whose policy runs in this process."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rollcast.agents import Array, Crowd, Mode, Seeds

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
        self._forget()

    def _act(
        self,
        observations: dict[str, Array],
        reset: Array | None,
        mask: Array | None,
        preprocessed: bool,
    ) -> Array:
        policy, state = self._policy, self._state
        if reset is not None and reset.any():
            state = policy.states.reset(state, reset, self._ids, None)
        decision = policy.decide(
            policy.tick(observations, state, mode=self._mode, mask=mask, preprocessed=preprocessed)
        )
        self._state = decision.state
        self.outputs = {name: decision.extra(name) for name in self._wanted}
        self.version = policy.version
        return decision.actions

    def _forget(self) -> None:
        self._state = self._policy.states.start(self._ids, self._seeds)
