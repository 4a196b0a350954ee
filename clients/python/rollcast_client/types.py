"""Type aliases and names that the client and the server share."""

from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import NDArray

Array = NDArray[Any]
Mode = Literal["greedy", "sample"]
Seeds = int | Sequence[int] | Array | None

OBSERVATION = "observation"
"""The name of the only observation, where the space is not a Dict."""

OUTPUTS = ("value", "probabilities", "log_probability")
"""The extra outputs that a caller may request."""
