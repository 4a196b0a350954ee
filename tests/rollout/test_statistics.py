"""Intervals: that they are SciPy's, and that they cover the truth as often as they say."""

import numpy as np
import pytest
from scipy import stats

from rollcast.rollout.statistics import (
    bootstrap_interval,
    iqm_across_runs,
    mean_interval,
    t_quantile,
)

TRIALS = 1000


def iqm(sample, axis=-1):
    return stats.trim_mean(sample, 0.25, axis)


def coverage(interval_from, truth):
    random = np.random.default_rng(0)
    return np.mean(
        [low <= truth <= high for low, high in (interval_from(random) for _ in range(TRIALS))]
    )


def group(random, luck, runs, mean=0):
    """Runs differ by 10 and episodes by 20, and each seed has the same `luck` for every run."""
    return random.normal(mean, 10, (runs, 1)) + luck + random.normal(0, 20, (runs, len(luck)))


@pytest.mark.parametrize("degrees", [1, 1.5, 2, 4, 9, 29.3, 99, 9999, 10**7])
def test_the_t_quantile_is_scipys(degrees):
    assert t_quantile(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-6)


@pytest.mark.parametrize("count", [2, 10, 1000])
def test_the_paired_interval_is_scipys(count):
    ours, theirs = np.random.default_rng(count).gamma(2, 50, (2, count))
    expected = stats.ttest_rel(ours, theirs).confidence_interval()
    assert mean_interval(ours - theirs) == pytest.approx(expected, rel=1e-5)


def test_the_interval_across_runs_has_scipys_stratified_standard_error():
    ours, theirs = np.random.default_rng(0).normal([[0], [5]], 10, (2, 8))
    resampled = stats.bootstrap(
        [ours, theirs], lambda a, b, axis: iqm(a, axis) - iqm(b, axis), rng=1
    )
    lead, (low, high) = iqm_across_runs(ours[:, None], minus=theirs[:, None])
    assert lead == pytest.approx(iqm(ours) - iqm(theirs))
    margin = stats.t.ppf(0.975, 14) * resampled.standard_error * np.sqrt(8 / 7)
    assert (lead - low, high - lead) == pytest.approx((margin, margin), rel=0.05)


def test_one_episode_or_run_has_no_interval():
    assert mean_interval(np.ones(1)) == bootstrap_interval(np.ones(1)) == (None, None)
    assert iqm_across_runs(np.ones((1, 9))) == (1, (None, None))


@pytest.mark.parametrize("episodes", [10, 100])
def test_the_paired_interval_covers_the_truth(episodes):
    def interval(random):
        luck = random.exponential(100, episodes)
        return mean_interval(
            luck + random.gamma(2, 15, episodes) - (luck + random.gamma(2, 5, episodes))
        )

    assert 0.92 < coverage(interval, 20) < 0.97


def test_the_interval_of_the_iqm_covers_the_truth():
    truth = stats.expon.expect(lb=stats.expon.ppf(0.25), ub=stats.expon.ppf(0.75), conditional=True)
    assert (
        0.92 < coverage(lambda random: bootstrap_interval(random.exponential(1, 40)), truth) < 0.97
    )


@pytest.mark.parametrize("runs", [3, 10])
def test_intervals_across_runs_cover_the_truth(runs):
    def of_one(random):
        return iqm_across_runs(group(random, random.normal(0, 30, 20), runs))[1]

    def of_the_lead(random):
        luck = random.normal(0, 30, 20)
        return iqm_across_runs(group(random, luck, runs, 7), group(random, luck, runs))[1]

    assert 0.93 < coverage(of_one, 0) < 0.98
    assert 0.93 < coverage(of_the_lead, 7) < 0.98
