import tracemalloc
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rollcast import RollcastError, make_env
from rollcast.video.encoder import Encoder
from rollcast.video.options import VideoSpec
from rollcast.video.timing import FrameTimer, TimedFrame
from tests.support import policies
from tests.support.jobs import evaluate, render, run
from tests.support.videos import decode, psnr, shows_motion

FLICKER = policies.flicker()


def steps_shown(video):
    """Flicker's bar grows by five pixels a step."""
    return [int((frame[16, :51, 1] > 100).sum()) // 5 for frame in video.images]


@pytest.mark.parametrize("capture", ["frame", "step"])
def test_a_video_lasts_as_long_as_the_game_did(tmp_path, capture):
    result, video = render(tmp_path, policies.atari(1), video={"capture": capture})
    env = make_env(policies.load(policies.atari(1)))
    env.reset(seed=0)
    while not env.step(1)[2]:
        pass
    shown = env.unwrapped.ale.getEpisodeFrameNumber() + 1  # With the frame before the first.
    assert video.seconds == pytest.approx(shown / 60, abs=0.002)
    assert result.videos[0].seconds == pytest.approx(shown / 60)
    assert video.frames == result.videos[0].frames
    assert video.frames == (shown if capture == "frame" else result.episodes[0].steps + 1)


def test_a_browser_can_stream_the_mp4_and_it_shows_the_game(tmp_path):
    _, video = render(tmp_path, policies.atari(), max_steps=20, video={"scale": 2})
    data = (tmp_path / "video-0.mp4").read_bytes()
    assert (video.codec, video.pixel_format) == ("h264", "yuv420p")
    assert data.index(b"moov") < data.index(b"mdat")
    env = make_env(policies.load(policies.atari(rules={})), render_mode="rgb_array")
    env.reset(seed=0)
    assert psnr(video.images[0], env.render().repeat(2, 0).repeat(2, 1)) > 38


@pytest.mark.parametrize(
    ("name", "codec"), [("mp4", "h264"), ("webm", "vp9"), ("gif", "gif"), ("mkv", "ffv1")]
)
def test_each_format_shows_every_step_at_its_time(tmp_path, name, codec):
    _, video = render(tmp_path, FLICKER, video={"format": name})
    assert (video.codec, steps_shown(video)) == (codec, list(range(11)))
    assert [*video.times, video.seconds] == pytest.approx(np.arange(12) / 10)


@pytest.mark.parametrize("scale", [1, 3])
def test_ffv1_is_lossless_to_the_byte_and_scaling_is_crisp(tmp_path, scale):
    data = policies.atari(1, rules={})
    _, video = render(tmp_path, data, max_steps=60, video={"format": "ffv1", "scale": scale})
    env = make_env(policies.load(data))
    screens = np.array([env.reset(seed=0)[0], *(env.step(1)[0] for _ in range(60))])
    np.testing.assert_array_equal(video.images, screens.repeat(scale, 1).repeat(scale, 2))


@pytest.mark.parametrize(
    ("options", "seconds"),
    [({"speed": 2}, 0.55), ({"speed": 0.5}, 2.2), ({"fps": 25}, 0.44), ({"pause": 0.5}, 5.5)],
)
def test_speed_rate_and_pause_change_the_length_and_drop_nothing(tmp_path, options, seconds):
    _, video = render(tmp_path, FLICKER, video=options)
    assert (video.seconds, steps_shown(video)) == (pytest.approx(seconds), list(range(11)))


def test_a_pause_is_one_frame_per_decision(tmp_path):
    _, video = render(tmp_path, policies.atari(), max_steps=7, video={"pause": 1})
    assert (video.frames, video.seconds) == (8, 8)


def test_the_last_frame_is_held_between_episodes(tmp_path):
    _, video = render(tmp_path, FLICKER, episodes=2, video={"hold": 0.3})
    assert (steps_shown(video), video.seconds) == ([*range(11), 10, 10, 10] * 2, 2.8)


@given(
    st.sampled_from(["mp4", "gif"]),
    st.floats(0.05, 50),
    st.lists(st.integers(1, 30), min_size=1, max_size=300),
)
def test_rounding_never_adds_up_and_the_last_frame_is_always_shown(name, speed, frames):
    timer = FrameTimer(VideoSpec(format=name, speed=speed), 60)
    shown = list(
        timer.resample(TimedFrame(i, count / 60 / speed) for i, count in enumerate(frames))
    )
    assert shown[-1][0] == len(frames) - 1
    assert abs(sum(ticks for _, ticks in shown) - sum(frames) / 60 / speed * timer.rate) <= 3


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (34, 52)),
        ({"format": "mkv"}, (33, 51)),
        ({"width": 102}, (66, 102)),
        ({"height": 100, "width": 400}, (100, 400)),
    ],
)
def test_any_size_can_be_asked_for_and_an_odd_side_is_padded(tmp_path, options, shape):
    result, video = render(tmp_path, FLICKER, video=options)
    assert video.images[0].shape[:2] == (result.videos[0].height, result.videos[0].width) == shape


def test_the_poster_is_the_middle_frame(tmp_path):
    result, video = render(tmp_path, FLICKER, video={"format": "mkv"})
    np.testing.assert_array_equal(Image.open(tmp_path / result.videos[0].poster), video.images[5])


def test_each_episode_can_have_its_own_video(tmp_path):
    result = run(tmp_path, FLICKER, seed=4, episodes=3, video={"per_episode": True})
    assert [video.seeds for video in result.videos] == [[4], [5], [6]]
    assert [decode(tmp_path / video.url).frames for video in result.videos] == [11] * 3


def test_recording_does_not_change_the_episodes(tmp_path):
    spec = {"episodes": 3, "mode": "sample", "max_steps": 30, "random_actions": 0.1}
    recorded, video = render(tmp_path, policies.CARTPOLE.read_bytes(), **spec)
    assert recorded.episodes == evaluate(tmp_path, policies.CARTPOLE.read_bytes(), **spec).episodes
    assert video.frames == sum(episode.steps + 1 for episode in recorded.episodes)
    assert shows_motion(video.images)


def test_an_episode_leaves_only_its_totals_in_memory(tmp_path):
    def peak(episodes):
        tracemalloc.start()
        run(tmp_path, FLICKER, episodes=episodes, max_steps=2)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    one_frame = 33 * 51 * 3
    assert peak(500) - peak(50) < 450 * one_frame


def test_a_video_past_the_size_limit_is_refused(tmp_path):
    with pytest.raises(RollcastError, match="--max-video-side"):
        run(tmp_path, policies.atari(), video={"scale": 20})


def test_an_encoder_that_cannot_write_gives_the_reason(tmp_path):
    def encode():
        with closing(Encoder(Path("/dev/full"), "mp4", Fraction(60))) as encoder:
            encoder.add(np.zeros((16, 16, 3), np.uint8))
            encoder.finish(tmp_path / "poster.png")

    with pytest.raises(RollcastError, match=r"encoder failed.*No space left"):
        encode()
