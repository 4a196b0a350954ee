"""Replaying a recording through another version."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest
from pydantic import ValidationError

import rollcast
from rollcast.errors import InvalidInputError
from rollcast.rendering.agreement import replay_recording
from rollcast.rendering.context import RunContext
from rollcast.rendering.spec import JobSpec
from rollcast.rollout.recording import Recording, RecordingInfo
from rollcast.video.canvas import THEMES
from tests.support import policies
from tests.support.videos import decode, shows_motion

AMBER = THEMES["dark"]["amber"]
ECHO, ADDER = policies.load(policies.echo()), policies.load(policies.adder())
SWAPPED = policies.load(policies.echo(pipeline=[{"steps": [{"step": "zero", "indices": [3]}]}]))
PICKS = np.float32(np.eye(4)[[0, 1, 3, 2, 3]])


def recorded(policy, observations, **facts):
    agent, steps = policy.agent(seed=1, mode="greedy"), len(observations)
    info = {"id": "r", "policy": "npc", "version": policy.version, "steps": steps}
    info |= {"agent_id": 0, "seed": 1, "first_decision": 0, "started_at": datetime.now(UTC)}
    info |= {"preprocessed": False, "ended_by": "reset", "episode_return": None}
    columns = {
        "observations": observations,
        "actions": np.array([agent.act(each) for each in observations]),
        "rewards": np.full(steps, np.nan),
        "sampled": np.zeros(steps, bool),
        "seconds": np.arange(steps) / 10,
    }
    return Recording(RecordingInfo(**info | facts), columns)


def replay(folder, recording, original, policy, **fields):
    spec = JobSpec(**{"policy": "new", "recording": "r", "video": None} | fields)
    loaded = {"new": policy} | ({recording.info.reference: original} if original else {})
    return replay_recording(spec, recording, loaded, RunContext(folder))


def test_it_counts_the_steps_that_agree_and_judges_the_gate(tmp_path):
    recording = recorded(ECHO, PICKS)
    for minimum, passed in ((0.6, True), (0.61, False)):
        result = replay(tmp_path, recording, ECHO, SWAPPED, gate={"min_agreement": minimum})
        assert (result.agreement, result.gate.passed, result.warnings) == (0.6, passed, [])
    assert (result.replay.first_difference, result.replay.differing_steps) == (2, 2)
    assert replay(tmp_path, recording, ECHO, SWAPPED, max_steps=2).agreement == 1


def test_continuous_actions_agree_within_the_tolerance(tmp_path):
    recording, other = recorded(ADDER, np.ones((10, 1), np.float32)), policies.adder(gain=1.01)
    strict, loose = (
        replay(tmp_path, recording, ADDER, policies.load(other), tolerance=each)
        for each in (None, 0.055)
    )
    assert (strict.agreement, loose.agreement, loose.replay.first_difference) == (0, 0.5, 5)
    assert loose.replay.largest_difference == pytest.approx(0.1, abs=1e-5)


def test_the_video_shows_each_step_at_its_pace_with_both_versions_and_marks_differences(tmp_path):
    result = replay(tmp_path, recorded(ECHO, PICKS), ECHO, SWAPPED, video={"format": "mkv"})
    video = decode(tmp_path / result.videos[0].url)
    assert (video.frames, video.seconds) == (5, pytest.approx(0.5))
    marks = [(np.abs(image - np.array(AMBER)).sum(2) < 40).any() for image in video.images]
    assert marks == [False, False, True, False, True]
    old, new = json.loads((tmp_path / "video-0.json").read_text())["episodes"]
    assert (old["values"], new["values"]) == ([1] * 5, [1, 1, 0, 1, 0])
    assert np.argmax(old["probabilities"], 1).tolist() == old["actions"] == [0, 1, 3, 2, 3]
    assert new["probabilities"][2] == [0.25] * 4
    panels = [image[28:, 420:] for image in video.images]
    assert [np.array_equal(each[:, :240], each[:, 248:]) for each in panels[:3]] == [1, 1, 0]


def test_a_recording_has_clips_strips_and_saliency(tmp_path):
    recording, video = recorded(ECHO, PICKS), {"format": "mkv", "overlays": "saliency,events"}
    whole = decode(tmp_path / replay(tmp_path, recording, ECHO, SWAPPED, video=video).videos[0].url)
    clip = video | {"around": "end", "around_seconds": 0.2}
    (part,) = replay(tmp_path, recording, ECHO, SWAPPED, video=clip).videos
    np.testing.assert_array_equal(decode(tmp_path / part.url).images, whole.images[2:])
    (strip,) = replay(tmp_path, recording, None, SWAPPED, video=video | {"format": "png"}).videos
    assert strip.frames == len(PICKS)
    with pytest.raises(InvalidInputError, match="no life_lost event on the recording"):
        replay(tmp_path, recording, ECHO, SWAPPED, video={"around": "life_lost"})


def test_the_video_of_an_image_policy_shows_the_frames_even_without_the_recorded_file(tmp_path):
    frames = np.zeros((3, 210, 160, 3), np.uint8)
    frames[range(3), :, :, range(3)] = 255
    atari, other = (policies.load(policies.atari(action)) for action in (1, 2))
    video = {"format": "mkv", "overlays": ["actions", "observation"]}
    result = replay(tmp_path, recorded(atari, frames), None, other, video=video)
    images = decode(tmp_path / result.videos[0].url).images
    assert [image[240, 210].tolist() for image in images] == frames[:, 0, 0].tolist()
    assert "is not here" in result.warnings[0]


@pytest.mark.parametrize(
    ("policy", "facts", "fields", "complaint"),
    [
        (policies.load(policies.echo(5)), {}, {}, r"Discrete\(5\), and the recording's"),
        (policies.load(policies.echo(masked=True)), {}, {}, "step 0.*needs an action mask"),
        (policies.load(policies.reward_model()), {}, {}, "is a reward model"),
        (SWAPPED, {"preprocessed": True}, {}, "preprocesses them differently"),
        (ECHO, {}, {"tolerance": 1}, "discrete"),
        (ECHO, {}, {"video": {"overlays": ["score"]}}, "needs rewards"),
    ],
)
def test_a_replay_that_would_mislead_is_refused(tmp_path, policy, facts, fields, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        replay(tmp_path, recorded(ECHO, PICKS, **facts), ECHO, policy, **fields)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"recording": "r", "episodes": 2}, "together with recording"),
        ({"recording": "r", "compare": ["b"]}, "together with recording"),
        ({"recording": "r", "gate": {"min_mean": 1}}, "together with recording"),
        ({"gate": {"min_agreement": 0}}, "needs a recording"),
        ({"tolerance": 0}, "needs a recording"),
    ],
)
def test_a_field_that_would_be_ignored_is_refused(fields, complaint):
    with pytest.raises(ValidationError, match=complaint):
        JobSpec(policy="a", **fields)


def test_a_downloaded_recording_replays_with_no_server(tmp_path):
    recorded(ECHO, PICKS).save(file := tmp_path / "episode.npz")
    with pytest.warns(UserWarning, match="is not here"):
        result = rollcast.render(SWAPPED, tmp_path / "replay.mp4", recording=file)
    assert "on 3 of 5 steps (60%). The first difference is at step 2." in str(result)
    assert shows_motion(decode(tmp_path / "replay.mp4").images)
    assert rollcast.evaluate(ECHO, recording=file).to_dict()["agreement"] == 1


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-40]), "is damaged"),
        (lambda file: file.write_bytes(b""), "is damaged"),
        (lambda file: file.unlink(), "No such file"),
        (lambda file: np.savez(file, x=[1]), "not a Rollcast recording"),
        (lambda file: np.savez(file, format_version=2), "format 2.*Upgrade"),
        (lambda file: np.savez(file, **dict(np.load(file)) | {"actions": [1]}), "each of 5 steps"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, spoil, complaint):
    recorded(ECHO, PICKS).save(file := tmp_path / "episode.npz")
    spoil(file)
    with pytest.raises(InvalidInputError, match=complaint):
        Recording.load(file)
