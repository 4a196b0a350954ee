"""Defaults for the environment variables that libraries read as they load."""

import os
import sys

from rollcast.utils.system import usable_cpus

USER_ENVIRONMENT = dict(os.environ)
"""The environment without the defaults below, which would hide a window."""

_DEFAULTS = {
    # Small arrays gain nothing from these libraries' thread pools, whose idle threads burn CPU.
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "TOKIO_WORKER_THREADS": str(min(4, usable_cpus())),  # For the object store.
    "GRPC_VERBOSITY": "NONE",
    "PYTHONSAFEPATH": "1",  # Or a file in the current folder could shadow a child's imports.
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_VIDEODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
}


def set_library_defaults() -> None:
    """Set each variable that the user has not set. Call this before any heavy import."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    # Stable-Baselines3 and Shimmy import gym if it is installed, and it would print this notice.
    sys.modules.setdefault("gym_notices", None)  # type: ignore[arg-type]
