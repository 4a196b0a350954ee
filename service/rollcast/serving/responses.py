"""Making a request's response from the batches that its agents were in."""

from typing import NamedTuple

import numpy as np

from rollcast.policy.state import pad_state
from rollcast.serving.batcher import Batcher, BatchItem, BatchSlice
from rollcast.serving.messages import ActRequest, ActResponse
from rollcast_client.types import Array


class Group(NamedTuple):
    """The agents of a request that are on one version, and which of its rows they are."""

    batcher: Batcher
    rows: Array
    item: BatchItem
    state: Array


def response_to(request: ActRequest, batcher: Batcher, answer: BatchSlice) -> ActResponse:
    """Make a response from the request's rows of one batch."""
    output, rows = answer.output, answer.rows
    return ActResponse(
        request.tick,
        output.actions[rows],
        batcher.policy.version,
        {name: output.output(name)[rows] for name in request.outputs} if request.outputs else {},
        output.state[rows] if request.return_state else None,
        request.uses_lists,
    )


def merge(parts: list[ActResponse], groups: list[Group], version: str) -> ActResponse:
    """Join the responses of several versions, in the order of the request's rows."""
    if len(parts) == 1:
        return parts[0]
    order = np.concatenate([group.rows for group in groups]).argsort(kind="stable")
    width = max(group.batcher.table.width for group in groups)
    states = [pad_state(part.state, width) for part in parts if part.state is not None]
    names = np.array([part.version for part in parts], object)
    return parts[0]._replace(
        actions=np.concatenate([part.actions for part in parts])[order],
        version=version,
        outputs={
            name: np.concatenate([part.outputs[name] for part in parts])[order]
            for name in parts[0].outputs
        },
        state=np.concatenate(states)[order] if states else None,
        versions=names.repeat([len(group.rows) for group in groups])[order].tolist(),
    )
