import numpy as np
import pytest
import torch

from rollcast.policy.distributions import Categorical, EpsilonGreedy, Gaussian
from rollcast.policy.rng import CounterRng, make_keys
from rollcast.policy.spaces import Box, Discrete, MultiDiscrete

COUNT = 40_000
NOISE = CounterRng(
    make_keys(np.zeros(1, np.uint64), np.arange(COUNT, dtype=np.uint64)), np.zeros(COUNT, np.uint64)
)


def repeated(**outputs):
    return {name: np.repeat([row], COUNT, 0) for name, row in outputs.items()}


def test_noise_is_uniform_and_unrelated_between_agents_and_decisions():
    later = NOISE._replace(decisions=NOISE.decisions + 1)
    draws = np.column_stack([NOISE.uniform(2), later.uniform(1), np.roll(NOISE.uniform(1), 1)])
    assert np.histogram(draws[:, 0], 10, (0, 1))[0] / COUNT == pytest.approx([0.1] * 10, abs=0.006)
    assert np.corrcoef(draws.T) == pytest.approx(np.eye(4), abs=0.02)


def test_softmax_samples_each_branch_by_its_own_probabilities():
    wanted = [0.2, 0.8, 0.1, 0.6, 0.3]
    outputs = repeated(logits=np.log(wanted) - 9, action=[1, 1])
    space = MultiDiscrete(nvec=(2, 3))
    sampled = Categorical().sample(outputs, space, NOISE)
    shares = np.concatenate([np.bincount(branch) for branch in sampled.T]) / COUNT
    assert shares == pytest.approx(wanted, abs=0.01)
    assert Categorical().probabilities(outputs, space)[0] == pytest.approx(wanted)
    chosen = np.tile([0, 2], (COUNT, 1))
    assert Categorical().log_probability(outputs, space, chosen)[0] == pytest.approx(
        np.log(0.2 * 0.3)
    )


def test_epsilon_greedy_explores_as_often_as_it_says():
    rule, outputs = EpsilonGreedy(epsilon=0.3), repeated(q_values=[0.0, 0.0, 1.0], action=2)
    shares = np.bincount(rule.sample(outputs, Discrete(n=3), NOISE)) / COUNT
    assert shares == pytest.approx([0.1, 0.1, 0.8], abs=0.01)
    assert rule.probabilities(outputs, Discrete(n=3))[0] == pytest.approx([0.1, 0.1, 0.8])


def test_a_gaussian_has_its_mean_and_spread_and_is_clipped():
    outputs = repeated(mean=[1.0, 0.0], log_std=np.log([0.5, 9]), action=[1.0, 0.0])
    sampled = Gaussian().sample(outputs, Box(shape=(2,), low=(None, -1), high=(None, 2)), NOISE)
    assert (sampled[:, 0].mean(), sampled[:, 0].std()) == pytest.approx((1, 0.5), abs=0.01)
    assert (sampled[:, 1].min(), sampled[:, 1].max()) == (-1, 2)


def test_a_squashed_gaussian_has_torchs_density():
    rule, space = Gaussian(squashed=True), Box(shape=(1,), low=0, high=10)
    outputs = repeated(mean=[0.3], log_std=[-1.0], action=[0.0])
    sampled = rule.sample(outputs, space, NOISE)
    normal = torch.distributions.Normal(0.3, np.exp(-1.0))
    squashed = torch.distributions.TransformedDistribution(
        normal, [torch.distributions.TanhTransform()]
    )
    assert np.arctanh(sampled / 5 - 1).mean() == pytest.approx(0.3, abs=0.01)
    expected = squashed.log_prob(torch.tensor(sampled / 5 - 1)).numpy().ravel()
    np.testing.assert_allclose(rule.log_probability(outputs, space, sampled), expected, atol=1e-4)
