"""Events, and the clips and strips that are chosen by steps or by events."""

import json
from typing import get_args

import numpy as np
import pytest
from PIL import Image

import rollcast
from rollcast.errors import InvalidInputError
from rollcast.local.run import replay
from rollcast.rollout.episode import Episode
from rollcast.rollout.events import EventKind, find_events
from rollcast.rollout.trace import read_trace
from rollcast.settings import Limits
from rollcast.video.options import VideoSpec
from tests.support import own_environments, policies
from tests.support.jobs import evaluate, render, run
from tests.support.videos import decode

LOSSLESS = {"format": "mkv"}
PANELS = LOSSLESS | {"overlays": ["score", "actions", "value", "events"], "scale": 1}


def events_of(rewards, values=None):
    rewards = np.array(rewards, float)
    episode = Episode(0, "terminated", 0, rewards, rewards, values and np.array(values, float))
    return [tuple(event) for event in find_events(episode)[:-1]]


def timeline(folder):
    return json.loads((folder / "video-0.json").read_text())


def assert_is_part_of_the_whole(folder, files, video, clip, **spec):
    """Return the clip's result, once its frames and times are those of the whole video."""
    whole_result, whole = render(folder, files, video=video, **spec)
    times = timeline(folder)["episodes"][0]["seconds"]
    result, part = render(folder, files, video=video | clip, **spec)
    (steps,) = result.videos[0].clips
    first = int(np.argmin(np.abs(np.array(whole.times) - times[steps.start_step])))
    assert 1 < part.frames < whole.frames
    np.testing.assert_array_equal(part.images, whole.images[first : first + part.frames])
    assert (result.episodes, result.diverged) == (whole_result.episodes, [])
    return result.videos[0]


def test_the_options_name_every_kind_of_event():
    assert get_args(EventKind) == get_args(get_args(VideoSpec.model_fields["around"].annotation)[0])


@pytest.mark.parametrize(
    ("rewards", "steps"),
    [
        ([0, 1, 0, 0, -1, 0], [2, 5]),
        ([7], [1]),
        ([1] * 20, []),
        ([-1] * 19 + [20], [20]),
        ([0.3, -0.2, 0.5, -0.4, 0.1, 0.2, -100], [7]),
        ([-9, -12, -8, -0.1, -0.2, -0.1, -0.3, -0.1, -0.2], [2]),
    ],
)
def test_sparse_rewards_are_events_and_so_are_dense_ones_that_stand_out(rewards, steps):
    assert events_of(rewards) == [("reward", step) for step in steps]


def test_a_drop_in_value_is_one_event_at_its_steepest_step():
    values = [4] * 10 + [3.5, 3, 1, 0.8] + [0.8] * 3 + [4] * 10
    assert events_of([0] * len(values), values) == [("value_drop", 12)]


@pytest.mark.parametrize(
    "values",
    [
        [100, 100.5, 99.2, 100] * 5,
        [0.3, 0.1, 0.4, 0.2] * 5,
        np.linspace(5, 0, 40).tolist(),
        [np.nan] * 20,
    ],
)
def test_noise_and_a_slow_fall_are_no_drop(values):
    assert events_of([0] * len(values), values) == []


def test_a_value_that_falls_because_its_reward_was_paid_is_no_drop():
    assert events_of([0, 0, 1, 0, 0, 0], [1, 1, 1, 0, 0, 0]) == [("reward", 3)]


def test_the_trace_and_the_timeline_mark_each_lost_life_where_the_game_counts_it(tmp_path):
    policy = policies.load(policies.atari())
    env, agent, lives, expected = rollcast.make_env(policy), policy.agent(seed=1), 5, []
    observation, _ = env.reset(seed=1)
    for step in range(1, 1000):
        observation, reward, ended, _, info = env.step(agent.act(observation))
        expected += [("life_lost", step)] * (info["lives"] < lives) + [("reward", step)] * bool(
            reward
        )
        lives = info["lives"]
        if info["reset_agent"]:
            agent.reset()
        if ended:
            break
    expected.append(("end", step))
    evaluate(tmp_path, policies.atari(), episodes=3)  # In a batch, among episodes that end sooner.
    trace = json.loads((tmp_path / "trace.json").read_text())["episodes"][1]
    assert len(read_trace(tmp_path / "trace.json").episodes[1]["test"].life_lost_steps) == 5
    run(tmp_path, policies.atari(), seed=1, video={"capture": "step"})
    for episode in (trace, *timeline(tmp_path)["episodes"]):
        found = [(event["kind"], event["step"]) for event in episode["events"]]
        assert [event for event in found if event[0] != "value_drop"] == expected


