"""Each framework's way of playing Atari, by name."""

from typing import NamedTuple

from rollcast.policy.recipe import AtariRules
from rollcast.policy.spaces import Box
from rollcast.policy.steps import Gray, Resize, Step

ATARI_SCREEN = Box.image(210, 160, 3)


class AtariPreset(NamedTuple):
    rules: AtariRules
    steps: tuple[Step, ...]
    """From one RGB screen to one frame of height, width and channel, before any stacking."""


ATARI_PRESETS = {
    "baselines": AtariPreset(
        AtariRules(noops=(1, 30), frame_skip=4, pool=True, fire=True, after_lost_life="restart"),
        (Gray(), Resize(height=84, width=84)),
    ),
}
