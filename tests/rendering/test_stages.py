from dataclasses import replace

import numpy as np
import pytest

from rollcast.rendering.context import RunContext
from rollcast.rendering.evaluate import evaluate
from rollcast.rendering.record import record
from rollcast.rendering.run import make_runners
from rollcast.rendering.select import select
from rollcast.rendering.spec import JobSpec, Until
from rollcast.rollout.episode import Episode
from rollcast.video.options import VideoSpec
from tests.support import policies
from tests.support.jobs import OWN
from tests.support.videos import decode

LOSSLESS = VideoSpec(format="mkv", overlays=["score", "actions"])


@pytest.fixture
def context(tmp_path):
    return RunContext(tmp_path, OWN)


@pytest.fixture
def runners(context):
    spec = JobSpec(policy="random", compare=["trained"], max_steps=30)
    return make_runners(spec, {"trained": policies.load(policies.CARTPOLE.read_bytes())}, context)


def hashes(episodes):
    return [(name, episode.seed, episode.trajectory_sha256) for name, episode in episodes]


def episode_with(seed, episode_return):
    return Episode(seed, "terminated", 0, np.zeros(1), np.array([episode_return]))


def test_ranges_of_seeds_evaluate_to_the_episodes_of_the_whole(runners, context):
    whole = hashes(evaluate(runners, range(3, 9), context))
    parts = [hashes(evaluate(runners, seeds, context)) for seeds in (range(3, 5), range(5, 9))]
    assert [row[:2] for row in whole] == [(name, seed) for name in runners for seed in range(3, 9)]
    assert sorted(parts[0] + parts[1]) == whole


def test_the_other_policies_run_only_the_seeds_that_a_search_reached(runners, context):
    episodes = list(evaluate(runners, range(100), context, Until(min_return=30)))
    *earlier, last = (episode for name, episode in episodes if name == "random")
    assert max(episode.episode_return for episode in earlier) < last.episode_return == 30
    assert [e.seed for name, e in episodes if name == "trained"] == list(range(last.seed + 1))


@pytest.mark.parametrize(("worst", "seed"), [(False, 1), (True, 2)])
def test_the_first_policy_selects_the_seed_and_a_tie_goes_to_the_lowest(worst, seed):
    returns = {"first": [2, 3, 1, 3, 1], "second": [9, 5, 6, 7, 0]}
    episodes = ((n, episode_with(*each)) for n in returns for each in enumerate(returns[n]))
    kept = select(episodes, "first", worst=worst)
    assert {name: (each.seed, each.episode_return) for name, each in kept.items()} == {
        name: (seed, returns[name][seed]) for name in returns
    }


def test_a_live_source_and_a_replay_record_the_same_video(runners, context):
    episodes = {}
    live = record(runners, [4], LOSSLESS, context, episodes.__setitem__)
    original = decode(context.folder / live.videos[0].url)
    assert hashes(episodes.items()) == hashes(evaluate(runners, range(4, 5), context))
    replayers = {name: runner.replayer(episodes[name]) for name, runner in runners.items()}
    assert record(replayers, [4], LOSSLESS, context) == live
    assert np.array_equal(decode(context.folder / live.videos[0].url).images, original.images)


def test_a_live_source_runs_each_episode_once_and_shows_its_frames_as_it_goes(context):
    loaded = {"test": policies.load(policies.flicker("unseeded"))}
    runners, events = make_runners(JobSpec(policy="test"), loaded, context), []
    context = replace(context, on_frame=lambda image, seconds: events.append("frame"))
    recording = record(runners, [0, 1], LOSSLESS, context, lambda _, e: events.append(e.seed))
    assert events == [*["frame"] * 11, 0, *["frame"] * 11, 1]
    assert recording.diverged == []


def test_progress_names_the_stage_and_counts_every_policys_episodes(runners, context):
    reports = []
    context = replace(context, on_progress=reports.append)
    list(evaluate(runners, range(3), context))
    record(runners, [0], LOSSLESS, context)
    assert {(each.stage, each.of_episodes) for each in reports} == {("playing", 6), ("filming", 2)}
