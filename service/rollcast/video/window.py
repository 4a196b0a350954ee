"""A live window. It is a process of its own, because environments open and close pygame too.

Run as a module, it shows the pictures on its standard input, each for as long as it says.
"""

import os
import struct
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Self

from rollcast.errors import UnavailableError
from rollcast_client.types import Array

_HEADER = struct.Struct("<IId")
_READY = b"ready\n"
_UNSEEN_DRIVERS = ("dummy", "offscreen")
_SECONDS_BETWEEN_LOOKS = 0.02
_MAX_LAG_SECONDS = 0.25


class Window:
    def __init__(self, title: str, environment: Mapping[str, str]) -> None:
        self.is_open = True
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, title],
            env={**environment, "PYGAME_HIDE_SUPPORT_PROMPT": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        if not self._process.stdout or self._process.stdout.readline() != _READY:
            self._process.communicate()
            raise UnavailableError("--watch found no display to open a window on. Is DISPLAY set?")

    def show(self, picture: Array, seconds: float) -> None:
        """The pipe fills, so this returns at the pace of the window."""
        if self.is_open and (pipe := self._process.stdin):
            try:
                pipe.write(_HEADER.pack(*picture.shape[1::-1], seconds) + picture.tobytes())
                pipe.flush()
            except BrokenPipeError:
                self.is_open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            self._process.kill()
        with suppress(BrokenPipeError):
            self._process.communicate()


def _run(title: str) -> None:
    import pygame

    pygame.display.init()
    if pygame.display.get_driver() in _UNSEEN_DRIVERS and "SDL_VIDEODRIVER" not in os.environ:
        return
    pygame.display.set_caption(title)
    os.write(sys.stdout.fileno(), _READY)
    screen, due = None, 0.0
    while header := sys.stdin.buffer.read(_HEADER.size):
        width, height, seconds = _HEADER.unpack(header)
        pixels = sys.stdin.buffer.read(3 * width * height)
        screen = screen or pygame.display.set_mode((width, height))
        screen.blit(pygame.image.frombuffer(pixels, (width, height), "RGB"), (0, 0))
        pygame.display.flip()
        # After a stall, such as a search, go on from now rather than rush to catch up.
        due = (due if time.monotonic() - due < _MAX_LAG_SECONDS else time.monotonic()) + seconds
        while True:
            for event in pygame.event.get():
                if event.type == pygame.QUIT or getattr(event, "key", None) == pygame.K_ESCAPE:
                    return
            if (left := due - time.monotonic()) <= 0:
                break
            time.sleep(min(left, _SECONDS_BETWEEN_LOOKS))


if __name__ == "__main__":
    _run(sys.argv[1])
