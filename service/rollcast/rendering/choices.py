"""One decision as the rows of the `actions` overlay."""

import numpy as np

from rollcast.envs.backends.base import Env
from rollcast.envs.spaces import action_names, action_space_from_gymnasium
from rollcast.policy.spaces import Box, MultiBinary
from rollcast.rollout.sources import Columns
from rollcast.video.readings import Choice
from rollcast_client.types import Array

_MIN_Q_BAR = 0.1


class Choices:
    def __init__(self, env: Env) -> None:
        self._space = space = action_space_from_gymnasium(env.action_space)
        if isinstance(space, Box):
            numbered = [f"a{index}" for index in range(np.prod(space.shape, dtype=int))]
        elif len(space.branches) == 1:
            numbered = [f"action {choice}" for choice in range(space.branches[0])]
        else:
            numbered = [f"a{i} = {c}" for i, n in enumerate(space.branches) for c in range(n)]
        named = action_names(env) or ()
        self.names = list(named) if len(named) == len(numbered) else numbered

    def read(self, decided: Columns) -> tuple[list[Choice], str]:
        """The rows, and what their numbers are."""
        action, space = decided["actions"].ravel(), self._space
        if isinstance(space, Box):
            return self._continuous(action, space), ""
        picks = zip(space.branches, action, strict=True)
        chosen = np.concatenate([np.arange(count) == pick for count, pick in picks])
        if (numbers := decided.get("q_values")) is not None:
            # Q values mostly differ far less than they are large, so the bars span their range.
            rank = (numbers - numbers.min()) / (np.ptp(numbers) or 1)
            lengths, unit = _MIN_Q_BAR + (1 - _MIN_Q_BAR) * rank, "Q value"
        elif (numbers := decided.get("probabilities")) is not None:
            lengths, unit = numbers, "probability"
        else:
            numbers, lengths, unit = np.full(len(chosen), None), chosen, ""
        rows = zip(self.names, numbers.tolist(), lengths.tolist(), chosen.tolist(), strict=True)
        choices = [Choice(name, number, (0, end), flag) for name, number, end, flag in rows]
        if isinstance(space, MultiBinary):  # A button needs no row for being up.
            return choices[1::2], unit
        return choices, unit

    def _continuous(self, action: Array, space: Box) -> list[Choice]:
        low, high = (np.nan_to_num(b.ravel(), posinf=1, neginf=-1) for b in space.bounds)
        span = np.where(high > low, high - low, 1)
        rest, now = (np.clip((each - low) / span, 0, 1) for each in (0, np.nan_to_num(action)))
        bars = zip(np.minimum(rest, now).tolist(), np.maximum(rest, now).tolist(), strict=True)
        rows = zip(self.names, action.tolist(), bars, strict=True)
        return [Choice(name, number, bar, True) for name, number, bar in rows]
