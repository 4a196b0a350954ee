from ctypes.util import find_library

import numpy as np
import pytest

from rollcast import Policy, RollcastError, make_env
from rollcast.jobs.run import run_job
from rollcast.jobs.spec import JobSpec
from rollcast.settings import Trust
from rollcast.video.encoder import Encoder
from tests.support import policies
from tests.support.needs import require
from tests.support.videos import decode, psnr, shows_motion

OWN = Trust(allow_module=("tests.support.own_environments",))


def render(data, folder, **spec):
    result = run_job(JobSpec(policy="test", **spec), policies.load(data), folder, trust=OWN)
    return result, decode(folder / result.videos[0].url)


@pytest.mark.parametrize("capture", ["frame", "step"])
def test_a_video_lasts_as_long_as_the_game_did(tmp_path, capture):
    result, video = render(policies.atari(1), tmp_path, video={"capture": capture})
    env = make_env(policies.load(policies.atari(1)))
    env.reset(seed=0)
    while not env.step(1)[2]:
        pass
    shown = env.unwrapped.ale.getEpisodeFrameNumber() + 1  # With the picture before the first.
    assert video.seconds == pytest.approx(shown / 60, abs=0.002)
    assert result.videos[0].seconds == pytest.approx(shown / 60)
    assert video.frames == result.videos[0].frames
    assert video.frames == (shown if capture == "frame" else result.episodes[0].steps + 1)


def test_a_browser_can_stream_the_mp4_and_it_shows_the_game(tmp_path):
    _, video = render(policies.atari(), tmp_path, max_steps=20, video={"scale": 2})
    data = (tmp_path / "video-0.mp4").read_bytes()
    assert (video.codec, video.pixel_format) == ("h264", "yuv420p")
    assert data.index(b"moov") < data.index(b"mdat")
    env = make_env(policies.load(policies.atari(rules={})), render_mode="rgb_array")
    env.reset(seed=0)
    assert psnr(video.pictures[0], env.render().repeat(2, 0).repeat(2, 1)) > 38


def test_filming_does_not_change_the_episodes(tmp_path):
    spec, policy = (
        {"episodes": 3, "mode": "sample", "max_steps": 30},
        Policy.load(policies.CARTPOLE),
    )
    filmed, video = render(policies.CARTPOLE.read_bytes(), tmp_path, **spec)
    assert (
        filmed.episodes
        == run_job(JobSpec(policy="test", video=None, **spec), policy, tmp_path).episodes
    )
    assert video.frames == 3 * 31
    assert shows_motion(video.pictures)


def test_a_picture_of_odd_size_is_padded(tmp_path):
    result, video = render(policies.echo(), tmp_path, env="Flicker-v0")
    assert (
        video.pictures[0].shape[:2] == (result.videos[0].height, result.videos[0].width) == (34, 52)
    )


def test_mujoco_renders_without_a_display(tmp_path):
    require(find_library("OSMesa"), "libosmesa6")
    data = policies.build(
        "(float[n,4] observation) => (float[n,1] action) { action = ReduceSum(observation, one) }",
        {"one": [1]},
        observation_space={"type": "box", "shape": [4]},
        action_space={"type": "box", "shape": [1]},
        choice={"rule": "deterministic"},
    )
    assert shows_motion(render(data, tmp_path, env="InvertedPendulum-v4", max_steps=5)[1].pictures)


def test_a_video_past_the_size_limit_is_refused(tmp_path):
    with pytest.raises(RollcastError, match="--max-video-side"):
        render(policies.atari(), tmp_path, video={"scale": 20})


def test_an_encoder_that_cannot_write_gives_the_reason():
    def encode():
        with Encoder("/dev/full", 60) as encoder:
            encoder.add(np.zeros((16, 16, 3), np.uint8))
            encoder.finish()

    with pytest.raises(RollcastError, match=r"encoder failed.*No space left"):
        encode()
