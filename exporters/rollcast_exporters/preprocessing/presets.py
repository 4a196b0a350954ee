"""The standard ways of preparing Atari, stable-retro and MiniGrid for an agent."""

from typing import NamedTuple

from rollcast.policy.recipe import AtariConfig, GridView, Recipe, RepeatAction
from rollcast.policy.spaces import Box
from rollcast.policy.transforms import Crop, Grayscale, Resize, ToUint8, Transform

ATARI_SCREEN = Box.image(210, 160, 3)
FRAME_SIZE = 84
GRAY_FRAME = (Grayscale(), Resize(height=84, width=84))

_DEEPMIND = {"noops": (1, 30), "frame_skip": 4, "pool": True, "fire": True}
_CONFIG_2017 = AtariConfig.model_validate(_DEEPMIND | {"after_lost_life": "restart_at_once"})
_FLOAT_GRAY = Grayscale(weights=(0.299, 0.587, 0.114), precision="float32")
_BILINEAR = Resize(height=84, width=84, method="bilinear")
_RETRO_BUTTONS = 12
_RETRO_FRAMES = 40_000


class AtariPreset(NamedTuple):
    """How the emulator is driven, and how its screen becomes a frame."""

    config: AtariConfig
    steps: tuple[Transform, ...]
    """From one RGB screen to one frame of height, width and channel, before any stacking."""
    id_suffix: str = "NoFrameskip-v4"
    """What is added to a game's name to make its environment id."""
    keeps_env_skip: bool = False
    """Whether an id that skips frames itself goes on doing so, under the preset's own skip."""


ATARI_PRESETS = {
    "baselines": AtariPreset(
        AtariConfig.model_validate(_DEEPMIND | {"after_lost_life": "restart"}), GRAY_FRAME
    ),
    "baselines-2017": AtariPreset(
        _CONFIG_2017,
        (_FLOAT_GRAY, Resize(height=84, width=84, method="pillow_bilinear"), ToUint8()),
    ),
    "baselines-2017-dqn": AtariPreset(
        _CONFIG_2017,
        (_FLOAT_GRAY, Resize(height=110, width=84), Crop(top=18, bottom=102), ToUint8()),
    ),
    "tensorpack": AtariPreset(
        AtariConfig.model_validate(_DEEPMIND | {"noops": (0, 29), "max_frames": 60_000}),
        (Grayscale(), _BILINEAR),
    ),
    "tensorpack-colour": AtariPreset(AtariConfig(fire=True), (_BILINEAR,), id_suffix="-v0"),
}


def atari_wrapper(
    noop_max: int = 30,
    frame_skip: int = 4,
    screen_size: int = FRAME_SIZE,
    terminal_on_life_loss: bool = True,
    clip_reward: bool = True,  # A run's config may give it, but returns are always raw.
    action_repeat_probability: float = 0.0,
) -> AtariPreset:
    """The preset that Stable-Baselines3's `AtariWrapper` is, given the same arguments."""
    config = AtariConfig(
        noops=(min(1, noop_max), noop_max),
        frame_skip=frame_skip,
        pool=frame_skip > 1,
        fire=True,
        after_lost_life="restart" if terminal_on_life_loss else "continue",
        sticky=action_repeat_probability or None,
    )
    steps = (Grayscale(), Resize(height=screen_size, width=screen_size))
    return AtariPreset(config, steps, keeps_env_skip=True)


def retro_recipe(env_id: str | None, actions: int | None) -> Recipe:
    """The usual recipe for stable-retro, for a network with `actions` outputs."""
    return Recipe(
        id=env_id,
        arguments={"actions": "filtered" if actions in (None, _RETRO_BUTTONS) else "discrete"},
        max_steps=_RETRO_FRAMES,
        wrappers=(RepeatAction(frames=4, sticky=0.25),),
    )


def grid_view(shape: tuple[int, ...]) -> GridView:
    """The MiniGrid wrapper whose observations have this shape."""
    return GridView(view="flat_27" if shape == (2739,) else "flat" if shape == (2835,) else "image")
