"""An ML-Agents graph with continuous and discrete actions, of which none is published."""

import numpy as np
import onnx
import onnx.parser
import pytest

from rollcast import RollcastError
from tests.support.exporting import exported

BOTH = """<ir_version: 8, opset_import: ["" : 13]>
    agent (float[n,5] obs_0, float[n,5] action_masks) => (
        float[1] version_number, float[1] memory_size,
        float[n,5] continuous_actions, float[n,5] deterministic_continuous_actions,
        int64[n,2] discrete_actions, int64[n,2] deterministic_discrete_actions
    ) <float one = {1}, float huge = {1e8}, int64[2] sizes = {3, 2}> {
        version_number = Constant<value = float[1] {3}>()
        memory_size = Constant<value = float[1] {0}>()
        deterministic_continuous_actions = Tanh(obs_0)
        noise = RandomNormalLike(obs_0)
        continuous_actions = Add(deterministic_continuous_actions, noise)
        blocked = Sub(one, action_masks)
        penalty = Mul(blocked, huge)
        logits = Sub(obs_0, penalty)
        move, fire = Split<axis=1>(logits, sizes)
        some_move = Multinomial<dtype=7>(move)
        some_fire = Multinomial<dtype=7>(fire)
        discrete_actions = Concat<axis=1>(some_move, some_fire)
        best_move = ArgMax<axis=1>(move)
        best_fire = ArgMax<axis=1>(fire)
        deterministic_discrete_actions = Concat<axis=1>(best_move, best_fire)
    }"""


def test_an_agent_with_both_kinds_of_action_obeys_a_mask(tmp_path):
    onnx.save(onnx.parser.parse_model(BOTH), tmp_path / "both.onnx")
    policy, seen = exported(tmp_path / "both.onnx", tmp_path), np.float32([3, 2, 1, 0, 1])
    agent, mask = policy.agent(mode="greedy"), [0, 1, 1, 1, 0]
    assert agent.act(seen) == pytest.approx([*np.tanh(seen), 0, 1])
    assert agent.act(seen, mask=mask) == pytest.approx([*np.tanh(seen), 1, 0])
    sampled = policy.agents(200).act([seen] * 200, mask=[mask] * 200)
    assert {tuple(row) for row in sampled[:, 5:].tolist()} == {(1, 0), (2, 0)}
    with pytest.raises(RollcastError, match="mask allows no action"):
        agent.act(seen, mask=[1, 1, 1, 0, 0])
