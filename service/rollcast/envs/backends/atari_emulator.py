"""Emulators, kept for the next game: loading a ROM takes as long as two hundred decisions."""

from functools import lru_cache
from pathlib import Path
from typing import Literal

import ale_py
from pydantic import NonNegativeInt, PositiveInt

from rollcast.policy.recipe import FrameCount, Probability
from rollcast.utils.model import FrozenModel


class AleConfig(FrozenModel):
    """The emulator's settings, under the names that ale-py's ids give them."""

    game: str
    obs_type: Literal["rgb", "ram"] = "rgb"
    frameskip: FrameCount | tuple[FrameCount, FrameCount] = 1
    repeat_action_probability: Probability = 0
    max_num_frames_per_episode: PositiveInt = 108_000
    full_action_space: bool = False
    mode: NonNegativeInt | None = None
    difficulty: NonNegativeInt | None = None


class Emulator:
    def __init__(self, rom: Path, console: AleConfig) -> None:
        self._rom, self._console = rom, console
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale_py.ALEInterface()
        self.ale.setFloat("repeat_action_probability", console.repeat_action_probability)
        self.ale.setInt("max_num_frames_per_episode", console.max_num_frames_per_episode)
        self._load()
        self._as_loaded = self.ale.cloneState()

    @staticmethod
    def borrow(rom: Path, console: AleConfig) -> "Emulator":
        try:
            return _idle(rom, console).pop()
        except IndexError:
            return Emulator(rom, console)

    def give_back(self) -> None:
        self.ale.restoreState(self._as_loaded)
        _idle(self._rom, self._console).append(self)

    def restart(self, seed: int) -> None:
        """Become as if just loaded with `seed`, which only sticky actions use."""
        if self._console.repeat_action_probability:
            self.ale.setInt("random_seed", seed)
            self._load()
        else:
            self.ale.restoreState(self._as_loaded)

    def _load(self) -> None:
        self.ale.loadROM(str(self._rom))
        if self._console.mode is not None:
            self.ale.setMode(self._console.mode)
        if self._console.difficulty is not None:
            self.ale.setDifficulty(self._console.difficulty)


@lru_cache(4)
def _idle(rom: Path, console: AleConfig) -> list[Emulator]:
    return []
