"""Checkpoints that today's trainers wrote, against those trainers' own inference."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.support.exporting import exported

RECORDED = Path(os.environ.get("ROLLCAST_TEST_RECORDED") or Path(__file__).with_name("recorded"))
CASES = sorted(str(file.parent.relative_to(RECORDED)) for file in RECORDED.glob("*/*/case.json"))


@pytest.mark.parametrize("name", CASES)
def test_an_export_matches_its_trainer(name, tmp_path):
    folder = RECORDED / name
    case, reference = (
        json.loads((folder / "case.json").read_text()),
        np.load(folder / "reference.npz"),
    )
    policy = exported(
        folder / case["checkpoint"], tmp_path, env=case["env"], settings=case["settings"]
    )
    assert policy.manifest.provenance.framework == case["framework"]

    agent = policy.agent(mode="greedy", outputs=["value"] if "values" in reference else [])
    actions, values = [], []
    for observation in reference["observations"]:
        actions.append(agent.act(observation))
        values.append(agent.outputs.get("value"))
    np.testing.assert_allclose(actions, reference["actions"], rtol=0, atol=1e-4)
    if "values" in reference:
        np.testing.assert_allclose(values, reference["values"].ravel(), rtol=0, atol=1e-4)