@pytest.mark.parametrize(
    "video",
    [
        PANELS,
        PANELS | {"capture": "step", "deflicker": "on"},
        LOSSLESS | {"speed": 3, "title": "A title"},
        LOSSLESS | {"pause": 0.2},
    ],
)
def test_a_range_of_steps_equals_the_same_frames_of_the_whole_video(tmp_path, video):
    clip = {"start_step": 20, "end_step": 34}
    result = assert_is_part_of_the_whole(tmp_path, policies.atari(), video, clip, max_steps=110)
    assert dict(result.clips[0]) == {"seed": 0} | clip
    (episode,) = timeline(tmp_path)["episodes"]
    assert timeline(tmp_path)["format_version"] == 2
    assert [n for n, time in enumerate(episode["seconds"]) if time is not None] == [*range(20, 35)]
    assert len(episode["rewards"]) == 110


def test_a_clip_around_a_lost_life_has_the_seconds_on_each_side(tmp_path):
    clip = {"around": "life_lost", "around_seconds": 0.5, "start_step": 30}
    result = assert_is_part_of_the_whole(tmp_path, policies.atari(), PANELS, clip, max_steps=90)
    (episode,) = timeline(tmp_path)["episodes"]
    lost = [event["step"] for event in episode["events"] if event["kind"] == "life_lost"]
    step = min(each for each in lost if each >= 30)
    assert lost[0] < step
    assert 0.25 < episode["seconds"][step] <= 0.5 < result.seconds <= 1.1


def test_a_comparison_is_cut_at_the_same_moment_for_every_policy(tmp_path):
    files = {"test": policies.atari(), "other": policies.atari(2)}
    clip, video = {"start_step": 60, "end_step": 70}, LOSSLESS | {"overlays": ["score"], "scale": 1}
    assert_is_part_of_the_whole(tmp_path, files, video, clip, compare=["other"], max_steps=80)


def test_a_policy_that_ended_before_the_clip_stays_on_its_last_frame(tmp_path):
    files, spec = {"test": policies.CARTPOLE.read_bytes()}, {"compare": ["random"], "max_steps": 70}
    assert_is_part_of_the_whole(
        tmp_path, files, LOSSLESS | {"width": 90}, {"start_step": 60}, **spec
    )


@pytest.mark.parametrize("clip", [{"start_step": 5}, {"start_step": 5, "end_step": 60}])
def test_a_comparison_goes_on_when_the_first_policy_has_ended(tmp_path, clip):
    files, spec = {"pole": policies.CARTPOLE.read_bytes()}, {"compare": ["pole"], "max_steps": 70}
    result = run(tmp_path, files, policy="random", **spec, video={"width": 60} | clip)
    (video,), last = result.videos, clip.get("end_step", 70)
    assert result.episodes[0].steps < 60
    assert (video.clips[0].end_step, video.frames) == (last, last - 4)


def test_a_clip_of_lunar_lander_has_the_exhaust_of_the_whole_video(tmp_path):
    pytest.importorskip("Box2D")
    spec = {"policy": "random", "env": "LunarLander-v3", "max_steps": 60}
    assert_is_part_of_the_whole(
        tmp_path, None, LOSSLESS, {"start_step": 45, "end_step": 55}, **spec
    )


def test_only_the_frames_near_a_clip_are_rendered(tmp_path, monkeypatch):
    rendered, draw = [], own_environments.Spot.render
    monkeypatch.setattr(
        own_environments.Spot, "render", lambda env: rendered.append(env.steps) or draw(env)
    )
    clip = {"start_step": 500, "end_step": 504}
    result, video = render(tmp_path, policies.watcher(steps=900), video=clip)
    assert (result.episodes[0].steps, video.frames) == (900, 5)
    assert set(rendered) <= {0, *range(490, 507)}


