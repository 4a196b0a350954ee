"""One crowd's requests and responses."""

from collections.abc import Sequence

import numpy as np

from rollcast.agents import Array, Mode
from rollcast.errors import InvalidInputError, LimitError, from_grpc
from rollcast.v1 import policy_pb2 as pb
from rollcast.wire import MODES, read_tensor, write_tensor


class Messages:
    def __init__(
        self,
        policy: str,
        info: pb.PolicyInfo,
        ids: Array,
        mode: Mode | None,
        outputs: Sequence[str],
    ) -> None:
        if mode not in MODES:
            raise InvalidInputError(f"mode is 'greedy' or 'sample', not {mode!r}.", field="mode")
        self._max_bytes = info.max_message_bytes
        self._count = len(ids)
        self._template = pb.ActRequest(policy=policy, mode=MODES[mode], outputs=outputs)
        if not np.array_equal(ids, np.arange(len(ids))):
            self._template.agent_ids.extend(ids.tolist())

    def request(
        self,
        observations: dict[str, Array],
        reset: Array | None,
        mask: Array | None,
        preprocessed: bool,
        seeds: Array | None,
    ) -> pb.ActRequest:
        request = pb.ActRequest()
        request.CopyFrom(self._template)
        request.preprocessed = preprocessed
        for name, batch in observations.items():
            if batch.shape[:1] != (self._count,):
                raise InvalidInputError(
                    f"{name} needs a row for each of the {self._count} agents, "
                    f"but has shape {list(batch.shape)}.",
                    field=name,
                )
            write_tensor(request.observations[name], batch)
        if reset is not None and reset.any():
            request.reset.extend(reset.tolist())
        if mask is not None:
            write_tensor(request.mask, mask)
        if seeds is not None:
            request.seed.extend(seeds.tolist())
        self._check_size(request, sum(batch.nbytes for batch in observations.values()))
        return request

    @staticmethod
    def read(response: pb.ActResponse) -> tuple[Array, dict[str, Array]]:
        if response.HasField("error"):
            error = from_grpc(response.error.code, response.error.message)
            error.field = response.error.field or None
            raise error
        outputs = {name: read_tensor(t, name).copy() for name, t in response.outputs.items()}
        return read_tensor(response.actions, "actions").copy(), outputs

    def _check_size(self, request: pb.ActRequest, observation_bytes: int) -> None:
        """gRPC would end the whole stream over a message that is too large."""
        might_be_too_large = observation_bytes > self._max_bytes // 8  # Measuring serialises it.
        if might_be_too_large and (size := request.ByteSize()) > self._max_bytes:
            raise LimitError(
                f"This message has {size:,} bytes, over the server's limit of "
                f"{self._max_bytes:,} (--max-message-bytes). Send fewer agents at a time."
            )
