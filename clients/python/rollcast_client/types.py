"""Type aliases and names that the client and the server share."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal

from numpy.typing import NDArray

Array = NDArray[Any]
Mode = Literal["greedy", "sample"]
Seeds = int | Sequence[int] | Array | None
Tls = bool | str | PathLike[str]

OBSERVATION = "observation"
"""The name of the only observation, where the space is not a Dict."""

OUTPUTS = ("value", "probabilities", "log_probability")
"""The extra outputs that a caller may request."""

PROTOBUF_PROTOCOL = "rollcast.v1.protobuf"
"""The subprotocol of a WebSocket whose frames are the messages of `ActStream`."""

PROTOBUF_MEDIA_TYPE = "application/x-protobuf"

REASON_KEY = "rollcast-reason"
"""The trailing metadata of a failed gRPC call that holds what `Error.reason` does on a stream."""