def test_a_clip_of_a_simulator_that_ignores_its_seed_is_reported(tmp_path):
    result = run(tmp_path, policies.flicker("unseeded"), video={"around": "end"})
    assert [each.step for each in result.diverged] == [4]


def test_an_episode_without_the_event_is_left_out_with_a_warning(tmp_path):
    video = {"around": "reward", "per_episode": True}
    result = run(tmp_path, policies.lottery(period=2), episodes=4, video=video)
    assert [(each.url, each.seeds) for each in result.videos] == [
        ("video-0.mp4", [1]),
        ("video-1.mp4", [3]),
    ]
    assert len(result.episodes) == 4
    assert result.warnings == ["There is no reward event on seeds 0, 2, so no clip shows it."]


@pytest.mark.parametrize(
    ("video", "message"),
    [
        ({"around": "life_lost"}, "no life_lost event on seed 0. Play ended at step 10"),
        ({"around": "end", "end_step": 5}, "no end event up to step 5"),
        ({"start_step": 11}, "no step 11 on seed 0. Play ended at step 10"),
        ({"start_step": 5, "end_step": 4}, "end_step: cannot be before start_step"),
        ({"around_seconds": 1}, "around_seconds: needs an event"),
        ({"stills": 3}, "Only a png has stills"),
        ({"format": "png", "speed": 2}, "speed: does not apply to a row of stills"),
    ],
)
def test_a_clip_that_cannot_be_made_is_refused(tmp_path, video, message):
    (file,) = policies.saved(tmp_path, test=policies.flicker())
    with pytest.raises(InvalidInputError, match=message):
        rollcast.render(file, video=video, allow_modules=[own_environments.__name__])


def test_a_strip_is_a_row_of_the_videos_own_frames(tmp_path):
    _, whole = render(tmp_path, policies.flicker(), video=LOSSLESS)
    result = run(
        tmp_path, policies.flicker(), video={"format": "png", "stills": 3, "start_step": 2}
    )
    strip, (video,) = np.asarray(Image.open(tmp_path / "video-0.png")), result.videos
    assert (video.frames, video.height, video.width, 3) == (3, *strip.shape)
    stills = [strip[:33, left : left + 51] for left in (0, 59, 118)]
    np.testing.assert_array_equal(stills, [whole.images[step] for step in (2, 6, 10)])


def test_a_strip_shows_its_event_and_has_a_row_per_policy(tmp_path, written):
    video = {"format": "png", "around": "life_lost", "around_seconds": 0.9, "stills": 2}
    result = run(tmp_path, policies.atari(), compare=["random"], max_steps=60, video=video)
    events = timeline(tmp_path)["episodes"][0]["events"]
    lost = next(event["step"] for event in events if event["kind"] == "life_lost")
    assert f"step {lost}: life lost" in written
    assert (result.videos[0].width, result.videos[0].height > 2 * 210) == (2 * 160 + 8, True)


def test_a_strip_past_the_limit_is_refused(tmp_path):
    video = {"format": "png", "stills": 32}
    with pytest.raises(InvalidInputError, match=r"video\.stills: 11 stills make a picture of 641"):
        run(tmp_path, policies.flicker(), limits=Limits(max_video_side=100), video=video)


def test_a_trace_without_events_gets_them_when_it_is_replayed(tmp_path):
    evaluate(tmp_path, policies.atari(), max_steps=60)
    trace = json.loads((tmp_path / "trace.json").read_text())
    lost = next(e["step"] for e in trace["episodes"][0].pop("events") if e["kind"] == "life_lost")
    (tmp_path / "trace.json").write_text(json.dumps(trace))
    video = {"around": "life_lost", "around_seconds": 0.01}
    result = replay(tmp_path / "trace.json", tmp_path / "lost.gif", video=video)
    assert dict(result.videos[0].clips[0]) == {"seed": 0, "start_step": lost, "end_step": lost}
    assert decode(tmp_path / "lost.gif").frames > 1
