import os
from ctypes.util import find_library

import pytest

from tests.support.needs import require
from tests.support.processes import REPOSITORY, rollcast_json
from tests.support.videos import decode, shows_motion


@pytest.mark.parametrize(
    ("env", "fps"),
    [
        ("BreakoutDeterministic-v4", 15),
        ("Acrobot-v1", 15),
        ("LunarLander-v2", 50),
        ("Hopper-v4", 125),
        ("MiniGrid-Empty-5x5-v0", 10),
        ("BabyAI-GoToRedBall-v0", 10),
        ("dm.cheetah.run", 100),
        ("Airstriker-Genesis", 59.92),
        ("tests.support.own_environments:Flicker-v0", 10),
    ],
)
def test_each_backend_gives_moving_frames_at_true_speed_with_no_display(tmp_path, env, fps):
    require(env not in ("Hopper-v4", "dm.cheetah.run") or find_library("OSMesa"), "libosmesa6")
    unset = {"DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM"}
    bare = {name: value for name, value in os.environ.items() if name not in unset}
    flags = ["--env", env, "--max-steps", 20, "-o", tmp_path / "a.mp4"]
    (episode,) = rollcast_json("render", "random", *flags, env=bare, cwd=REPOSITORY)["episodes"]
    video = decode(tmp_path / "a.mp4")
    assert shows_motion(video.images)
    assert video.seconds * fps == pytest.approx(episode["steps"] + 0.6, abs=0.5)
