"""Getting OpenGL on a machine that may have no display."""

import os
import sys
from ctypes.util import find_library
from functools import cache

from rollcast.errors import MissingPackageError


def prepare_opengl(*, required: bool) -> None:
    """Choose MuJoCo's renderer. It reads the choice once, so call this before importing it."""
    if "MUJOCO_GL" in os.environ or sys.platform != "linux" or os.environ.get("DISPLAY"):
        return
    if _has_software_renderer():
        os.environ["MUJOCO_GL"] = "osmesa"
    elif required:
        raise MissingPackageError(
            "Rendering MuJoCo without a display needs OSMesa: apt-get install libosmesa6. "
            "With a GPU, set MUJOCO_GL=egl instead."
        )


@cache
def _has_software_renderer() -> bool:
    return find_library("OSMesa") is not None
