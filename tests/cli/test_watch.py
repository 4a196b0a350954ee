import os
import shutil
import subprocess
import time

import numpy as np
import pytest
from PIL import ImageGrab

from tests.support import policies
from tests.support.needs import require
from tests.support.processes import ROLLCAST, rollcast
from tests.support.videos import decode


@pytest.fixture
def display():
    require(shutil.which("Xvfb"), "Xvfb")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "840x400x24", "-nolisten", "tcp"]
    with subprocess.Popen([*command, "-noreset"], stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


def without(*names):
    return {name: value for name, value in os.environ.items() if name not in names}


def test_the_window_shows_the_videos_frames_in_order_and_never_early(display, tmp_path):
    flags = ["--watch", "--overlays", "score", "--max-steps", "5", "--pause", "0.5"]
    command = [*ROLLCAST, "render", policies.CARTPOLE, "-o", tmp_path / "a.mkv", *flags]
    seen = {}
    with subprocess.Popen(command, env=without("SDL_VIDEODRIVER") | {"DISPLAY": display}) as render:
        while render.poll() is None:
            seen.setdefault(ImageGrab.grab(xdisplay=display).tobytes(), time.monotonic())
            time.sleep(0.02)
    assert render.returncode == 0
    times = [seen[frame.tobytes()] for frame in decode(tmp_path / "a.mkv").images]
    assert (np.diff(times) > 0).all()
    assert times[-1] - times[0] > 1.5


def test_watching_without_a_display_says_so():
    bare = without("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
    done = rollcast("render", policies.CARTPOLE, "--watch", env=bare)
    assert (done.returncode, "no display" in done.stderr) == (1, True)
