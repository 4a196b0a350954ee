"""Themes, titles, names, the default size and deflickering."""

import numpy as np
import pytest

from rollcast.errors import InvalidInputError
from rollcast.settings import Limits
from rollcast.video.canvas import THEMES
from rollcast.video.layout import Size, choose_layout
from rollcast.video.options import VideoSpec
from tests.support import policies
from tests.support.jobs import RANDOM_POLE, render, run

LOSSLESS = {"format": "mkv"}
ASTEROIDS = {"policy": "random", "env": "ALE/Asteroids-v5", "max_steps": 60}


def luminance(colour):
    """As WCAG defines it."""
    channels = np.array(colour) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722] + 0.05


def share_with_rocks(video):
    """The ship and its shots cover under 60 pixels below the score."""
    return np.mean([(image[20:].max(-1) > 60).sum() > 150 for image in video.images[10:]])


@pytest.mark.parametrize("theme", THEMES.values())
def test_text_can_be_read_in_each_theme(theme):
    pairs = [("text", under) for under in ("background", "track", "blue_bar", "amber_bar", "faint")]
    pairs += [(text, "surface") for text in ("muted", "blue", "green", "amber", "red")]
    for pair in pairs:
        dark, light = sorted(luminance(theme[name]) for name in pair)
        assert light / dark > 3.8, pair


def test_a_title_stands_above_the_game_in_the_themes_colours(tmp_path, written):
    spec = RANDOM_POLE | {"max_steps": 2}
    _, bare = render(tmp_path, **spec, video=LOSSLESS)
    options = {"theme": "Light", "title": "Cafe\u0301\n λ = 0.9", "overlays": ["score"]}
    result, video = render(tmp_path, **spec, video=LOSSLESS | options)
    np.testing.assert_array_equal(np.array(video.images)[:, 36:, :600], bare.images)
    assert (written[0], result.warnings) == ("Café λ = 0.9", [])
    assert tuple(video.images[0][0, 0]) == THEMES["light"]["background"]
    assert video.images[0][:36].min() < 60
    assert tuple(video.images[0][-10, -10]) == THEMES["light"]["surface"]


def test_a_long_title_is_shortened_and_missing_characters_are_reported(tmp_path, written):
    result = run(tmp_path, policies.flicker(), video={"title": "強 " + "long " * 30})
    assert written[0].endswith("…")
    assert result.warnings == ["The video's font has no 強, so it shows empty boxes."]


def test_known_actions_and_features_have_names(tmp_path, written):
    data = policies.linear(np.zeros((4, 2), np.float32), "CartPole-v1")
    run(tmp_path, data, max_steps=1, video={"overlays": ["actions", "observation"]})
    run(tmp_path, policy="random", env="Pendulum-v1", max_steps=1, video={"overlays": ["actions"]})
    assert {"left", "right", "pole angle", "torque"} <= set(written)


def test_the_user_can_name_actions_and_features(tmp_path, written):
    names = {"action_names": "N, E, S, W", "feature_names": ["a", "b", "c", "θ"]}
    run(tmp_path, policies.flicker(), video={"overlays": ["actions", "saliency"]} | names)
    assert set("NESWabcθ") <= set(written)
    assert '"action_names":["N","E","S","W"]' in (tmp_path / "video-0.json").read_text()


@pytest.mark.parametrize("noun", ["action", "feature"])
def test_too_few_names_are_refused(tmp_path, noun):
    with pytest.raises(InvalidInputError, match=f"one name per {noun}, which is 4, not 3"):
        run(tmp_path, policies.flicker(), video={f"{noun}_names": "a,b,c"})


@pytest.mark.parametrize("keep", ["all", "best"])
def test_masked_actions_are_shown_as_masked(tmp_path, written, keep):
    data = policies.echo(masked=True, environment={"id": "Flicker-v0"})
    run(tmp_path, data, max_steps=3, keep=keep, video={"overlays": ["actions"]})
    notes = np.reshape(written, (4, 5, 2))[:, 1:, 1]
    assert [row.tolist().index("1.00") for row in notes] == [0, 1, 2, 2]
    assert (notes == "masked").sum() == 4 * 3


@pytest.mark.parametrize("frame", [Size(160, 210), Size(600, 400), Size(64, 64), Size(480, 480)])
@pytest.mark.parametrize(
    "overlays", ["score", "score,actions,value,events", "score,actions,value,reward,observation"]
)
def test_the_game_fills_most_of_the_picture_unless_a_size_is_given(frame, overlays):
    layout = choose_layout(VideoSpec(overlays=overlays), frame, [None], Limits())
    assert layout.game.width * layout.game.height > layout.size.width * layout.size.height / 2
    assert layout.game.width % frame.width == 0
    for spec in (VideoSpec(overlays=overlays, scale=1), VideoSpec()):
        assert choose_layout(spec, frame, [None], Limits()).game[2:] == frame


@pytest.mark.parametrize(
    "size", [{}, {"scale": 1}, {"scale": 2}, {"width": 90}, {"enlarge": False}]
)
def test_a_request_and_a_jobs_spec_both_keep_the_choice_of_size(size):
    spec = VideoSpec(overlays="score", **size)
    assert spec.enlarge == (not size)
    assert VideoSpec(**spec.as_request()) == spec == VideoSpec(**spec.model_dump())
    assert "enlarge" not in spec.as_request()


def test_the_chosen_scale_keeps_within_the_limit():
    spec, limits = VideoSpec(overlays="score"), Limits(max_video_side=500)
    assert choose_layout(spec, Size(160, 210), [None], limits).size == (400, 210)


@pytest.mark.parametrize(
    "video", [{"capture": "step"}, {"speed": 4}, {"format": "gif", "speed": 2}]
)
def test_where_frames_are_dropped_the_asteroids_stay_in_view(tmp_path, video):
    assert share_with_rocks(render(tmp_path, **ASTEROIDS, video=video)[1]) == 1


def test_ffv1_and_a_video_of_every_frame_show_what_the_console_drew(tmp_path):
    _, exact = render(tmp_path, **ASTEROIDS, video=LOSSLESS | {"capture": "step"})
    _, off = render(tmp_path, **ASTEROIDS, video={"capture": "step", "deflicker": False})
    _, every = render(tmp_path, **ASTEROIDS, video=LOSSLESS)
    _, lossy = render(tmp_path, **ASTEROIDS, video={})
    assert share_with_rocks(exact) == share_with_rocks(off) < 0.1
    assert 0.45 < share_with_rocks(lossy) < 0.55
    _, on = render(tmp_path, **ASTEROIDS, video=LOSSLESS | {"deflicker": "on"})
    np.testing.assert_array_equal(on.images[1:], np.maximum(every.images[1:], every.images[:-1]))
