import csv
import json

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from rollcast.rendering.tables import as_csv
from rollcast.rollout.trace import read_trace
from rollcast.settings import Limits
from tests.support import policies
from tests.support.jobs import RANDOM_POLE, episode_returns, evaluate, render


@pytest.fixture(scope="module")
def hundred(tmp_path_factory):
    return evaluate(tmp_path_factory.mktemp("job"), **RANDOM_POLE, episodes=100)


def test_episodes_run_together_are_those_played_one_by_one(tmp_path, hundred):
    alone = [evaluate(tmp_path, **RANDOM_POLE, seed=seed).episodes[0] for seed in range(100)]
    assert hundred.episodes == alone


@pytest.mark.parametrize(("keep", "choose"), [("best", np.argmax), ("worst", np.argmin)])
def test_only_the_kept_episode_is_recorded(tmp_path, hundred, keep, choose):
    result, video = render(tmp_path, **RANDOM_POLE, episodes=100, keep=keep)
    seed = choose(episode_returns(hundred))
    assert (result.kept, result.videos[0].seeds, result.diverged) == (seed, [seed], [])
    assert (result.episodes, video.frames) == (hundred.episodes, hundred.episodes[seed].steps + 1)


def test_a_search_keeps_the_lowest_seed_that_qualifies(tmp_path, hundred):
    result, video = render(tmp_path, **RANDOM_POLE, until={"min_return": 45})
    first = next(episode for episode in hundred.episodes if episode.episode_return >= 45)
    assert first.seed > 0
    assert (result.found, result.kept, video.frames) == (True, first.seed, first.steps + 1)
    assert result.episodes == hundred.episodes[: first.seed + 1]


def test_a_search_that_finds_nothing_says_so_and_records_its_best(tmp_path, hundred):
    result, video = render(tmp_path, **RANDOM_POLE, until={"min_return": 499, "max_episodes": 100})
    assert (result.found, result.kept) == (False, np.argmax(episode_returns(hundred)))
    assert video.frames == max(episode_returns(hundred)) + 1


@pytest.mark.parametrize(("seconds", "limit"), [(0.01, 3600), (None, 1)])
def test_a_search_out_of_time_still_reports_its_best(tmp_path, seconds, limit):
    until = {"min_return": 499, "max_episodes": 10**7, "max_seconds": seconds}
    limits = Limits(max_job_seconds=limit, max_episodes=10**7)
    result = evaluate(tmp_path, **RANDOM_POLE, until=until, limits=limits)
    assert (result.found, result.kept) == (False, np.argmax(episode_returns(result)))


def test_skipped_resets_move_on_in_the_simulators_own_sequence(tmp_path):
    evaluate(tmp_path, policies.CARTPOLE.read_bytes(), seed=3, skip_resets=2, max_steps=1)
    env = gym.make("CartPole-v1")
    third = [env.reset(seed=3), env.reset(), env.reset()][-1][0]
    agent = policies.load(policies.CARTPOLE.read_bytes()).agent(outputs=["value"])
    agent.act(third)
    (episode,) = json.loads((tmp_path / "trace.json").read_text())["episodes"]
    assert episode["values"] == [pytest.approx(agent.outputs["value"], abs=1e-5)]


def test_a_share_of_the_actions_is_random(tmp_path):
    evaluate(tmp_path, policies.atari(0, rules={}), max_steps=2000, random_actions=0.2)
    actions = read_trace(tmp_path / "trace.json").episodes[0]["test"].actions
    assert np.bincount(actions) / len(actions) == pytest.approx([0.85, 0.05, 0.05, 0.05], abs=0.03)


def test_random_actions_obey_the_environments_mask(tmp_path):
    evaluate(tmp_path, policy="random", env="Flicker-v0")
    actions = read_trace(tmp_path / "trace.json").episodes[0]["random"].actions
    assert actions.tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]


def test_the_statistics_are_scipys(hundred):
    def iqm(sample, axis=-1):
        return stats.trim_mean(sample, 0.25, axis)

    returns, summary = episode_returns(hundred), hundred.summary
    interval = stats.bootstrap([returns], iqm, method="percentile", rng=1).confidence_interval
    assert (summary.mean, summary.std, summary.median, summary.iqm) == pytest.approx(
        (np.mean(returns), np.std(returns), np.median(returns), iqm(returns))
    )
    assert (summary.iqm_low, summary.iqm_high) == pytest.approx(interval, abs=0.3)


def test_the_reward_frequency_counts_rewarded_steps(tmp_path):
    result = evaluate(tmp_path, policies.atari(), episodes=3)
    episodes = read_trace(tmp_path / "trace.json").episodes.values()
    rewards = np.concatenate([each["test"].rewards for each in episodes])
    assert 0 < result.summary.reward_frequency == np.mean(rewards != 0)


def test_policies_are_ranked_on_the_same_seeds(tmp_path, hundred):
    files = {"trained": policies.CARTPOLE.read_bytes()}
    result = evaluate(tmp_path, files, policy="random", compare=["trained"], episodes=3)
    assert [summary.policy for summary in result.ranking] == ["trained", "random"]
    assert result.episodes[:3] == hundred.episodes[:3]
    assert [episode.seed for episode in result.episodes[3:]] == [0, 1, 2]


def test_a_table_keeps_numbers_and_escapes_formulas(hundred):
    row = hundred.episodes[0].model_copy(update={"policy": "=1+1", "episode_return": -2.5})
    (read,) = csv.DictReader(as_csv([row]).splitlines())
    assert (read["policy"], read["return"]) == ("'=1+1", "-2.5")
