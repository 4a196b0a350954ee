"""A live window. It runs in its own process, because environments open and close pygame too."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Self

from rollcast.errors import UnavailableError
from rollcast.utils.process import SPAWN, ChildProcess
from rollcast_client.types import Array

_HEADLESS_DRIVERS = ("dummy", "offscreen")
_POLL_INTERVAL = 0.02
_MAX_LAG_SECONDS = 0.25


class Window:
    """Shows frames on the display that `variables`, the user's own environment, names."""

    def __init__(self, title: str, variables: Mapping[str, str]) -> None:
        self.is_open = True
        self._pipe, child_end = SPAWN.Pipe()
        with child_end:
            self._process = ChildProcess(_run, title, dict(variables), child_end)
        try:
            self._pipe.recv()
        except EOFError:
            raise UnavailableError(
                "--watch found no display to open a window on. Is DISPLAY set?"
            ) from None

    def show(self, image: Array, seconds: float) -> None:
        """Queue a frame. This blocks while the pipe is full, so the window sets the pace."""
        try:
            self._pipe.send((image.tobytes(), image.shape[1::-1], seconds))
        except ConnectionError:
            self.is_open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._pipe, suppress(ConnectionError):
            if error_type is None:
                self._pipe.send(None)
                self._pipe.poll(None)  # The process ends when it has shown the last frame.
        ChildProcess.stop([self._process], grace_seconds=0)


def _run(title: str, variables: Mapping[str, str], pipe: Connection) -> None:
    os.environ.clear()
    os.environ.update(variables, PYGAME_HIDE_SUPPORT_PROMPT="1")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # SDL complains about each driver that it tries.
    import pygame

    pygame.display.init()
    if pygame.display.get_driver() in _HEADLESS_DRIVERS and "SDL_VIDEODRIVER" not in variables:
        return
    pygame.display.set_caption(title)
    pipe.send("ready")
    screen, due = None, 0.0
    for pixels, size, seconds in iter(pipe.recv, None):
        screen = screen or pygame.display.set_mode(size)
        screen.blit(pygame.image.frombuffer(pixels, size, "RGB"), (0, 0))
        pygame.display.flip()
        # After a stall, such as a search, go on from now rather than rush to catch up.
        due = (due if time.monotonic() - due < _MAX_LAG_SECONDS else time.monotonic()) + seconds
        while True:
            for event in pygame.event.get():
                if event.type == pygame.QUIT or getattr(event, "key", None) == pygame.K_ESCAPE:
                    return
            if (left := due - time.monotonic()) <= 0:
                break
            time.sleep(min(left, _POLL_INTERVAL))
