from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast.rendering.context import RunContext
from rollcast.rendering.evaluate import evaluate
from rollcast.rendering.ranges import PlayedEpisode, gaps, missing, read_parts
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
SPEC = JobSpec(policy="random", compare=["trained"], max_steps=30)


@pytest.fixture
def context(tmp_path):
    return RunContext(tmp_path, OWN)


@pytest.fixture
def runners(context):
    return make_runners(SPEC, {"trained": policies.load(policies.CARTPOLE.read_bytes())}, context)


def hashes(episodes):
    return [(name, episode.seed, episode.trajectory_sha256) for name, episode in episodes]


def play(runners, context, *spans, **fields):
    """Play these ranges and then whatever is missing. Return the results of the episodes."""
    spec = SPEC.model_copy(update=fields)
    parts = [evaluate(spec, runners, span, [], context) for span in spans]
    while todo := missing(spec, parts):
        parts.append(evaluate(spec, runners, todo[0], parts, context))
    return [each.result for each in read_parts(spec, parts, context.folder.joinpath)]


def episode_with(seed, episode_return):
    return Episode(seed, "terminated", 0, np.zeros(1), np.array([episode_return]))


def test_ranges_in_any_order_and_with_overlaps_give_the_episodes_of_the_whole(runners, context):
    whole = play(runners, context, seed=3, episodes=6)
    assert [(e.policy, e.seed) for e in whole] == [(n, s) for n in runners for s in range(3, 9)]
    assert play(runners, context, range(5, 9), range(2, 7), seed=3, episodes=6) == whole


@given(spans := st.builds(range, st.integers(0, 20), st.integers(0, 20)), st.lists(spans))
def test_gaps_are_exactly_what_no_range_covers(whole, covered):
    found = gaps(whole, covered)
    assert [n for gap in found for n in gap] == sorted(set(whole).difference(*covered))
    assert all(first.stop < second.start for first, second in pairwise(found))


def test_the_other_policies_run_only_the_seeds_that_a_search_reached(runners, context):
    episodes = play(runners, context, until=Until(min_return=30))
    *earlier, last = (each for each in episodes if each.policy == "random")
    assert max(episode.episode_return for episode in earlier) < last.episode_return == 30
    assert [e.seed for e in episodes if e.policy == "trained"] == list(range(last.seed + 1))


@pytest.mark.parametrize(("worst", "seed"), [(False, 1), (True, 2)])
def test_the_first_policy_selects_the_seed_and_a_tie_goes_to_the_lowest(worst, seed):
    returns = {"first": [2, 3, 1, 3, 1], "second": [9, 5, 6, 7, 0]}
    episodes = (
        PlayedEpisode.of(n, episode_with(*each)) for n in returns for each in enumerate(returns[n])
    )
    kept = select(episodes, "first", worst=worst)
    assert {name: (each.seed, each.episode_return) for name, (each, _) in kept.items()} == {
        name: (seed, returns[name][seed]) for name in returns
    }


def test_a_live_source_and_a_replay_record_the_same_video(runners, context):
    episodes = {}
    live = record(runners, [4], LOSSLESS, context, episodes.__setitem__)
    original = decode(context.folder / live.videos[0].url)
    assert hashes(episodes.items()) == hashes((e.policy, e) for e in play(runners, context, seed=4))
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
    play(runners, context, episodes=3)
    record(runners, [0], LOSSLESS, context)
    assert {(each.stage, each.of_episodes) for each in reports} == {("playing", 6), ("filming", 2)}
