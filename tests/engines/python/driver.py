"""Runs `game.py` in a process of its own."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def run(address, token, scenario, folder, ca=None):
    command = [sys.executable, Path(__file__).with_name("game.py"), address, token, scenario]
    game = subprocess.Popen([*command, *([ca] if ca else [])], stdout=subprocess.PIPE, text=True)

    def lines():
        with game.stdout:
            yield from game.stdout

    try:
        yield lines()
    finally:
        game.kill()
        game.wait()
