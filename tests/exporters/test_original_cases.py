"""Checkpoints that the old frameworks wrote, against the outputs that they computed."""

import numpy as np
import pytest

from tests.support.exporting import exported
from tests.support.needs import listed_in

INDEX = listed_in("original/index.json") or {"cases": {"ikostrikov-absent": None}}
CASES = {name: case for name, case in INDEX["cases"].items() if name.startswith("ikostrikov")}

GRAPH_OUTPUTS = {
    "logits": "logits",
    "mean": "mean",
    "log_std": "log_std",
    "value": "value",
    "state": "next_state",
}


def run_in_order(policy, reference):
    """The graph's outputs at each step, with the state carried by Rollcast."""
    ids = np.zeros(1, np.uint64)
    state, steps = policy.states.start(ids, None), []
    ((name, spec),) = policy.input_specs(preprocessed=True).items()
    for step, observation in enumerate(reference["obs"]):
        if "episode_start" in reference:
            state = policy.states.reset(
                state, reference["episode_start"][step : step + 1], ids, None
            )
        inputs = {name: observation[None].astype(spec.dtype)}
        decision = policy.decide(policy.tick(inputs, state, mode="greedy", preprocessed=True))
        state = decision.state
        steps.append(decision.graph_outputs)
    return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}


@pytest.mark.parametrize("name", CASES)
def test_a_case_matches_its_reference(original_cases, tmp_path, name):
    policy = exported(original_cases / name / CASES[name]["checkpoint"], tmp_path)
    reference = np.load(original_cases / name / "reference.npz")
    found = run_in_order(policy, reference)
    compared = GRAPH_OUTPUTS.keys() & reference.keys()
    assert compared
    for key in compared:
        np.testing.assert_allclose(
            found[GRAPH_OUTPUTS[key]], reference[key], rtol=0, atol=1e-4, err_msg=key
        )
