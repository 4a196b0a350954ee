"""Verdicts, groups, gates and warnings, from returns that a test chooses."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from rollcast.policy.recipe import Recipe
from rollcast.rendering.analysis import analyse
from rollcast.rendering.result import EpisodeResult
from rollcast.rendering.spec import JobSpec
from rollcast.rendering.tables import as_text, report

LUCK = np.random.default_rng(0).normal(-200, 100, 30)
NOISE = np.random.default_rng(1).normal(0, 10, (8, 30))
SAME = {"steps": 1, "rewarded_steps": 1, "ended_by": "terminated", "trajectory_sha256": ""}


def judge(returns, recipes=None, **fields):
    played = {
        name: [
            EpisodeResult(
                policy=name, seed=seed, episode_return=each, predicted_return=None, **SAME
            )
            for seed, each in enumerate(values)
        ]
        for name, values in returns.items()
    }
    first, *others = returns
    spec = JobSpec(policy=first, compare=others, video=None, **fields)
    return analyse(spec, played, recipes or dict.fromkeys(returns, Recipe(id="A-v0")))


def test_pairing_finds_a_lead_that_overlapping_intervals_hide():
    new, old = LUCK + 15 + NOISE[0], LUCK
    result = judge({"new": new, "old": old})
    best, second = result.ranking
    assert best.iqm_low < second.iqm_high
    (found,) = result.comparisons
    low, high = stats.ttest_rel(new, old).confidence_interval()
    assert (found.mean_difference, found.low, found.high) == pytest.approx(
        (np.mean(new - old), low, high)
    )
    assert (found.policy, found.against, found.wins, found.ties, found.losses) == (
        "new",
        "old",
        (new > old).sum(),
        0,
        (new < old).sum(),
    )
    assert found.verdict == (
        f"new is better than old: it leads by {np.mean(new - old):.2f} (95% interval {low:.2f} to "
        f"{high:.2f}), and wins {found.wins} of 30 episodes."
    )
    assert judge({"old": old, "new": new}).comparisons[0].verdict == found.verdict


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([1, 5, 3], [2, 1, 3], "There are not enough episodes to tell whether a or b is better"),
        ([1], [9], "There are not enough episodes to tell whether a or b is better: b leads by 8."),
        ([1], [1], "a and b had equal returns in their one episode."),
        ([1] * 3, [0] * 3, "There are not enough episodes to tell"),
        ([1] * 6, [0] * 6, "a is better than b"),
        ([1, 2], [1, 2], "a and b had equal returns in all 2 episodes."),
    ],
)
def test_a_verdict_claims_no_more_than_the_episodes_show(a, b, verdict):
    assert judge({"a": a, "b": b}).comparisons[0].verdict.startswith(verdict)


def test_one_episode_has_no_interval_and_no_spread():
    result = judge({"a": [3], "b": [4]})
    document, text = result.to_dict(), as_text(report(result, result.comparisons))
    assert (document["summary"]["iqm_low"], document["comparisons"][0]["low"]) == (None, None)
    assert "±" not in text
    assert "interval" not in text


def test_a_plain_job_gains_no_empty_parts():
    assert not {"comparisons", "sweep", "gate", "groups"} & judge({"a": [1]}).to_dict().keys()
    assert (
        not {"sweep", "gate", "action_delay", "env_kwargs"}
        & JobSpec(policy="a").model_dump().keys()
    )


@pytest.mark.parametrize(
    ("gate", "reasons"),
    [
        ({"min_mean": 10, "max_regression": 3.5}, []),
        ({"min_mean": 10.5}, ["The mean return of a is 10, which is below the minimum of 10.5."]),
        ({"max_regression": 3.4}, ["a may lose up to 3.484 to b, and 3.4 is allowed."]),
    ],
)
def test_the_gate_goes_by_the_mean_and_the_intervals_lower_end(gate, reasons):
    result = judge({"a": [10, 10, 10], "b": [10, 11, 12], "c": [0, 1, 0]}, gate=gate)
    assert result.to_dict()["gate"] == {"passed": not reasons, "reasons": reasons}


def test_one_episode_cannot_pass_a_limit_on_regression():
    gate = judge({"a": [9], "b": [1]}, gate={"max_regression": 5}).gate
    assert (gate.passed, gate.reasons) == (
        False,
        ["One episode cannot show how much a may lose to b."],
    )


def test_groups_count_runs_and_not_episodes():
    offsets = {"a1": 30, "a2": -20, "a3": 35, "a4": 900, "b1": 0, "b2": 1, "b3": 2, "b4": -1}
    returns = {
        name: LUCK + offsets[name] + noise for name, noise in zip(offsets, NOISE, strict=True)
    }
    groups = {"a": ["a1", "a2", "a3", "a4"], "b": "b1,b2,b3,b4"}
    result = judge(returns, groups=groups, gate={"max_regression": 0})
    means = [returns[name].mean() for name in groups["a"]]
    assert result.groups[0].iqm == pytest.approx(stats.trim_mean(means, 0.25))
    assert all(each.low > 0 for each in result.comparisons if each.against.startswith("b"))
    assert result.group_comparisons[0].verdict.startswith("There are not enough runs")
    assert result.gate.reasons[0].startswith("a may lose up to")


def test_policies_in_different_environments_get_a_warning_that_shows_the_difference():
    recipes = {"a": Recipe(id="A-v0", arguments={"g": 12}), "b": Recipe(id="A-v1")}
    (warning,) = judge({"a": [1], "b": [1]}, recipes).warnings
    assert warning.endswith(
        "the id is A-v0 for a, and A-v1 for b; the argument g is 12 for a, and not set for b."
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gate": {}}, "needs min_mean or max_regression"),
        ({"gate": {"max_regression": 1}}, "needs a second policy"),
        ({"gate": {"max_regression": -1}, "compare": ["b"]}, "cannot be negative"),
        ({"groups": {"x": ["a", "typo"]}}, "typo is not one of the policies"),
        ({"sweep": {"field": "action_dely", "values": [1]}}, "Did you mean 'action_delay'"),
        ({"sweep": {"field": "action_delay", "values": [0, 1.5]}}, "1.5: action_delay"),
        ({"sweep": {"field": "action_delay", "values": [1, 1]}}, "a value twice"),
        ({"sweep": {"field": "action_delay", "values": [1]}, "action_delay": 2}, "set and swept"),
        ({"sweep": {"field": "env_kwargs.g", "values": [1]}, "env_kwargs": "g=2"}, "set and swept"),
        ({"sweep": {"field": "action_delay", "values": [*range(5)]}}, "at most 4"),
    ],
)
def test_a_job_that_contradicts_itself_is_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        JobSpec(policy="a", **fields)
