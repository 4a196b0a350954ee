"""Stable-Baselines3's calling convention, in which the caller carries the agents' state."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.arrays import match_names
from rollcast.policy.state import HEADER_BYTES
from rollcast.policy.transforms import TimeFeature, Timestep
from rollcast_client.types import Array
from rollcast_client.validation import as_array, as_ids, as_named_arrays

if TYPE_CHECKING:
    from rollcast.policy.policy import Policy


def predict(
    policy: "Policy", observation: Any, state: Any, starts: Any, deterministic: bool, masks: Any
) -> tuple[Array, Array | None]:
    """Compute the action and the next state, as `Policy.predict` describes."""
    specs, given = policy.input_specs(False), as_named_arrays(observation)
    arrays = {name: given[came_as] for name, came_as in match_names(specs, given).items()}
    is_single = all(arrays[name].ndim == len(spec.shape) for name, spec in specs.items())
    mask = None if masks is None else as_array(masks, "action_masks")
    batch = policy.prepare(
        {name: array[None] for name, array in arrays.items()} if is_single else arrays,
        mode="greedy" if deterministic else "sample",
        mask=None if mask is None else np.atleast_2d(mask),
        with_value=False,
    )
    output = policy.infer(batch, _current_state(policy, batch.rows, state, starts))
    actions = output.actions.squeeze(0) if is_single else output.actions
    return actions, output.state if _has_memory(policy) else None


def _has_memory(policy: "Policy") -> bool:
    """Whether an action depends on the episode so far."""
    steps = (step for declared in policy.manifest.pipeline for step in declared.steps)
    counts_steps = any(isinstance(step, TimeFeature | Timestep) for step in steps)
    return counts_steps or policy.state_layout.width > HEADER_BYTES


def _current_state(policy: "Policy", rows: int, state: Any, starts: Any) -> Array:
    layout, ids = policy.state_layout, as_ids(rows, None)
    flags = None if starts is None else as_array(starts, "episode_start").astype(bool).ravel()
    if flags is not None and len(flags) != rows:
        raise InvalidInputError(
            f"episode_start has {len(flags)} flags for {rows} observations.", field="episode_start"
        )
    if state is None:
        if flags is not None and not flags.all() and _has_memory(policy):
            raise InvalidInputError(
                "This policy remembers the episode so far, but state is None in the middle of "
                "one. Pass the state that predict last returned. sb3-contrib's maskable "
                "evaluate_policy does not, so use rollcast.evaluate in its place.",
                field="state",
            )
        return layout.start(ids, None)
    is_rows = isinstance(state, np.ndarray) and state.dtype == np.uint8
    if not (is_rows and state.shape == (rows, layout.width) and layout.matches_version(state)):
        raise InvalidInputError(
            f"state is not what this policy's predict returned for {rows} observations. "
            "Pass it back unchanged, or pass None to start.",
            field="state",
        )
    return np.asarray(state) if flags is None else layout.reset(state, flags, ids, None)
