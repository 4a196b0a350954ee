"""`Policy.predict`. tests/exporters/test_live_models.py compares it with Stable-Baselines3's."""

import numpy as np
import pytest

from rollcast import RollcastError
from tests.support import policies

ECHO = policies.load(policies.echo())
ADDER = policies.load(policies.adder())


def test_one_observation_gives_one_action_and_a_batch_gives_a_batch():
    action, state = ECHO.predict([0.0, 2.0, 1.0, 0.0])
    assert (action.shape, action, state) == ((), 1, None)
    assert ECHO.predict(np.eye(4)[[3]])[0].tolist() == [3]
    assert ECHO.predict(np.eye(4))[0].tolist() == [0, 1, 2, 3]


def test_the_state_carries_memory_until_a_row_starts_an_episode():
    _, first = ADDER.predict([[1.0], [10.0]])
    actions, second = ADDER.predict([[2.0], [20.0]], first, [False, True])
    assert actions.tolist() == [[3], [20]]
    assert ADDER.predict([[4.0], [40.0]], second)[0].tolist() == [[7], [60]]
    assert ADDER.predict([[0.0], [0.0]], first)[0].tolist() == [[1], [10]]


def test_a_policy_that_counts_steps_has_a_state():
    space, steps = {"type": "box", "shape": [1]}, [{"steps": [{"step": "timestep"}]}]
    policy = policies.load(policies.echo(2, observation_space=space, pipeline=steps))
    state, actions = None, []
    for starts in (True, False, False, True):
        action, state = policy.predict([1.5], state, starts)
        actions.append(action)
    assert actions == [0, 0, 1, 0]


def test_samples_differ_without_a_state_and_after_each_reset():
    assert {int(ECHO.predict(np.zeros(4), deterministic=False)[0]) for _ in range(200)} == {
        *range(4)
    }
    state, draws = None, set()
    for _ in range(5):
        action, state = ADDER.predict([0.0], state, [True], deterministic=False)
        draws.add(action.item())
    assert len(draws) == 5


def test_masks_apply_to_one_observation_and_to_a_batch():
    policy = policies.load(policies.echo(masked=True))
    assert policy.predict([3.0, 2, 1, 0], action_masks=[False, False, True, True])[0] == 2
    assert policy.predict(np.ones((4, 4)), action_masks=np.eye(4))[0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episode_start": [False]}, "state is None in the middle"),
        ({"episode_start": [True, True]}, "2 flags for 1 observations"),
        ({"state": (np.zeros((1, 1, 8)), np.zeros((1, 1, 8)))}, "state is not what"),
        ({"state": ADDER.predict([[0.0], [0.0]])[1]}, "state is not what"),
        ({"state": policies.load(policies.adder(2)).predict([0.0])[1]}, "state is not what"),
        ({"action_masks": [True]}, "takes no action mask"),
    ],
)
def test_a_call_that_would_act_wrongly_is_refused(arguments, message):
    with pytest.raises(RollcastError, match=message):
        ADDER.predict([1.0], **arguments)
