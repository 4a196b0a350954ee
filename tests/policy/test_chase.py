"""The bundled policy that the game and the engines' pages use."""

import numpy as np

from rollcast import Policy
from tests.support.policies import CHASE


def test_sampled_agents_reach_a_target_from_anywhere_on_the_field_and_stay_there():
    agents = Policy.load(CHASE).agents(200, seed=0)
    offset, velocity = np.random.default_rng(0).uniform(-2, 2, (200, 2)), np.zeros((200, 2))
    for _ in range(240):
        actions = agents.act(np.hstack([offset, velocity]))
        assert np.abs(actions).max() <= 1
        velocity = 0.9 * velocity + 0.1 * actions
        offset -= velocity / 60
    assert np.linalg.norm(offset, axis=1).max() < 0.1
    assert actions.std() > 0.1
