import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast import RollcastError
from tests.support import policies

ECHO = policies.load(policies.echo())
FLAT = np.zeros(4, np.float32)


def actions(agent, count=40):
    return [agent.act(FLAT) for _ in range(count)]


def test_greedy_action_is_a_plain_int():
    action = ECHO.agent().act([-3.0, -1.0, -2.0, -4.0])
    assert action == 1
    assert type(action) is int


def test_a_seed_gives_these_actions_in_every_release():
    assert actions(ECHO.agent(seed=0, mode="sample"), 12) == [2, 0, 1, 2, 2, 3, 1, 1, 3, 0, 2, 2]


def test_no_seed_means_fresh_entropy():
    assert actions(ECHO.agent(mode="sample")) != actions(ECHO.agent(mode="sample"))


@given(
    st.integers(0, 2**64 - 1),
    st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=5, unique=True),
)
def test_an_agent_acts_the_same_alone_and_in_a_vector(seed, ids):
    agents = ECHO.agents(len(ids), seed=seed, mode="sample", agent_ids=ids)
    together = [agents.act(np.zeros((len(ids), 4)))[-1] for _ in range(8)]
    assert actions(ECHO.agent(seed=seed, mode="sample", agent_id=ids[-1]), 8) == together


def test_a_reset_continues_the_random_sequence_unless_it_has_a_seed():
    unbroken = actions(ECHO.agent(seed=5, mode="sample"), 80)
    agent = ECHO.agent(seed=5, mode="sample")
    before = actions(agent)
    agent.reset()
    assert before + actions(agent) == unbroken
    agent.reset(seed=5)
    assert actions(agent) == before


def test_a_reset_clears_only_the_flagged_agents_memory():
    agents = policies.load(policies.adder()).agents(3)
    ones = np.ones((3, 1))
    agents.act(ones)
    assert agents.act(ones, reset=[False, True, False]).tolist() == [[2], [1], [2]]


def test_a_refused_call_changes_nothing():
    agent = policies.load(policies.adder()).agent()
    agent.act([1.0])
    with pytest.raises(RollcastError):
        agent.act([np.nan])
    assert agent.act([1.0]) == [2]


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros(5), r"shape \[4\] for each agent, but has \[5\]"),
        (np.zeros((1, 4)), r"shape \[4\] for each agent, but has \[1, 4\]"),
        (np.zeros(4, np.uint8), "dtype float32, but has uint8"),
        (["a", "b", "c", "d"], "dtype float32, but has string"),
        ([0, 0, np.nan, 0], r"NaN or an infinity, in row 0 at \[2\]"),
        ([0, 1e300, 0, 0], "NaN or an infinity"),
        ((FLAT, {}), r"pair of env.reset\(\)"),
        (None, "regular array"),
        ({"a": FLAT, "b": FLAT}, r"needs the observations \['observation'\]"),
    ],
)
def test_a_bad_observation_is_named(observation, message):
    with pytest.raises(RollcastError, match=message):
        ECHO.agent().act(observation)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.zeros((210, 160, 3), np.float32), "dtype uint8"),
        (np.full((210, 160, 3), 256), "do not fit"),
    ],
)
def test_an_image_is_never_cast_with_loss(frame, message):
    with pytest.raises(RollcastError, match=message):
        policies.load(policies.atari()).agent().act(frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed takes"),
        ({"mode": "best"}, "mode is"),
        ({"outputs": ["q"]}, "no output"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(RollcastError, match=message):
        ECHO.agent(**options)


def test_preprocessed_observations_skip_the_pipeline():
    agent = policies.load(policies.atari()).agent(outputs=["value"])
    agent.act(np.full((84, 84, 4), 8, np.uint8), preprocessed=True)
    assert agent.outputs["value"] == 8
    agent.act(np.full((210, 160, 3), 8, np.uint8))
    assert agent.outputs["value"] == 2  # One frame, after three of padding.
