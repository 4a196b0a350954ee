import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from rollcast import RollcastError
from rollcast.envs.backends.base import FrameHook
from rollcast.envs.capture import FrameCapture
from rollcast.envs.frames import FrameConverter
from tests.support.jobs import render
from tests.support.own_environments import Flicker

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GRAY = RGB[..., :1]
FORMS = {
    "bytes": (RGB, RGB),
    "int64": (RGB.astype(np.int64), RGB),
    "0 to 1": (RGB.astype(np.float32) / 255, RGB),
    "0 to 255": (RGB.astype(float), RGB),
    "overshoot": (np.where(RGB > 127, 1.2, -0.1), (RGB > 127) * 255),
    "bool": (RGB > 127, (RGB > 127) * 255),
    "rgba": (np.dstack([RGB, np.full_like(GRAY, 255)]), RGB),
    "gray": (GRAY[..., 0], GRAY.repeat(3, 2)),
    "one channel": (GRAY / 255, GRAY.repeat(3, 2)),
    "channels first": (RGB.transpose(2, 0, 1), RGB),
    "transposed": (RGB.swapaxes(0, 1).copy().swapaxes(0, 1), RGB),
    "batch of one": (RGB[None], RGB),
    "list": ([RGB * 0, RGB], RGB),
    "pillow": (Image.fromarray(RGB), RGB),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_picture(form):
    rendered, expected = FORMS[form]
    image = FrameConverter().to_rgb(rendered)
    np.testing.assert_array_equal(image, expected.astype(np.uint8), strict=True)
    assert image.flags.c_contiguous
    assert not np.shares_memory(image, RGB)


def test_a_dark_frame_of_floats_stays_dark():
    converter = FrameConverter()
    levels = [0.0, 200.0, 1.0, 0.0, 90.0]
    assert [converter.to_rgb(np.full((6, 8, 3), level)).max() for level in levels] == levels


@pytest.mark.parametrize(
    ("rendered", "problem"),
    [
        (None, "gives None"),
        ("+--+", "gives a str"),
        ((RGB, GRAY), "gives a tuple"),
        ([], r"shape \(0,\)"),
        (np.zeros((6, 8, 2)), r"shape \(6, 8, 2\)"),
        (np.zeros((2, 6, 8, 3)), r"shape \(2, 6, 8, 3\)"),
        (np.full((6, 8, 3), np.nan), "from nan to nan"),
        (np.linspace(-1, 1, 48).reshape(6, 8), "from -1 to 1"),
        (np.full((6, 8), 65535, np.uint16), "to 65535"),
    ],
)
def test_anything_else_is_refused(rendered, problem):
    with pytest.raises(RollcastError, match=f"{problem}.* can still be evaluated"):
        FrameConverter().to_rgb(rendered)


def test_an_environment_without_render_is_refused():
    env = FrameHook(gym.Env())
    FrameCapture(env, "frame")
    with pytest.raises(RollcastError, match=r"render\(\) is not implemented"):
        env.reset()


def test_a_video_of_floats_is_not_black(tmp_path, monkeypatch):
    as_bytes = Flicker.render
    monkeypatch.setattr(Flicker, "render", lambda self: as_bytes(self) / 255)
    options = {"format": "ffv1", "scale": 1}
    _, video = render(tmp_path, policy="random", env="Flicker-v0", video=options)
    assert [image[16, :, 1].sum() for image in video.images] == list(range(200, 10201, 1000))
