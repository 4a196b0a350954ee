"""Naming the agents whose rows are bad, and answering a request without them."""

import numpy as np

from rollcast.policy.arrays import BadRowsError
from rollcast.policy.policy import Policy
from rollcast.policy.state import pad_state
from rollcast.serving.messages import ActRequest, ActResponse, SkippedAgent
from rollcast_client.types import Array
from rollcast_client.validation import as_ids


def agents_at_fault(error: BadRowsError, request: ActRequest) -> list[SkippedAgent]:
    """The agents that an error names. They are found by id, as its rows are one version's."""
    ids = as_ids(request.rows, request.agent_ids)
    rows = np.flatnonzero(np.isin(ids, error.ids))
    return [
        SkippedAgent(row, agent, error.explain(own, f"row {row} (agent {agent})"), error.field)
        for row, agent, own in zip(rows.tolist(), ids[rows].tolist(), error.rows, strict=True)
    ]


def empty_response(request: ActRequest, policy: Policy) -> ActResponse:
    """A response with no rows, for a request whose agents were all skipped."""
    shapes = {"probabilities": policy.mask_spec.shape}
    return ActResponse(
        request.tick,
        policy.manifest.action_space.spec.example(0),
        policy.version,
        {name: np.zeros((0, *shapes.get(name, ())), np.float32) for name in request.outputs},
        np.zeros((0, policy.state_layout.width), np.uint8) if request.return_state else None,
        request.uses_lists,
    )


def with_skipped(response: ActResponse, skipped: list[SkippedAgent], state: Array) -> ActResponse:
    """Put the rows of the skipped agents, whose `state` is given, back among the others'."""
    assert response.actions is not None
    is_answered = np.ones(len(response.actions) + len(skipped), bool)
    is_answered[[each.row for each in skipped]] = False

    def spread(answers: Array, others: object = 0) -> Array:
        rows = np.empty((len(is_answered), *answers.shape[1:]), answers.dtype)
        rows[is_answered], rows[~is_answered] = answers, others
        return rows

    if response.state is not None:
        width = max(response.state.shape[1], state.shape[1])
        state = spread(pad_state(response.state, width), pad_state(state, width))
    return response._replace(
        actions=spread(response.actions),
        outputs={name: spread(column) for name, column in response.outputs.items()},
        state=None if response.state is None else state,
        versions=spread(np.array(response.versions), "").tolist() if response.versions else (),
        skipped=skipped,
    )
