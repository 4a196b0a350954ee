"""How long a policy takes for a row, from its last few batches."""

from collections import deque

_BATCHES_REMEMBERED = 8
_MAX_OVERHEAD_SECONDS = 0.0005


class Pace:
    """A batch has a cost of its own, so a row's is known only between two bounds.

    The quickest batch sets both, so that one hiccup changes nothing.
    """

    def __init__(self) -> None:
        self.at_least, self.at_most = 0.0, float("inf")
        self._lows: deque[float] = deque(maxlen=_BATCHES_REMEMBERED)
        self._highs: deque[float] = deque(maxlen=_BATCHES_REMEMBERED)

    def record(self, seconds: float, rows: int) -> None:
        self._lows.append(max(0, seconds - _MAX_OVERHEAD_SECONDS) / rows)
        self._highs.append(seconds / rows)
        self.at_least, self.at_most = min(self._lows), min(self._highs)
