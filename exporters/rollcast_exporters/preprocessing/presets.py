"""Each framework's way of playing Atari, by name."""

from typing import NamedTuple

from rollcast.policy.recipe import AtariConfig
from rollcast.policy.spaces import Box
from rollcast.policy.transforms import Crop, Grayscale, Resize, ToUint8, Transform

ATARI_SCREEN = Box.image(210, 160, 3)

_DEEPMIND = {"noops": (1, 30), "frame_skip": 4, "pool": True, "fire": True}
_OF_2017 = AtariConfig.model_validate(_DEEPMIND | {"after_lost_life": "restart_at_once"})
_FLOAT_GRAY = Grayscale(weights=(0.299, 0.587, 0.114), precision="float32")
_BILINEAR = Resize(height=84, width=84, method="bilinear")


class AtariPreset(NamedTuple):
    rules: AtariConfig
    steps: tuple[Transform, ...]
    """From one RGB screen to one frame of height, width and channel, before any stacking."""


ATARI_PRESETS = {
    "baselines": AtariPreset(
        AtariConfig.model_validate(_DEEPMIND | {"after_lost_life": "restart"}),
        (Grayscale(), Resize(height=84, width=84)),
    ),
    "baselines-2017": AtariPreset(
        _OF_2017, (_FLOAT_GRAY, Resize(height=84, width=84, method="pillow_bilinear"), ToUint8())
    ),
    "baselines-2017-dqn": AtariPreset(
        _OF_2017, (_FLOAT_GRAY, Resize(height=110, width=84), Crop(top=18, bottom=102), ToUint8())
    ),
    "tensorpack": AtariPreset(
        AtariConfig.model_validate(_DEEPMIND | {"noops": (0, 29), "max_frames": 60_000}),
        (Grayscale(), _BILINEAR),
    ),
    "tensorpack-colour": AtariPreset(AtariConfig(fire=True), (_BILINEAR,)),
}
